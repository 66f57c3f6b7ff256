"""Prints what SkyPilot's parsers make of commands. `test_cloud.py` runs it beside SkyPilot.

Its input is a JSON list, with the arguments of one `sky jobs launch` in each entry.
"""

import json
import sys

RESOURCES = (
    *("accelerators", "accelerator_args", "instance_type", "disk_size", "use_spot"),
    *("job_recovery", "cluster_config_overrides"),
)


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise SystemExit(f"SkyPilot tried the network: {event} {arguments}")


def parse(arguments):
    import sky
    from sky.client.cli.command import jobs_launch

    options = jobs_launch.make_context("launch", arguments).params
    try:
        task = sky.Task.from_yaml(*options["entrypoint"])
        task.validate_name()
    except ValueError as error:
        return {"error": str(error)}
    (resources,) = task.resources
    return {
        "detaches": options["detach_run"] and options["yes"],
        "nodes": task.num_nodes,
        "envs": task.envs,
        "setup": task.setup,
        "run": task.run,
        # Their public properties would fetch SkyPilot's catalog of machines to fill in the rest.
        "resources": {"infra": resources.infra.to_str()}
        | {name: getattr(resources, f"_{name}") for name in RESOURCES},
    }


if __name__ == "__main__":
    sys.addaudithook(refuse_the_network)
    print(json.dumps([parse(arguments) for arguments in json.load(sys.stdin)]))

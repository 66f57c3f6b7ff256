"""Checks that this machine or cluster is ready, and shows what a run would use."""

import argparse
import dataclasses

from clozejax.cli.output import print_json
from clozejax.cli.processes import add_cluster, distributed_context
from clozejax.disk.paths import as_path
from clozejax.errors import RunError, require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--workdir",
        type=as_path,
        help="where to try a checkpoint, also gs:// (default: a temporary folder)",
    )
    add_cluster(parser)


def run(arguments: argparse.Namespace) -> None:
    several = arguments.distributed or arguments.coordinator
    require(arguments.workdir or not several, "Several processes need a --workdir that all see.")

    from clozejax.devices.backends import keep_cpu_backend

    # Each step is compared with the CPU's.
    keep_cpu_backend()
    with distributed_context(arguments, None):
        from clozejax.devices.hosts import is_leader
        from clozejax.tools.doctor import examine

        findings = examine(arguments.workdir)
        if is_leader() and arguments.json:
            print_json(dataclasses.asdict(findings))
        elif is_leader():
            versions = ", ".join(f"{name} {version}" for name, version in findings.versions.items())
            print(f"{'Versions':<12}{versions}")
            print(
                f"{'Devices':<12}{findings.devices} × {findings.device_kind} ({findings.platform})"
            )
            print(f"{'Precision':<12}{findings.precision}\n{'Attention':<12}{findings.attention}\n")
            for check in findings.checks:
                print(f"{'ok' if check.ok else 'FAILED':<8}{check.name:<20}{check.detail}")
    if failed := [check.name for check in findings.checks if not check.ok]:
        raise RunError(f"This machine is not ready: {', '.join(failed)}.")

"""The cloud scripts' tasks: what SkyPilot's parser makes of them, and what their commands do."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from clozejax.tools import restarts
from tests import bucket, samples
from tests.launch.conftest import HERE, NASTY, ROOT

pytestmark = pytest.mark.ci

CLOUDS = ["gcp_gpu", "gcp_tpu"]
GVNIC = {"cluster_config_overrides": {"gcp": {"enable_gvnic": True}}}
RUNTIME = {"runtime_version": "v2-alpha-tpuv5-lite"}
# A script's options, and the number of nodes and the resources that SkyPilot should find.
TASKS = [
    (
        "gcp_gpu --zone us-central1-a --machines 16 --spot",
        16,
        {"infra": "gcp/us-central1/us-central1-a", "accelerators": {"V100": 8}}
        | {"use_spot": True, "disk_size": 200, **GVNIC},
    ),
    (
        "gcp_gpu --infra gcp --gpu-type nvidia-h100-80gb --disk-size 1000 -- --memory 64+",
        1,
        {"infra": "gcp", "accelerators": {"H100": 8}, "disk_size": 1000, **GVNIC},
    ),
    (
        "gcp_gpu --zone us-east4-a --machines 2 --machine-type a3-highgpu-8g",
        2,
        {"instance_type": "a3-highgpu-8g", "accelerators": None},
    ),
    (
        "gcp_gpu --infra aws/us-east-1 --gpu-type H100",
        1,
        {"infra": "aws/us-east-1", "accelerators": {"H100": 8}, "cluster_config_overrides": None},
    ),
    (
        "gcp_gpu --infra k8s --gpu-type nvidia-tesla-v100 --gpus-per-machine 4",
        1,
        {"infra": "kubernetes", "accelerators": {"V100": 4}},
    ),
    (
        "gcp_tpu --zone us-west4-a --accelerator-type v5litepod-16 --spot --disk-size 300",
        1,
        {"accelerators": {"tpu-v5litepod-16": 1}, "accelerator_args": RUNTIME}
        | {"use_spot": True, "disk_size": 300},
    ),
]


@pytest.mark.skipif("SKYPILOT_PACKAGES" not in os.environ, reason="no SKYPILOT_PACKAGES")
def test_skypilots_parser_accepts_each_task_and_keeps_its_text(world):
    usual = ["--config=demo", f"--workdir=gs://bucket/{NASTY}", f"--env=NOTE={NASTY}", "--env=NO="]
    commands = []
    for index, (line, _, _) in enumerate(TASKS):
        place, *options = line.split()
        assert world.finish(world.script(place, *usual, *options)).code == 0
        task = (world.folder / "task.yaml").rename(world.folder / f"{index}.yaml")
        commands.append([*world.calls("sky")[-1][2:-1], str(task)])
    world.flag("misspelt.yaml", task.read_text().replace("use_spot", "use_spat"))
    commands.append([str(world.folder / "misspelt.yaml")])

    parser = subprocess.run(
        # Without the site's packages, so that SkyPilot gets its own releases of them.
        [sys.executable, "-S", HERE / "parse_tasks.py"],
        input=json.dumps(commands),
        cwd=world.folder,
        env={
            "HOME": str(world.folder),
            "PYTHONPATH": os.environ["SKYPILOT_PACKAGES"],
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
        },
        capture_output=True,
        text=True,
    )
    assert parser.returncode == 0, parser.stderr
    *parsed, misspelt = json.loads(parser.stdout.splitlines()[-1])
    assert "use_spat" in misspelt["error"]
    for task, (line, nodes, resources) in zip(parsed, TASKS, strict=True):
        assert "error" not in task, line
        assert (task["nodes"], task["detaches"]) == (nodes, True)
        assert {name: task["resources"].get(name) for name in resources} == resources
        assert task["resources"]["job_recovery"]["recover_on_exit_codes"] == [75]
        assert not task["resources"]["job_recovery"].get("max_restarts_on_errors")
        assert task["envs"] == {"NOTE": NASTY, "NO": ""}
        assert shlex.split(task["run"])[-1] == f"gs://bucket/{NASTY}"


@pytest.mark.parametrize(("place", "extra"), [("gcp_gpu", "cuda12"), ("gcp_tpu", "tpu")])
def test_the_clone_and_the_config_are_installed_on_each_machine(world, place, extra):
    name = "it's $(a), b.py"
    world.flag(name, "mine")
    result = world.launch(place, "--config", f"{name}:big")
    assert result.code == 0, result.err
    for rank in (0, 1):
        process = world.process(rank)
        file, variant = process.arguments[1].rsplit(":", 1)
        assert ((process.folder / file).read_text(), variant) == ("mine", "big")
        assert (process.folder / "clozejax/main.py").exists()
        assert not (process.folder / "private.txt").exists()
    assert len(world.calls("uv", "constraints.txt", f".[{extra},tfds]")) == 2
    assert not Path(world.task()["workdir"]).parent.exists()


def test_every_machine_gets_the_newest_python_and_the_releases_of_the_launch(world):
    began = datetime.now(UTC).replace(microsecond=0)
    world.finish(world.start("gcp_gpu"))
    ended = datetime.now(UTC)
    time.sleep(1)
    assert world.set_up_nodes() == [0, 0]
    newest = re.search(r"NEWEST=(\S+)", (ROOT / ".ci/run").read_text())[1]
    assert len(world.calls("uv", "venv", newest)) == 2
    (cutoff,) = {x[x.index("--exclude-newer") + 1] for x in world.calls("uv", "install")}
    assert began <= datetime.fromisoformat(cutoff) <= ended


def test_an_installation_that_keeps_failing_fails_the_setup(world):
    world.finish(world.start("gcp_gpu"))
    world.flag("refuse-install")
    world.flag("bin/sleep", '#!/bin/sh\necho "$1" >>"$WORLD/slept"')
    (world.folder / "bin/sleep").chmod(0o755)
    assert world.set_up_nodes() == [1, 1]
    assert (world.folder / "slept").read_text().split() == 2 * ["10", "60", "180"]


def test_variables_stay_text_and_the_last_of_a_name_counts(world):
    variables = ["--env", "ON=1", "--env=XLA_FLAGS=--a=1 --b", "--env=ON=no"]
    world.finish(world.start("gcp_tpu", *variables))
    assert world.task()["envs"] == {"ON": "no", "XLA_FLAGS": "--a=1 --b"}
    assert (world.folder / "task.yaml").read_text().count('"ON"') == 1


def test_what_will_not_work_on_the_machines_gets_a_warning(world):
    arguments = ["--config.data.train=text", "--disk-size=500"]
    result = world.finish(world.start("gcp_tpu", *arguments, "--", "--secret", "HF_TOKEN"))
    assert "text is not copied" in result.err
    assert "does not apply --disk-size" in result.err
    assert world.calls("sky", "jobs", "launch", "--secret", "HF_TOKEN")


@pytest.mark.parametrize("place", CLOUDS)
def test_a_machine_that_the_doctor_fails_does_not_train(world, place):
    world.flag("doctor", "1")
    assert (world.launch(place).code, world.attempts()) == (1, 0)
    joining = "--distributed" if place == "gcp_tpu" else "127.0.0.1:8477"
    assert len(world.calls("clozejax", "doctor", "gs://bucket/run", joining)) == 2


def test_a_signal_to_a_machine_saves(world):
    world.plan("hold")
    world.finish(world.start("gcp_gpu"))
    world.set_up_nodes()
    nodes = world.start_nodes()
    world.wait_for_processes()
    for node in nodes:
        node.terminate()
    assert [world.finish(node).code for node in nodes] == [75, 75]
    assert world.names("saved") == ["0.0", "0.1"]


@pytest.mark.parametrize(("fruitless", "code"), [(2, 0), (3, 1)])
def test_the_first_machine_ends_a_job_whose_restarts_are_used_up(world, fruitless, code):
    world.flag("fruitless", str(fruitless))
    result = world.launch("gcp_gpu", "--restarts=2")
    assert (result.code, "used up" in result.err) == (code, bool(code))
    assert ("0.0" in world.names("started")) == (not code)
    assert len(world.calls("python", "clozejax.tools.restarts", "gs://bucket/run")) == 1


def test_starts_are_counted_until_a_new_checkpoint_or_another_job(tmp_path):
    workdir = tmp_path / "run"
    assert [restarts.count_start(workdir, "a") for _ in range(3)] == [0, 1, 2]
    (workdir / "checkpoints/20").mkdir(parents=True)
    assert [restarts.count_start(workdir, "a") for _ in range(2)] == [0, 1]
    # Setting a damaged checkpoint aside and writing it again gets no further.
    (workdir / "checkpoints/20").rmdir()
    assert restarts.count_start(workdir, "a") == 2
    (workdir / "checkpoints/20").mkdir()
    assert restarts.count_start(workdir, "a") == 3
    assert restarts.count_start(workdir, "b") == 0


def test_the_count_waits_out_a_lost_connection_but_not_a_refusal(tmp_path, monkeypatch, capsys):
    errors = [PermissionError("no access"), ConnectionError(), ConnectionError()]

    def steps(workdir):
        if errors:
            raise errors.pop()
        return []

    monkeypatch.setattr(restarts, "checkpoint_steps", steps)
    monkeypatch.setattr(restarts, "_PAUSES", (0, 0, 0))
    with pytest.raises(SystemExit, match=r"Cannot write to .*: no access"):
        restarts.main(str(tmp_path), "a")
    errors.append(ConnectionError())
    restarts.main(str(tmp_path), "a")
    assert capsys.readouterr().out == "0\n"


def two_free_ports():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first:
            port = first.getsockname()[1]
            try:
                socket.create_server(("127.0.0.1", port + 1)).close()
            except (OSError, OverflowError):
                continue
            return port


def start_real_nodes(world, with_doctor):
    """Runs the task's commands on new machines, whose `uv` installs links to this Python."""
    assert world.set_up_nodes() == [0, 0]
    python = shlex.quote(sys.executable)
    clozejax = f'echo $$ >pid; exec {python} -m clozejax.main "$@"'
    if not with_doctor:
        clozejax = f'[ "$1" = doctor ] && exit; {clozejax}'
    for rank in (0, 1):
        for name, text in {"python": f'exec {python} "$@"', "clozejax": clozejax}.items():
            program = world.folder / f"node {rank}/venv/bin" / name
            program.unlink()
            program.write_text(f"#!/bin/sh\n{text}\n")
            program.chmod(0o755)
    return world.start_nodes()


@pytest.mark.parametrize("with_doctor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_nodes_train_are_killed_and_resume(world, corpus, with_doctor):
    text = shutil.copy(corpus, world.folder / """it's "my" $HOME `text`.txt""")
    folder = "it's a $run"
    keys = {"train.steps": 40, "train.checkpoint_every": 10, "train.eval_every": 40}
    arguments = samples.train_arguments("cloze", text, f"gs://bucket/{folder}", **keys)
    with bucket.serve() as served:
        inherited = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
        world.environment = inherited | world.environment | served.environment
        world.environment["PYTHONUNBUFFERED"] = "1"  # As on SkyPilot's machines.
        world.clone = ROOT
        port = f"--port={two_free_ports()}"
        launch = world.start("gcp_gpu", *arguments, port, "--env=JAX_PLATFORMS=cpu")
        assert world.finish(launch).code == 0

        nodes = start_real_nodes(world, with_doctor)
        while f"{folder}/checkpoints/10/commit_success.txt" not in served.objects:
            assert all(node.poll() is None for node in nodes), world.finish(nodes[0]).err
            time.sleep(0.01)
        os.kill(int((world.folder / "node 1/pid").read_text()), signal.SIGKILL)
        assert world.finish(nodes[1]).code == 75
        # As SkyPilot does with the other nodes, once one has failed.
        os.killpg(nodes[0].pid, signal.SIGKILL)
        assert ("ok      checkpoint" in world.finish(nodes[0]).out) == with_doctor
        if not with_doctor:
            del served.objects[f"{folder}/.lock"]  # Its lease would take 20 s to lapse.
        assert not json.loads(served.objects[f"{folder}/run.json"])["finished"]

        ended = [world.finish(node, 600) for node in start_real_nodes(world, with_doctor)]
        assert [node.code for node in ended] == [0, 0], ended[0].err
        step = int(re.search(r"Resuming from the checkpoint at step (\d+)", ended[0].err)[1])
        assert 10 <= step < 40
        count = json.loads(served.objects[f"{folder}/.restarts.json"])
        assert (count["step"], count["fruitless"]) == (step, 0)
        lines = served.objects[f"{folder}/metrics.jsonl"].splitlines()
        assert [json.loads(line)["step"] for line in lines] == list(range(1, 41))
        assert json.loads(served.objects[f"{folder}/run.json"])["finished"]

"""A folder that stands in for a machine, a Slurm cluster and SkyPilot."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PROGRAMS = "clozejax sky sbatch srun scontrol scancel nvidia-smi python python3 uv"
PLACES = {
    "local": ["--pause=0"],
    "slurm": [],
    "gcp_gpu": ["--zone=us-central1-a", "--name=run", "--machines=2"],
    "gcp_tpu": ["--zone=us-west4-a", "--name=run"],
}
NASTY = """a  b,'c' "d" $(touch "$WORLD/ran") `touch "$WORLD/ran"` \\' & * ~ %j é\nJOB\n;"""
NASTY += " ${HOME} $SKYPILOT_NODE_RANK {{ 1 }} #: \\n\t😀\n"


def fields(path):
    return path.read_bytes().decode().split("\0")[:-1]


class World:
    def __init__(self, folder, clone):
        self.folder, self.clone, self.processes = folder, clone, []
        for name in ("bin", "calls", "saved", "started", "tmp"):
            (folder / name).mkdir(parents=True)
        for program in PROGRAMS.split():
            (folder / "bin" / program).symlink_to(HERE / "stand_ins.sh")
        self.environment = {
            "PATH": f"{folder / 'bin'}:{os.defpath}",
            "WORLD": str(folder),
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
        }
        self.plan("0")

    def plan(self, *attempts):
        """How each process of each attempt ends: see `clozejax` in stand_ins.sh."""
        (self.folder / "plan").write_text("".join(f"{line}\n" for line in attempts))

    def flag(self, name, text=""):
        (self.folder / name).write_text(text)

    def spawn(self, *command, cwd=None, **environment):
        process = subprocess.Popen(
            command,
            cwd=cwd or self.folder,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # Whatever started the tests may ignore Ctrl-C, and bash cannot trap it then.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.processes.append(process)
        return process

    def script(self, place, *arguments):
        return self.spawn(self.clone / "launch" / f"{place}.sh", *arguments)

    def start(self, place, *arguments):
        usual = ["--config", "demo", "--workdir", "gs://bucket/run", *PLACES[place]]
        return self.script(place, *usual, *arguments)

    def finish(self, process, seconds=60):
        out, err = process.communicate(timeout=seconds)
        return SimpleNamespace(code=process.returncode, out=out, err=err)

    def start_job(self, restarted=0):
        count = {"SLURM_RESTART_COUNT": str(restarted)} if restarted else {}
        return self.spawn("bash", "job.sh", SLURM_JOB_ID="42", **count)

    def task(self):
        return yaml.safe_load((self.folder / "task.yaml").read_bytes())

    def set_up_nodes(self):
        """Gives two new machines the task's workdir, and returns how its `setup` ended on each."""
        task, codes = self.task(), []
        for rank in (0, 1):
            home = self.folder / f"node {rank}"
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(self.folder / "upload", home)
            setup = self.spawn("bash", "-c", task["setup"], cwd=home, **task.get("envs", {}))
            codes.append(self.finish(setup).code)
        return codes

    def start_nodes(self, **environment):
        """Starts the task's `run` on both machines, with the variables that SkyPilot sets."""
        task = self.task()
        environment |= task.get("envs", {})
        environment |= {"SKYPILOT_NUM_NODES": "2", "SKYPILOT_NODE_IPS": "127.0.0.1\n127.0.0.2"}
        return [
            self.spawn(
                *("bash", "-c", task["run"]),
                cwd=self.folder / f"node {rank}",
                **environment | {"SKYPILOT_NODE_RANK": str(rank), "RANK": str(rank)},
            )
            for rank in (0, 1)
        ]

    def launch(self, place, *arguments):
        """Sees a run to its end, playing Slurm's part if there is a job, or else SkyPilot's."""
        result = self.finish(self.start(place, *arguments))
        for _ in range(20 if (self.folder / "task.yaml").exists() else 0):
            assert self.set_up_nodes() == [0, 0]
            nodes = [self.finish(node) for node in self.start_nodes()]
            result.err += "".join(node.err for node in nodes)
            result.code = max(node.code for node in nodes)
            recovers = self.task()["resources"]["job_recovery"]["recover_on_exit_codes"]
            if not any(node.code in recovers for node in nodes):
                break
        for restarted in range(20 if (self.folder / "job.sh").exists() else 0):
            (self.folder / "requeued").unlink(missing_ok=True)
            job = self.finish(self.start_job(restarted))
            result.code, result.err = job.code, result.err + job.err
            if not (self.folder / "requeued").exists():
                break
        return result

    def calls(self, program, *words):
        calls = map(fields, sorted((self.folder / "calls").glob(f"{program}.*")))
        return [call for call in calls if set(words) <= set(call)]

    def names(self, folder):
        return sorted(path.name for path in (self.folder / folder).iterdir())

    def attempts(self):
        return len({name.split(".")[0] for name in self.names("started")})

    def process(self, rank, attempt=0):
        devices, folder, *arguments = fields(self.folder / "started" / f"{attempt}.{rank}")
        return SimpleNamespace(devices=devices, folder=Path(folder), arguments=arguments)

    def wait_until(self, condition):
        deadline = time.monotonic() + 15
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for_processes(self, count=2):
        self.wait_until(lambda: len(self.names("started")) == count)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """The real scripts in a clone with next to no code, which is quick to ship."""
    folder = tmp_path_factory.mktemp("launch") / "the clone"
    for name in ("launch", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    (folder / "clozejax").mkdir()
    (folder / "clozejax" / "main.py").touch()
    (folder / "private.txt").touch()
    return folder


@pytest.fixture
def world(tmp_path, clone):
    if sys.platform != "linux":
        pytest.skip("The stand-ins run the cloud machines' side, which needs Linux")
    world = World(tmp_path / "a world", clone)
    yield world
    for process in world.processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        process.stderr.close()
        process.wait()

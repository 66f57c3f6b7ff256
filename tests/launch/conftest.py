"""A folder that stands in for a machine, a Slurm cluster and a cloud project."""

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

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PROGRAMS = "clozejax gcloud sbatch srun scontrol scancel sudo nvidia-smi python3 pip uv"
PROGRAMS += " ssh-add ssh-agent ssh-keygen"
PLACES = {
    "local": ["--pause=0"],
    "slurm": [],
    "gcp_gpu": ["--pause=0", "--zone=z", "--name=run", "--machines=2"],
    "gcp_tpu": ["--pause=0", "--zone=z", "--name=run"],
}


def fields(path):
    return path.read_bytes().decode().split("\0")[:-1]


class World:
    def __init__(self, folder, clone):
        self.folder, self.clone, self.processes = folder, clone, []
        for name in ("bin", "calls", "cloud", "saved", "started", "tmp"):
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

    def spawn(self, *command, **environment):
        process = subprocess.Popen(
            command,
            cwd=self.folder,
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

    def finish(self, process):
        out, err = process.communicate(timeout=15)
        return SimpleNamespace(code=process.returncode, out=out, err=err)

    def start_job(self, restarted=0):
        count = {"SLURM_RESTART_COUNT": str(restarted)} if restarted else {}
        return self.spawn("bash", "job.sh", SLURM_JOB_ID="42", **count)

    def launch(self, place, *arguments):
        """Sees a run to its end, playing Slurm's part if there is a job."""
        result = self.finish(self.start(place, *arguments))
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

"""The launch scripts, run against the stand-ins in stand_ins.sh."""

import os
import shlex
import sys
from signal import SIGINT, SIGTERM

import pytest
import yaml

from tests.launch.conftest import NASTY, ROOT

pytestmark = pytest.mark.ci

CLOUDS = ["gcp_gpu", "gcp_tpu"]
PLACES = ["local", "slurm", *CLOUDS]


@pytest.mark.parametrize("place", PLACES)
def test_awkward_text_reaches_every_process_unchanged(world, place):
    workdir, override = f"gs://bucket/{NASTY}", f"--config.data.train={NASTY}"
    result = world.launch(place, "--workdir", workdir, override, "--config.seed", "-3")
    assert result.code == 0, result.err
    for rank in (0, 1):
        arguments = world.process(rank).arguments
        given = ["--config", "demo", "--workdir", workdir, override, "--config.seed=-3"]
        assert arguments[:6] == given
        if place in ("slurm", "gcp_tpu"):
            assert arguments[6:] == ["--distributed"]
        else:
            address = world.process(0).arguments[7]
            assert address.startswith("127.0.0.1:")
            joining = f"--coordinator {address} --num-processes 2 --process-id {rank}"
            assert arguments[6:] == joining.split()
    assert world.attempts() == 1
    assert not (world.folder / "ran").exists()
    assert world.names("tmp") == []


@pytest.mark.parametrize("place", PLACES)
def test_a_killed_process_restarts_the_run_though_the_survivor_fails(world, place):
    world.plan("1 killed", "0")
    assert world.launch(place).code == 0
    assert world.attempts() == 2


@pytest.mark.parametrize(
    ("place", "plan", "code"),
    [("local", "0 1", 1), ("local", "2", 2), ("slurm", "2 1", 2), ("gcp_tpu", "0 1", 1)],
)
def test_a_failure_or_bad_input_is_not_restarted(world, place, plan, code):
    world.plan(plan)
    result = world.launch(place)
    assert (result.code, world.attempts()) == (code, 1)
    assert "tear" in result.err


@pytest.mark.parametrize("place", ["local", "slurm"])
def test_restarts_are_bounded(world, place):
    world.plan("75")
    result = world.launch(place, "--restarts", "2")
    assert (result.code, world.attempts()) == (75, 3)
    assert "used up" in result.err


@pytest.mark.parametrize("place", ["local", "slurm"])
def test_a_restart_after_a_new_checkpoint_is_free_and_clears_the_count(world, place):
    world.plan("saves", "saves", "75", "saves", "saves", "75", "0")
    assert (world.launch(place, "--restarts=1").code, world.attempts()) == (0, 7)
    assert not list(world.folder.glob("*.restarts"))


@pytest.mark.parametrize("place", ["local", "slurm"])
@pytest.mark.parametrize(("step", "plan"), [("500", ["75"]), ("500", ["saves"]), ("null", ["75"])])
def test_an_old_checkpoint_or_an_unreadable_workdir_is_no_progress(world, place, step, plan):
    world.flag("step", step)
    world.plan(*plan)
    assert (world.launch(place, "--restarts=1").code, world.attempts()) == (75, 2)
    assert not list(world.folder.glob("*.restarts"))


@pytest.mark.parametrize("number", [SIGINT, SIGTERM])
def test_a_signal_to_the_launcher_saves_and_does_not_restart(world, number):
    world.plan("hold")
    launcher = world.start("local")
    world.wait_for_processes()
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == SIGINT else os.kill)(launcher.pid, number)
    assert world.finish(launcher).code == 75
    assert world.names("saved") == world.names("started") == ["0.0", "0.1"]


def test_a_signal_during_the_pause_ends_the_launcher_at_once(world):
    world.plan("75")
    launcher = world.start("local", "--pause=600")
    assert any("Restart 1" in line for line in launcher.stderr)
    launcher.terminate()
    assert (world.finish(launcher).code, world.attempts()) == (75, 1)


@pytest.mark.parametrize("place", PLACES)
def test_a_dry_run_prints_the_commands_and_runs_none(world, place):
    world.environment["CUDA_VISIBLE_DEVICES"] = ""
    world.flag("mine.py")
    result = world.launch(place, "--dry-run", "--config", "mine.py", f"--config.note={NASTY}")
    assert result.code == 0
    assert "--workdir gs://bucket/run" in result.out
    assert "tear" in result.err
    if place in CLOUDS:
        assert f"--config.note={NASTY}" in shlex.split(yaml.safe_load(result.out)["run"])
        assert "sky jobs launch" in result.err
    else:
        assert f"--config.note={NASTY}" in shlex.split(
            result.out[result.out.rindex("clozejax") :][9:]
        )
    assert len(world.names("calls")) == len(world.calls("clozejax", "plan", "--check")) == 1
    assert world.names("tmp") == []


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize("place", PLACES)
def test_a_misspelt_key_is_refused_before_anything_starts(world, place, dry_run):
    world.environment |= {"REAL_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    result = world.launch(place, "--config.mesh.fsdb=8", *dry_run)
    assert (result.code, result.out) == (2, "")
    assert "Did you mean mesh.fsdp?" in result.err
    assert world.calls("sky") == world.calls("sbatch") == world.names("started") == []


def test_a_batch_of_100_on_128_gpus_is_refused(world):
    world.environment |= {"REAL_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    result = world.launch("slurm", "--workdir=w", "--nodes=16", "--config.train.batch_size=100")
    assert (result.code, world.calls("sbatch")) == (2, [])
    assert "train.batch_size=100 must be a multiple" in result.err
    assert "1 × 128 × 1" in result.err


@pytest.mark.parametrize(
    ("place", "arguments", "devices"),
    [
        ("local", "--processes=2", 4),
        ("local", "--processes=3 --cpu-devices=2", 6),
        ("slurm", "--nodes=16", 128),
        ("gcp_gpu", "--machines=16", 128),
        ("gcp_gpu", "--machine-type=n1-highmem-32 --gpus-per-machine=4", 8),
        ("gcp_gpu", "--machine-type=a2-megagpu-16g", 32),
        ("gcp_gpu", "--machine-type=g2-standard-24", 4),
        ("gcp_tpu", "--accelerator-type=v5litepod-16", 16),
        ("gcp_tpu", "--accelerator-type=v3-32", 32),
        ("gcp_tpu", "--accelerator-type=v4-32", 16),
    ],
)
def test_the_check_gets_the_runs_arguments_and_all_its_devices(world, place, arguments, devices):
    world.flag("gpus", "0\n1\n2\n3\n")
    world.flag("mine.py")
    world.launch(place, "--dry-run", "--config=mine.py", "--config.seed=1", *arguments.split())
    wanted = "plan --config mine.py --workdir gs://bucket/run --config.seed=1 --check --json"
    assert world.calls("clozejax") == [[*wanted.split(), "--devices", str(devices)]]


@pytest.mark.parametrize("place", PLACES)
def test_help_needs_no_other_option(world, place):
    result = world.finish(world.script(place, "--help"))
    assert (result.code, result.err) == (0, "")
    assert "--restarts" in result.out


@pytest.mark.parametrize(
    ("place", "arguments", "message"),
    [
        ("local", "--workdir w", "--config is required"),
        ("slurm", "--config demo", "--workdir is required"),
        ("local", "--config --workdir w", "--config needs a value"),
        ("local", "+ --restarts", "--restarts needs a value"),
        ("local", "+ --restarts -1", "--restarts must be a whole number"),
        ("local", "+ --processes 08", "--processes must be a whole number"),
        ("local", "+ --port 70000", "from 1 to 65535"),
        ("local", "+ --nodes 2", "no option --nodes"),
        ("local", "+ -- --mem=1G", "nothing after --"),
        ("slurm", "+ --nodes 0", "--nodes must be a whole number"),
        ("slurm", "+ --time soon", "--time must look like"),
        ("slurm", "+ --time 0-00:05", "no time to train"),
        ("gcp_gpu", "+", "--zone is required"),
        ("gcp_gpu", "+ --zone us-central1", "--zone must look like"),
        ("gcp_gpu", "+ @ --infra aws", "give one"),
        ("gcp_gpu", "+ @ --name My_Run", "--name takes"),
        ("gcp_gpu", "+ @ --name my---run", "--name takes"),
        ("gcp_gpu", "+ @ --workdir w", "gs://"),
        ("gcp_gpu", "+ @ --env NCCL_DEBUG", "NAME=VALUE"),
        ("gcp_gpu", "+ @ --env A=\x1b", "control character"),
        ("gcp_gpu", "+ @ --disk-size 20", "--disk-size must be a whole number"),
        ("gcp_gpu", "+ @ -- --async", "before the code is uploaded"),
        ("gcp_tpu", "+", "--zone is required"),
        ("gcp_tpu", "+ @ --workdir w", "gs://"),
        ("gcp_tpu", "+ @ --accelerator-type v6e", "must look like v5litepod-16"),
        ("gcp_tpu", "+ @ --accelerator-type v9-8", "--runtime-version is required"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(world, place, arguments, message):
    arguments = arguments.replace("+", "--config demo --workdir gs://bucket/run")
    arguments = arguments.replace("@", "--zone us-central1-a")
    result = world.finish(world.script(place, *arguments.split()))
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert world.calls("sky") == world.calls("sbatch") == world.names("started") == []


def test_the_environment_can_name_another_program(world):
    (world.folder / "other place").mkdir()
    (world.folder / "bin" / "clozejax").rename(world.folder / "other place" / "clozejax")
    result = world.launch("local")
    assert result.code == 2
    assert "set CLOZEJAX" in result.err
    world.environment["CLOZEJAX"] = "other place/clozejax"
    assert world.launch("local").code == 0


@pytest.mark.parametrize(
    ("visible", "arguments", "shares"),
    [
        (None, [], ["0", "1", "2", "3"]),
        (None, ["--processes=2"], ["0,1", "2,3"]),
        ("GPU-a,GPU-b", [], ["GPU-a", "GPU-b"]),
        ("", [], ["cpu 1", "cpu 1"]),
        (None, ["--cpu-devices=4"], ["cpu 4", "cpu 4"]),
    ],
)
def test_local_processes_share_the_devices(world, visible, arguments, shares):
    world.flag("gpus", "0\n1\n2\n3\n")
    if visible is not None:
        world.environment["CUDA_VISIBLE_DEVICES"] = visible
    assert world.launch("local", *arguments).code == 0
    assert [world.process(rank).devices for rank in range(len(world.names("started")))] == shares


def test_gpus_that_do_not_divide_are_refused(world):
    world.flag("gpus", "0\n1\n2\n")
    result = world.launch("local", "--processes=2")
    assert result.code == 2
    assert "3 GPUs" in result.err


def test_slurm_is_asked_for_a_task_for_each_gpu(world):
    result = world.finish(world.start("slurm", "--nodes=16", "--name", NASTY, "--", "--mem=0"))
    assert result.out == "42\n"
    assert "scancel 42" in result.err
    wanted = "--nodes=16 --ntasks-per-node=8 --gres=gpu:8 --requeue --open-mode=append --mem=0"
    assert world.calls("sbatch", f"--job-name={NASTY}", *wanted.split())


def test_a_job_saves_before_its_time_limit_and_requeues(world):
    world.plan("hold")
    world.finish(world.start("slurm", "--save-before=120"))
    assert world.calls("sbatch", "--signal=TERM@120")
    job = world.start_job()
    world.wait_for_processes()
    world.finish(world.spawn("scancel", "--signal=TERM", "42"))
    world.finish(job)
    assert world.names("saved") == ["0.0", "0.1"]
    assert world.calls("scontrol") == [["requeue", "42"]]


def test_a_signal_to_the_batch_script_saves_and_does_not_requeue(world):
    world.plan("hold")
    world.finish(world.start("slurm"))
    job = world.start_job()
    world.wait_for_processes()
    job.terminate()
    assert world.finish(job).code == 75
    assert world.names("saved") == ["0.0", "0.1"]
    assert world.calls("scontrol") == []


def test_slurms_own_requeues_count_as_restarts(world):
    world.finish(world.start("slurm", "--restarts=2"))
    assert world.finish(world.start_job(restarted=3)).code == 75
    assert world.attempts() == 0


def test_slurms_own_requeues_are_free_while_the_run_saves(world):
    world.plan("hold")
    world.finish(world.start("slurm", "--restarts=1"))
    # A preemption signals the batch script, and then Slurm starts it again.
    for restarted, step in enumerate([0, 10, 20, 20]):
        world.flag("step", str(step))
        job = world.start_job(restarted)
        world.wait_for_processes(2 * restarted + 2)
        job.terminate()
        world.finish(job)
    last = world.finish(world.start_job(restarted=4))
    assert (last.code, world.attempts(), world.calls("scontrol")) == (75, 4, [])
    assert "used up" in last.err


@pytest.mark.parametrize("place", ["slurm", *CLOUDS])
def test_a_refused_job_is_a_failure(world, place):
    world.flag("refuse-job")
    result = world.launch(place)
    assert (result.code, result.out) == (1, "")

"""The launch scripts, run against the stand-ins in stand_ins.sh."""

import os
import shlex
from signal import SIGINT, SIGTERM

import pytest

CLOUDS = ["gcp_gpu", "gcp_tpu"]
PLACES = ["local", "slurm", *CLOUDS]
NASTY = """a  b,'c' "d" $(touch "$WORLD/ran") `touch "$WORLD/ran"` \\' & * ~ %j é\nJOB\n;"""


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


@pytest.mark.parametrize("place", ["local", "slurm", "gcp_tpu"])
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


@pytest.mark.parametrize(
    ("place", "number"),
    [("local", SIGINT), ("local", SIGTERM), ("gcp_gpu", SIGINT), ("gcp_tpu", SIGTERM)],
)
def test_a_signal_to_the_launcher_saves_and_does_not_restart(world, place, number):
    world.plan("hold")
    launcher = world.start(place)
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
        assert " create run" in result.out
        assert "pip install" in result.out
    else:
        assert f"--config.note={NASTY}" in shlex.split(
            result.out[result.out.rindex("clozejax") :][9:]
        )
    assert world.names("calls") == world.names("tmp") == []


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
        ("gcp_gpu", "+ --zone z --name My_Run", "--name takes"),
        ("gcp_gpu", "+ --zone z --config missing.py", "neither a file nor a preset"),
        ("gcp_gpu", "+ --zone z --workdir w --machines 2", "gs://"),
        ("gcp_gpu", "+ --zone z --workdir w --spot", "gs://"),
        ("gcp_gpu", "+ --zone z --workdir w --delete", "gs://"),
        ("gcp_tpu", "+ --zone z --workdir w", "gs://"),
        ("gcp_tpu", "+ --zone z --accelerator-type v9-8", "--runtime-version is required"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(world, place, arguments, message):
    arguments = arguments.replace("+", "--config demo --workdir gs://bucket/run")
    result = world.finish(world.script(place, *arguments.split()))
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert world.calls("gcloud") == world.calls("sbatch") == world.names("started") == []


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


def test_a_refused_job_is_a_failure(world):
    world.flag("refuse-job")
    result = world.launch("slurm")
    assert (result.code, result.out) == (1, "")


@pytest.mark.parametrize(("place", "extra"), [("gcp_gpu", "cuda12"), ("gcp_tpu", "tpu")])
def test_the_clone_and_config_reach_the_machines_and_the_teardown_removes_them(world, place, extra):
    name = "it's $(a), b.py"
    world.flag(name, "mine")
    result = world.launch(place, "--config", f"{name}:big", "--project=p")
    assert result.code == 0, result.err
    for rank in (0, 1):
        process = world.process(rank)
        file, variant = process.arguments[1].rsplit(":", 1)
        assert ((process.folder / file).read_text(), variant) == ("mine", "big")
        assert (process.folder / "source/clozejax/main.py").exists()
        assert not (process.folder / "source/private.txt").exists()
        assert f"hello from {rank}" in result.err
    assert len(world.calls("uv", "source/constraints.txt", f"./source[{extra},tfds]")) == 2
    assert world.names("cloud")
    world.finish(world.spawn("bash", "-c", result.err.splitlines()[-1]))
    assert world.names("cloud") == []
    assert world.calls("gcloud") == world.calls("gcloud", "--project=p")


def test_one_gpu_machine_is_an_n1_with_v100s_and_may_keep_its_workdir(world):
    arguments = ["--machines=1", "--workdir=w", "--config.data.train=text", "--", "--network=n"]
    result = world.launch("gcp_gpu", *arguments)
    assert result.code == 0
    assert "deleted with it" in result.err
    assert "text is not copied" in result.err
    assert "--coordinator" not in world.process(0).arguments
    wanted = ["--machine-type=n1-standard-64", "--accelerator=type=nvidia-tesla-v100,count=8"]
    assert world.calls("gcloud", *wanted, "--maintenance-policy=TERMINATE", "--network=n")
    assert world.calls("sudo", "modprobe", "nvidia")


def test_spot_machines_come_back_even_if_none_is_free_at_first(world):
    world.plan("taken deleted", "0")
    world.flag("refuse-start")
    result = world.launch("gcp_gpu", "--spot", "--delete")
    assert (result.code, world.attempts()) == (0, 2)
    created = world.calls("gcloud", "create", "--provisioning-model=SPOT")
    assert [call[3:5] for call in created] == [["run-0", "run-1"], ["run-1", "--zone=z"]]
    assert len(world.calls("gcloud", "start", "run-0")) == 2
    assert world.names("cloud") == []


def test_a_spot_slice_that_is_taken_away_is_asked_for_anew(world):
    world.plan("1 taken", "0")
    assert (world.launch("gcp_tpu", "--spot").code, world.attempts()) == (0, 2)
    assert len(world.calls("gcloud", "create", "--spot")) == 2


@pytest.mark.parametrize("step", ["create", "install"])
def test_a_failed_setup_is_not_repeated_and_says_how_to_tear_down(world, step):
    world.flag(f"refuse-{step}")
    result = world.launch("gcp_gpu", "--machines=1", "--delete")
    assert (result.code, world.attempts()) == (1, 0)
    assert "Restart" not in result.err
    assert "gcloud compute instances delete run-0" in result.err


def test_a_slices_key_goes_into_the_users_agent_or_a_new_one_before_anything_is_created(world):
    world.flag("refuse-key")
    result = world.launch("gcp_tpu")
    assert (result.code, world.calls("gcloud")) == (1, [])
    assert "ssh key could not be added" in result.err

    (world.folder / "refuse-key").unlink()
    (world.folder / "own agent").mkdir()
    world.environment["SSH_AUTH_SOCK"] = str(world.folder / "own agent")
    assert world.launch("gcp_tpu").code == 0
    assert world.names("own agent") == ["key"]
    assert len(world.calls("ssh-agent")) == len(world.calls("ssh-keygen")) == 1


def test_a_signal_ends_the_wait_for_a_slice(world):
    world.flag("queue")
    launcher = world.start("gcp_tpu", "--pause=600")
    world.wait_until(lambda: world.names("cloud"))
    launcher.terminate()
    result = world.finish(launcher)
    assert result.code == 75
    assert "queued-resources delete run --force" in result.err


def test_after_a_dropped_connection_the_run_saves_and_restarts(world):
    world.plan("hold", "0")
    world.flag("drop")
    assert (world.launch("gcp_gpu", "--machines=1").code, world.attempts()) == (0, 2)
    assert world.names("saved") == ["0.0"]


def test_gcloud_repeating_its_command_does_not_start_a_second_process(world):
    world.flag("drop")
    assert (world.launch("gcp_tpu").code, world.attempts()) == (0, 1)


def test_a_new_launcher_takes_over_its_own_run_and_no_other(world):
    world.plan("hold", "0")
    first = world.start("gcp_gpu", "--machines=1")
    world.wait_for_processes(1)
    first.kill()
    other = world.launch("gcp_gpu", "--machines=1", "--workdir=gs://bucket/other")
    assert (other.code, world.names("saved")) == (1, [])
    assert "busy with gs://bucket/run" in other.err
    assert world.launch("gcp_gpu", "--machines=1").code == 0
    assert world.names("saved") == ["0.0"]

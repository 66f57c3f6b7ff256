"""Two real processes on loopback, with two CPU devices each."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

import clozejax
from clozejax.store.runs import checkpoint_steps, read_metrics
from tests.runs.test_runs import assert_same_run
from tests.samples import COMMAND, ROOT, logged, prose, train_arguments
from tests.tasks import sets

pytestmark = pytest.mark.ci

TIMEOUT = 15


@pytest.fixture
def start(tmp_path):
    started = []

    def both(arguments, second=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = ["--coordinator", address, "--num-processes=2", f"--host-timeout={TIMEOUT}"]
        for index, own in enumerate([arguments, second or arguments]):
            with (tmp_path / f"{index}.log").open("w") as log:
                # The second host looks at the files as a client of NFS does.
                on_nfs = [sys.executable, "-m", "tests.disk.nfs_client", tmp_path]
                command = [*(on_nfs if index else COMMAND), *own, *flags, f"--process-id={index}"]
                environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
                started.append(subprocess.Popen(command, cwd=ROOT, env=environment, stderr=log))
        return started[-2:]

    yield both
    for process in started:
        process.kill()


def ended(processes, tmp_path, *codes):
    found = [process.wait(300) for process in processes]
    logs = [(tmp_path / f"{index}.log").read_text() for index in (0, 1)]
    assert found == list(codes), logs
    return logs


def reach(workdir, step, processes):
    while len(read_metrics(workdir)) < step:
        assert all(process.poll() is None for process in processes)
        time.sleep(0.01)


def assert_same_losses(workdir, other):
    for found, expected in zip(logged(workdir), logged(other), strict=True):
        assert found == pytest.approx(expected, abs=1e-4)


def test_two_hosts_match_one_stop_together_and_resume_exactly_after_a_kill(
    start, corpus, cli, tmp_path
):
    def arguments(name, **changes):
        keys = {"train__steps": 40, "train__checkpoint_every": 10, "tuner__name": "gp_ts"}
        keys |= {"tuner__every": 15, "optimizer__learning_rate": 1e-3, "model__layers": 1}
        return train_arguments("bert", corpus, tmp_path / name, **keys | changes)

    cli(*arguments("one"))
    leader, follower = ended(start(arguments("two", mesh__fsdp=2)), tmp_path, 0, 0)
    assert "step 40/40" in leader
    assert "step" not in follower
    assert_same_losses(tmp_path / "two", tmp_path / "one")

    workdir, again = tmp_path / "disturbed", arguments("disturbed", mesh__fsdp=2)
    processes = start(again)
    reach(workdir, 2, processes)
    processes[1].send_signal(signal.SIGINT)
    for log in ended(processes, tmp_path, 75, 75):
        assert f"Stopped at step {checkpoint_steps(workdir)[-1]}." in log

    processes = start(again)
    reach(workdir, 24, processes)
    processes[1].kill()
    assert processes[0].wait(3 * TIMEOUT) not in (0, 1, 2)
    assert "Resuming" in ended(start(again), tmp_path, 0, 0)[0]
    assert_same_run(workdir, tmp_path / "two")


def test_two_hosts_mix_evaluate_and_branch_as_one_does(start, corpus, cli, tmp_path):
    (other := tmp_path / "other.txt").write_text(prose(100, seed=1))
    (text := tmp_path / "text.txt").write_text(prose(3, seed=2))
    keys = {"data__train": f"{corpus},{other}", "data__weights": "0.3,0.7", "train__average": 0.5}
    keys |= {"train__evaluate": text, "train__steps": 8, "train__keep_every": 4}
    keys |= {"model__layers": 1, "optimizer__learning_rate": 1e-3}
    cli(*train_arguments("cloze", None, tmp_path / "one", **keys))
    # The branch has the run's own keys, so it must repeat the run's second half.
    branch = ["--config", "cloze:tiny", f"--config.resume_from={tmp_path / 'one'}@4"]
    ended(start([*branch, "--workdir", tmp_path / "two", "--config.mesh.fsdp=2"]), tmp_path, 0, 0)
    for two, one in zip(logged(tmp_path / "two"), logged(tmp_path / "one")[4:], strict=True):
        assert two == pytest.approx(one, abs=1e-4) and two["tokens"] == one["tokens"]
    assert {"eval/text.txt", "valid_loss/other.txt"} <= two.keys()


def test_two_hosts_fine_tune_as_one_does_when_a_hosts_rows_are_empty(start, trained, cli, tmp_path):
    records = sets.records("tag")
    # The second host has rows 10 to 19 of each batch.
    data = sets.write(tmp_path / "data.jsonl", records[:9])
    keys = {"train__steps": 12, "train__eval_every": 6}
    cli(*sets.arguments("tag", trained("cnn"), data, tmp_path / "one", **keys))
    two = sets.arguments("tag", trained("cnn"), data, tmp_path / "two", **keys, mesh__tensor=2)
    ended(start(two), tmp_path, 0, 0)
    assert_same_losses(tmp_path / "two", tmp_path / "one")
    one, two = (clozejax.load(tmp_path / name).predict(records) for name in ("one", "two"))
    assert [found["tags"] for found in one] == [found["tags"] for found in two]


@pytest.mark.slow
def test_two_hosts_prove_themselves(start, tmp_path):
    ended(start(["doctor", "--workdir", str(tmp_path / "shared")]), tmp_path, 0, 0)


@pytest.mark.parametrize("fault", ["other data", "no data", "other workdir"])
def test_a_fault_on_one_host_ends_both_with_its_cause(start, corpus, tmp_path, fault):
    own = shutil.copy(corpus, tmp_path / "own.txt")
    if fault == "other data":
        own.write_text(prose(300))
    elif fault == "no data":
        own.unlink()
    workdir = tmp_path / ("elsewhere" if fault == "other workdir" else "run")
    processes = start(
        train_arguments("cloze", corpus, tmp_path / "run"), train_arguments("cloze", own, workdir)
    )
    cause = {"other data": "differ in data.train", "no data": "no such file"}.get(fault, "not see")
    for log in ended(processes, tmp_path, 2, 2):
        assert cause in log
        assert "Traceback" not in log

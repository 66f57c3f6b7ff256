"""`slurm.sh` and real runs under a real Slurm, in a network of its own."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from clozejax.store.runs import RunRecord, read_metrics
from tests import samples
from tests.launch.conftest import HERE, ROOT

WITH_SLURM = ROOT.parent / "shared" / "tools" / "with-slurm"
DAEMONS = ("slurmctld", "slurmd", "munged")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not WITH_SLURM.is_file(), reason="no ../shared/tools/with-slurm"),
    pytest.mark.skipif(not all(map(shutil.which, DAEMONS)), reason="no Slurm"),
    pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root"),
]


def run_job(folder, arguments, interruptions="", before_training=":"):
    """Returns the job's last state and its log. Its two tasks meet on loopback."""
    clozejax = shlex.join([sys.executable, "-m", "clozejax.main"])
    joining = '--coordinator 127.0.0.1:8476 --num-processes 2 --process-id "$SLURM_PROCID"'
    program = folder / "clozejax"
    program.write_text(
        f'#!/bin/bash\n[[ $1 == plan ]] && exec {clozejax} "$@"\n{before_training}\n'
        f'exec {clozejax} "${{@:1:$#-1}}" {joining}\n'
    )
    program.chmod(0o755)
    submit = [ROOT / "launch/slurm.sh", *arguments, "--gpus-per-node=2", "--restarts=1"]
    ended = subprocess.run(
        [WITH_SLURM, HERE / "under_slurm.sh", interruptions, arguments[3], *submit],
        cwd=folder,
        env=os.environ
        | {"CLOZEJAX": str(program), "PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    (log,) = folder.glob("clozejax-*.log")
    return ended.stdout.split(), log.read_text()


def test_a_run_that_is_requeued_more_often_than_its_restarts_finishes(tmp_path, corpus):
    workdir, steps = tmp_path / "it's a run", 600
    keys = dict.fromkeys(("train.steps", "train.eval_every", "train.checkpoint_every"), steps)
    arguments = samples.train_arguments("cloze", corpus, workdir, **keys, train__keep_every=0)
    state, log = run_job(tmp_path, arguments, "limit requeue limit")
    assert {"JobState=COMPLETED", "Restarts=3"} <= set(state), log
    assert log.count("Resuming from the checkpoint") == 3
    assert RunRecord.read(workdir).finished
    assert [line["step"] for line in read_metrics(workdir)] == list(range(1, steps + 1))
    assert not list(tmp_path.glob("*.restarts"))


def test_a_run_that_makes_no_progress_stops(tmp_path, corpus):
    arguments = samples.train_arguments("cloze", corpus, tmp_path / "run")
    state, log = run_job(tmp_path, arguments, before_training="kill -KILL $$")
    assert {"JobState=FAILED", "Restarts=1"} <= set(state), log
    assert "Its 1 restarts are used up" in log

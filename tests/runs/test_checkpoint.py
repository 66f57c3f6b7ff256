"""Checkpoints of a small state, with no training."""

import contextlib
import subprocess
import sys

import google.auth.exceptions
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import requests

from clozejax.errors import Diverged, RunError
from clozejax.runs.checkpoint import Checkpoints
from clozejax.store.runs import checkpoint_steps
from clozejax.training.loss_scale import LossScale
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from clozejax.training.step import TrainState
from tests.samples import ROOT

PARAMS = {"embedding": jnp.ones((5, 2)), "head": {"kernel": jnp.arange(3.0)}}


def state_of(optimizer=(), carry=(), params=PARAMS):
    return TrainState(jnp.int32(1), params, optimizer, carry, LossScale.create(jnp.float32))


def save(workdir, state, step=1):
    with contextlib.closing(Checkpoints(workdir, 0)) as checkpoints:
        checkpoints.save(step, state, {})


def restore(workdir, like):
    abstract = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), like
    )
    return Checkpoints(workdir, 0).restore(abstract)[0]


@pytest.mark.parametrize(("first", "then"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_a_memory_is_restored_in_another_precision(tmp_path, first, then):
    save(tmp_path, state_of(carry={"memory": jnp.full(3, 1.5, first)}))
    memory = restore(tmp_path, state_of(carry={"memory": jnp.zeros(3, then)})).carry["memory"]
    assert (memory.dtype, memory.tolist()) == (then, [1.5] * 3)


def test_an_optimiser_that_a_release_kept_in_partitions_is_restored(tmp_path):
    parts = {
        "head": build_optimizer(OptimizerSettings(sparse=True)),
        "encoder": optax.set_to_zero(),
    }
    released = optax.partition(parts, {"embedding": "encoder", "head": "head"})
    save(tmp_path, state_of(released.update(PARAMS, released.init(PARAMS), PARAMS)[1]))
    now, head = build_optimizer(OptimizerSettings()), {"head": PARAMS["head"]}
    found = restore(tmp_path, state_of(now.init(head))).optimizer
    jax.tree.map(np.testing.assert_array_equal, found, now.update(head, now.init(head), head)[1])


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    with pytest.raises(Diverged, match="NaN or infinite at step 2"):
        save(tmp_path, state_of(params=PARAMS | {"embedding": jnp.array([0, np.inf])}), 2)
    assert checkpoint_steps(tmp_path) == []


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (requests.exceptions.ProxyError(), requests.exceptions.ProxyError),
        (google.auth.exceptions.TransportError(), google.auth.exceptions.TransportError),
        (google.auth.exceptions.RefreshError("invalid_grant"), RunError),
    ],
)
def test_a_clouds_error_marks_no_checkpoint_as_damaged(tmp_path, monkeypatch, error, raised):
    def once(*_):
        monkeypatch.undo()
        raise error

    for step in (1, 2):
        save(tmp_path, state_of(), step)
    monkeypatch.setattr(ocp.Checkpointer, "restore", once)
    with pytest.raises(raised):
        restore(tmp_path, state_of())
    assert checkpoint_steps(tmp_path) == [1, 2]


@pytest.mark.ci
def test_a_write_that_fails_leaves_one_line(tmp_path):
    program = f"""
import pathlib, resource, sys
from clozejax.cli.runtime import quieten_orbax
from tests.runs.test_checkpoint import RunError, save, state_of
quieten_orbax()
state = state_of()
resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))
try:
    save(pathlib.Path({str(tmp_path)!r}), state)
except RunError as error:
    sys.exit(str(error))
"""
    command = [sys.executable, "-B", "-W", "ignore", "-c", program]
    (line,) = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr.splitlines()
    assert line.startswith("Could not write a checkpoint")

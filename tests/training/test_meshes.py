"""A step gives one device's results on any mesh, with any accumulation."""

import dataclasses
import functools
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.devices.execution import on_mesh
from clozejax.devices.mesh import build_mesh, put_batch
from clozejax.families import build_encoder
from clozejax.layers.architecture import Execution
from clozejax.layers.fused import Kernel
from clozejax.runs.setup import trainer_of
from clozejax.spec.resolve import resolve
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from clozejax.training.step import Trainer
from tests import samples
from tests.tasks.test_packing import packed_batches, task_and_instances

pytestmark = pytest.mark.ci
on_eight_devices = pytest.mark.skipif(jax.device_count() != 8, reason="the first test runs these")
ROWS = 16


@pytest.mark.skipif(jax.device_count() == 8, reason="this is the process that it starts")
def test_all_of_these_on_eight_devices(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "8")
    files = [__file__, samples.ROOT / "tests/runs/test_replicas.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "ci", *files]
    result = subprocess.run(command, capture_output=True, text=True)
    assert re.search(r"\d+ passed, 1 skipped in", result.stdout), result.stdout
    assert result.returncode == 0


def two_steps(problem, sizes, accumulate, optimizer="sgd"):
    """Returns the losses, and how far the weights moved."""
    mesh = build_mesh(*sizes, devices=jax.devices()[: np.prod(sizes)])
    encoder = build_encoder(problem.encoder.architecture, on_mesh(problem.encoder.execution, mesh))
    params, dtype = samples.random_params(problem), encoder.execution.dtype
    # A key's bias has no gradient but for rounding, which the usual epsilon would blow up.
    settings = OptimizerSettings(optimizer, epsilon=1e-3)
    trainer = Trainer(
        dataclasses.replace(problem, encoder=encoder),
        build_optimizer(settings, dtype, mesh),
        np.float32,
        mesh,
        ROWS,
        accumulate,
    )
    texts = [[samples.random_ids(2 + row % 13, row)] for row in range(ROWS)]
    batch = samples.packed(problem.template, texts, 16) | {"history": np.full(ROWS, 4)}
    state, losses = trainer.init(params), []
    for _ in range(2):
        inputs = put_batch(mesh, batch), problem.hparams, np.uint32(0), np.float32(0.1)
        state, metrics = trainer.update(state, *inputs)
        losses.append(float(metrics["loss"]))
    return losses, jax.tree.map(np.subtract, jax.device_get(state.params), params)


def problem_named(name):
    if name == "xlnet":
        shape = samples.architecture("xlnet", layers=1, dropout=0.1, attention_dropout=0.1)
        return samples.objective(shape, "masked", mask_share=0.4, memory=4, reuse=4)
    kernel = Kernel("gpu", interpret=True) if name == "kernel" else None
    shape = samples.architecture(layers=1, dropout=0.1, activation="relu2")
    return samples.objective(shape, execution=Execution(loss_chunks=2, kernel=kernel))


@on_eight_devices
@pytest.mark.parametrize(
    ("name", "sizes", "optimizer"),
    [
        ("cloze", (8, 1, 1), "muon"),
        ("cloze", (1, 4, 2), "muon"),
        ("kernel", (2, 2, 2), "sgd"),
        ("kernel", (4, 1, 1), "sgd"),
        ("xlnet", (2, 2, 2), "sgd"),
        ("xlnet", (4, 1, 1), "sgd"),
    ],
    ids=str,
)
def test_accumulating_on_a_mesh_gives_one_devices_losses_and_weights(name, sizes, optimizer):
    problem = problem_named(name)
    expected = two_steps(problem, (1, 1, 1), 1, optimizer)
    close = functools.partial(np.testing.assert_allclose, atol=2e-5, rtol=1e-5)
    jax.tree.map(close, two_steps(problem, sizes, 2, optimizer), expected)


@on_eight_devices
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("sizes", [(4, 1, 1), (2, 2, 2)], ids=str)
def test_so_it_does_in_16_bits_to_within_their_rounding(dtype, sizes):
    shape = samples.architecture(layers=1)
    expected = two_steps(samples.objective(shape), (1, 1, 1), 1)[0]
    problem = samples.objective(shape, execution=Execution(dtype))
    assert two_steps(problem, sizes, 2)[0] == pytest.approx(expected, rel=0.02)


@on_eight_devices
@pytest.mark.parametrize(("name", "head"), [("tag", "linear"), ("embed", "none")])
def test_a_packed_task_has_one_devices_losses_with_dropout_on(name, head, tokenizer):
    task, instances = task_and_instances(name, head, "bert", tokenizer, dropout=0.1)
    batches, params = packed_batches(task, instances), samples.random_params(task)

    def losses(sizes, accumulate):
        mesh = build_mesh(*sizes, devices=jax.devices()[: np.prod(sizes)])
        encoder = build_encoder(task.encoder.architecture, on_mesh(task.encoder.execution, mesh))
        keys = {"train.batch_size": 8, "train.accumulate": accumulate, "optimizer.epsilon": 1e-3}
        spec = resolve("cloze:tiny", keys | {"optimizer.name": "adamw"}, needs_data=False)
        problem = dataclasses.replace(task, encoder=encoder)
        trainer = trainer_of(
            spec.changed({"optimizer.sparse": True}), problem, mesh, 2, batches.packing
        )
        state = trainer.init(params)
        for step in range(2):
            batch = put_batch(mesh, batches.at(step, range(trainer.batch_size)))
            state, metrics = trainer.update(state, batch, {}, np.uint32(0), np.float32(0.01))
            yield float(metrics["loss"])

    expected = pytest.approx(list(losses((1, 1, 1), 1)), rel=1e-4)
    assert list(losses((2, 1, 1), 2)) == expected
    assert list(losses((2, 2, 2), 1)) == expected

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.devices.mesh import build_mesh
from clozejax.layers.architecture import Execution
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from clozejax.training.step import Trainer
from tests import samples


def trainer_of(problem, **options):
    optimizer = build_optimizer(OptimizerSettings("sgd", clip_norm=0))
    return Trainer(
        problem, optimizer, lambda _: np.float32(0.02), build_mesh(1, 1, 1), 4, **options
    )


def uneven_batch(problem):
    rows = [[samples.random_ids(size, size)] for size in (14, 2, 11, 5)]
    return samples.packed(problem.template, rows, 16) | {"history": np.full(4, 4)}


def train(trainer, steps, state=None):
    state = state or trainer.init(samples.random_params(trainer.problem))
    batch, losses = uneven_batch(trainer.problem), []
    for _ in range(steps):
        hparams, seed, rate = trainer.problem.hparams, np.uint32(0), trainer.schedule(0)
        state, metrics = trainer.update(state, batch, hparams, seed, rate)
        losses.append(float(metrics["loss"]))
    return state, losses


def test_accumulation_changes_nothing_with_uneven_targets_dropout_and_memory():
    shape = samples.architecture("xlnet", layers=1, dropout=0.1, attention_dropout=0.1)
    problem = samples.objective(shape, "masked", mask_share=0.4, memory=4, reuse=4)
    whole, parts = (train(trainer_of(problem, accumulate=count), 3) for count in (1, 2))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), whole, parts)


def test_the_step_compiles_once_and_consumes_its_state():
    trainer = trainer_of(samples.objective(samples.architecture(layers=1)))
    first = trainer.init(samples.random_params(trainer.problem))
    train(trainer, 3, first)
    assert trainer.update._cache_size() == 1
    assert first.params["embedding"].is_deleted()


def test_the_program_does_not_grow_with_depth_and_asks_for_true_float32():
    def program(layers):
        trainer = trainer_of(samples.objective(samples.architecture(layers=layers)))
        arguments = (uneven_batch(trainer.problem), {}, np.uint32(0), np.float32(0))
        return trainer.update.lower(trainer.abstract_state, *arguments).as_text().splitlines()

    shallow, deep = program(2), program(24)
    assert len(deep) <= len(shallow)
    assert all("HIGHEST" in line for line in deep if "stablehlo.dot_general" in line)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_low_precision_follows_float32_and_an_overflow_is_skipped(dtype):
    shape = samples.architecture(layers=1)
    trainer = trainer_of(samples.objective(shape, execution=Execution(dtype)))
    state, losses = train(trainer, 5)
    assert losses == pytest.approx(train(trainer_of(samples.objective(shape)), 5)[1], rel=0.02)
    assert state.params["embedding"].dtype == jnp.float32
    if dtype == jnp.float16:
        before = jax.device_get(state.params)
        huge = state.loss_scale.replace(value=jnp.float32(2.0**40))
        state, _ = train(trainer, 1, state.replace(loss_scale=huge))
        jax.tree.map(np.testing.assert_array_equal, state.params, before)
        assert (state.loss_scale.value, state.step) == (2.0**39, 6)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_part_that_does_not_learn_costs_no_gradient_and_no_state(accumulate, monkeypatch):
    problem = samples.objective(samples.architecture("bert", layers=1))

    def traced():
        trainer = trainer_of(problem, accumulate=accumulate)
        arguments = (uneven_batch(problem), problem.hparams, np.uint32(0), np.float32(0))
        program = trainer.update.lower(trainer.abstract_state, *arguments).as_text()
        table = rf"(?:dot_general|select|add).*(?:->|:) tensor<(?:1x)?{samples.VOCAB}x16xf32>"
        return trainer, re.findall(table, program)

    assert traced()[1]
    monkeypatch.setattr(type(problem), "is_trainable", lambda self, part: part != "embedding")
    trainer, work_on_the_table = traced()
    assert not work_on_the_table
    shapes = [x.shape for x in jax.tree.leaves(trainer.abstract_state.optimizer)]
    assert (samples.VOCAB, 16) not in shapes

"""What only a real GPU can show: cuDNN's own arithmetic, and that float32 is not TF32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from clozejax.devices.kernels import kernel_for, trial
from clozejax.layers.architecture import Execution
from tests import samples

pytestmark = pytest.mark.gpu

LENGTH = 301
TEXTS = [[samples.random_ids(size, size) for size in sizes] for sizes in ([120, 1, 90], [110])]
SIZE = {"width": 128, "heads": 2, "ffn_width": 128, "activation": "gelu"}
TOWERS = SIZE | {"layers": 1, "positions": "rotary", "query": "residual", "zero_slot": True}
SHAPES = {
    "two_tower": samples.architecture(**TOWERS),
    "bert": samples.architecture("bert", **SIZE),
    "modernbert": samples.architecture("modernbert", **SIZE, window=64),
}


@pytest.fixture(autouse=True)
def needs_cudnn():
    if jax.default_backend() != "gpu" or not kernel_for(jnp.dtype("bfloat16")):
        pytest.skip("needs an Ampere or later GPU, and JAX_PLATFORMS=cuda,cpu")


def execution_in(precision):
    dtype = jnp.dtype(precision)
    return Execution(dtype, remat=True, kernel=kernel_for(dtype))


def small_params(problem):
    def shrink(path, x):
        return x if path[-1].key == "scale" else x / 4

    return jax.tree.map_with_path(shrink, samples.random_params(problem))


def loss_and_gradient(shape, execution):
    problem = samples.objective(shape, execution=execution)
    batch = samples.packed(problem.template, TEXTS, LENGTH)

    def loss(params):
        terms, _ = problem.loss(params, (), batch, samples.row_keys(2), problem.hparams)
        return terms["words"].total / terms["words"].count

    value, gradients = jax.jit(jax.value_and_grad(loss))(small_params(problem))
    return float(value), np.asarray(ravel_pytree(gradients)[0])


def test_cudnn_passes_its_trial():
    dtype = jnp.dtype("bfloat16")
    assert trial(kernel_for(dtype), dtype, 64, 512, zero_slot=True) == ""


# TF32 would miss float32's bound on the gradient many times over.
@pytest.mark.parametrize(
    ("family", "precision", "bound"),
    [
        ("two_tower", "float32", 2e-5),
        ("two_tower", "float16", 5e-3),
        ("bert", "bfloat16", 3e-2),
        ("modernbert", "bfloat16", 3e-2),
    ],
)
def test_the_loss_and_its_gradient_are_those_of_a_cpu(family, precision, bound):
    loss, gradient = loss_and_gradient(SHAPES[family], execution_in(precision))
    with jax.default_device(jax.devices("cpu")[0]):
        exact_loss, exact = loss_and_gradient(SHAPES[family], Execution())
    assert loss == pytest.approx(exact_loss, rel=bound / 10)
    assert np.linalg.norm(gradient - exact) < bound * np.linalg.norm(exact)


def test_cudnn_shows_a_token_neither_itself_nor_the_rest_of_its_word_nor_another_text():
    problem = samples.objective(
        SHAPES["two_tower"], execution=execution_in("bfloat16"), whole_words=True
    )
    length, texts = 18, [samples.random_ids(size, size) for size in (5, 1, 4)]
    params, everywhere = small_params(problem), np.tile(np.arange(length), (length, 1))
    batch = samples.with_words(samples.packed(problem.template, [texts] * length, length))
    states = jax.jit(lambda batch: problem.states_at(params, batch, ~batch["real"], everywhere))
    assert "cudnn$fmha" in states.lower(batch).as_text()
    samples.assert_hides_whole_words(states, batch)

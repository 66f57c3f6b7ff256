import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from clozejax.layers.cross_entropy import OutputLayer, cross_entropy

rng = np.random.default_rng(0)
STATES = rng.normal(size=(3, 10, 8)).astype(np.float32)
OUTPUT = OutputLayer(rng.normal(size=(50, 8)).astype(np.float32), rng.random(50, np.float32))
LABELS, COUNTED = rng.integers(50, size=(3, 10)), rng.random((3, 10)) < 0.7


def chunked(chunks, loss_mask=COUNTED, shards=1):
    return lambda states, output: (
        3 * cross_entropy(states, output, LABELS, loss_mask, chunks, shards)
    )


@pytest.mark.parametrize(("chunks", "shards"), [(1, 1), (3, 1), (99, 1), (3, 3)])
def test_the_loss_and_its_gradients_equal_the_dense_ones(chunks, shards):
    def dense(states, output):
        logits = states @ output.table_VD.T + output.bias_V
        return 3 * (optax.softmax_cross_entropy_with_integer_labels(logits, LABELS) * COUNTED).sum()

    found, expected = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(STATES, OUTPUT)
        for f in (chunked(chunks, shards=shards), dense)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5), found, expected)
    assert jax.jit(chunked(chunks))(STATES, OUTPUT) == pytest.approx(float(expected[0]), rel=1e-6)


def test_only_one_chunk_of_logits_ever_exists():
    program = jax.jit(jax.grad(chunked(5))).lower(STATES, OUTPUT).as_text()
    assert set(re.findall(r"tensor<([\dx]+)x50xf32>", program)) <= {
        "6",
        "1",
        "8",
        "1x6",
        "1x8",
        "1x1",
    }


def test_no_target_gives_zero_loss_and_zero_gradients():
    loss, gradient = jax.jit(jax.value_and_grad(chunked(2, COUNTED & False)))(STATES, OUTPUT)
    assert loss == 0
    assert not jnp.any(gradient)


def test_a_frozen_table_leaves_the_other_gradients_as_they_are():
    def loss(states, bias):
        return chunked(3)(states, OUTPUT._replace(bias_V=bias))

    states, bias = jax.jit(jax.grad(loss, (0, 1)))(STATES, OUTPUT.bias_V)
    expected = jax.jit(jax.grad(chunked(3), (0, 1)))(STATES, OUTPUT)
    np.testing.assert_allclose(states, expected[0], 1e-6, 1e-6)
    np.testing.assert_allclose(bias, expected[1].bias_V, 1e-6, 1e-6)

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers.adaptive_softmax import AdaptiveSoftmax, Tail
from clozejax.layers.cross_entropy import OutputLayer

rng = np.random.default_rng(0)


def drawn(*shape):
    return rng.normal(size=shape).astype(np.float32)


STATES, COUNTED = drawn(3, 10, 8), rng.random((3, 10)) < 0.8
OUTPUT = AdaptiveSoftmax(
    OutputLayer(drawn(6 + 2, 8)),
    (Tail(drawn(8, 4), OutputLayer(drawn(10, 4))), Tail(drawn(8, 2), OutputLayer(drawn(24, 2)))),
)
RANGES = {"anywhere": (0, 40), "head": (0, 6), "first tail": (6, 16), "last tail": (16, 40)}


def dense(states, output):
    head = jax.nn.softmax(states @ output.head.table_VD.T)
    tails = [jax.nn.softmax(states @ t.projection_DE @ t.output.table_VD.T) for t in output.tails]
    return jnp.concatenate([head[..., :6], head[..., 6:7] * tails[0], head[..., 7:] * tails[1]], -1)


def test_the_probabilities_sum_to_one_and_equal_the_dense_ones():
    found = np.exp(jax.jit(AdaptiveSoftmax.log_distribution)(OUTPUT, STATES))
    np.testing.assert_allclose(found.sum(-1), 1, atol=1e-6)
    np.testing.assert_allclose(found, dense(STATES, OUTPUT), atol=1e-6)


@jax.jit
def both_ways(labels):
    def slow(states, output):
        picked = jnp.take_along_axis(dense(states, output), labels[..., None], -1)[..., 0]
        return -(jnp.log(picked) * COUNTED).sum(), jnp.log(picked) * COUNTED

    def ours(states, output):
        arguments = (states, labels, COUNTED, 4)
        return output.loss(*arguments), jax.lax.stop_gradient(output).log_probabilities(
            jax.lax.stop_gradient(states), *arguments[1:]
        )

    return [jax.value_and_grad(f, (0, 1), has_aux=True)(STATES, OUTPUT) for f in (ours, slow)]


@pytest.mark.parametrize("where", RANGES)
def test_the_loss_and_its_gradients_equal_the_dense_ones_wherever_the_targets_are(where):
    found, expected = both_ways(rng.integers(*RANGES[where], size=(3, 10)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), found, expected)

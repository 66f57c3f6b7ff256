import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from clozejax.layers import softmax
from clozejax.layers.basic import relu2
from clozejax.layers.dropout import dropout, dropout_seeds
from clozejax.layers.norm import LayerNorm
from tests import samples

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("form", [softmax._in_one_pass, softmax._in_two_passes])
@pytest.mark.parametrize("floor", [-1e30, 0.0])
def test_the_peak_and_the_sum_give_the_log_of_the_sum_of_exponentials(form, floor):
    x = (RANDOM.normal(size=(5, 300)) * [[1], [100], [1], [1], [1]]).astype(np.float32)
    x[2], x[3, 1:], x[4] = x[2] - 50, -np.inf, -np.inf
    peak, total = (y[:, 0] for y in jax.jit(form)(x, np.float32(floor)))
    np.testing.assert_array_equal(peak, np.maximum(x.max(-1), np.float32(floor)))
    np.testing.assert_allclose(peak[:4] + np.log(total[:4]), logsumexp(x[:4], -1), rtol=1e-5)
    assert total[4] == 0


@pytest.mark.parametrize(("rate", "zero_slot"), [(0.0, False), (0.3, False), (0.3, True)])
def test_attentions_own_backward_pass_equals_automatic_differentiation(rate, zero_slot):
    scores, value = RANDOM.normal(size=(2, 3, 4, 6)), RANDOM.normal(size=(2, 3, 6, 5))
    mask, cotangent = RANDOM.random((2, 1, 4, 6)) < 0.6, RANDOM.normal(size=(2, 3, 4, 5))
    mask[..., 0], seeds = True, dropout_seeds(samples.row_keys(2))

    def obvious(scores, value):
        slot = jnp.full((2, 3, 4, 1), 0.0 if zero_slot else -jnp.inf)
        weights = jax.nn.softmax(jnp.concatenate([jnp.where(mask, scores, -jnp.inf), slot], -1))
        return dropout(weights[..., :-1], rate, seeds) @ value

    def ours(scores, value):
        return softmax.weighted_values(scores, value, mask, seeds, rate, zero_slot)

    def with_gradients(function):
        mixed, backward = jax.vjp(function, jnp.asarray(scores), jnp.asarray(value))
        return mixed, backward(jnp.asarray(cotangent))

    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, with_gradients(ours), with_gradients(obvious))


def test_squared_relus_slope_is_twice_its_positive_input():
    x = np.array([-2, 0, 1e-3, 3], np.float32)
    slope = jax.grad(lambda x: relu2(x).sum())(x)
    np.testing.assert_allclose(slope, [0, 0, 2e-3, 6], rtol=1e-6)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_a_norm_of_16_bits_equals_that_of_the_same_numbers_in_float32(dtype):
    x = (RANDOM.normal(size=(3, 4, 64)) + np.array([0, 5, -20])[:, None, None]).astype(dtype)
    params = {name: RANDOM.normal(size=64).astype(np.float32) for name in ("scale", "bias")}
    cotangent = RANDOM.normal(size=x.shape).astype(np.float32)

    def with_gradients(x):
        norm = LayerNorm(1e-5, True, jnp.float32)
        y, backward = jax.vjp(lambda p, x: norm.apply({"params": p}, x), params, x)
        return jax.tree.map(np.float32, (y, backward(cotangent)))

    close = functools.partial(np.testing.assert_allclose, atol=2e-3, rtol=2**-7)
    jax.tree.map(close, with_gradients(x), with_gradients(x.astype(np.float32)))

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers.architecture import Execution
from clozejax.layers.attention import attend
from clozejax.layers.dropout import branch, dropout, dropout_seeds
from clozejax.layers.norm import LayerNorm
from tests import samples


@pytest.mark.parametrize("zero_slot", [False, True])
def test_attention_and_its_gradients_equal_the_textbook_form(zero_slot):
    inputs = tuple(np.random.default_rng(0).normal(size=(3, 2, 5, 2, 4)).astype(np.float32))
    mask = np.tril(np.ones((2, 5, 5), bool))

    def textbook(query, key, value):
        pad = [(0, 0), (0, int(zero_slot)), (0, 0), (0, 0)]
        padded_mask = np.pad(mask, [(0, 0), (0, 0), (0, int(zero_slot))], constant_values=True)
        key, value = jnp.pad(key, pad), jnp.pad(value, pad)
        return jax.nn.dot_product_attention(query, key, value, mask=padded_mask[:, None])

    def ours(*inputs):
        return attend(*inputs, mask, scale=0.5, zero_slot=zero_slot)

    found, expected = (
        jax.jit(jax.value_and_grad(lambda x, f=f: jnp.sin(f(*x)).sum()))(inputs)
        for f in (ours, textbook)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_a_query_that_may_see_nothing_gets_zero():
    x = jnp.ones((1, 3, 1, 4))
    assert not attend(x, x, x, jnp.zeros((1, 3, 3), bool), scale=1.0).any()


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    seeds = dropout_seeds(samples.row_keys(2))
    x = jnp.ones((2, 200, 500))
    first, second = (np.asarray(dropout(x, 0.2, branch(seeds, site))) for site in (0, 1))
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.004)
    for a, b in [(first, second), (first[0], first[1]), (first[..., 1:], first[..., :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.012
    np.testing.assert_array_equal(dropout(x[1:], 0.2, branch(seeds[1:], 0)), first[1:])


@pytest.mark.parametrize("encoder", ["bert", "xlnet"])
def test_an_example_has_the_same_features_alone_or_packed(encoder):
    problem = samples.objective(samples.architecture(encoder, pooler=True))
    texts = [samples.random_ids(4, 1), samples.random_ids(6, 2)]
    apply, variables = jax.jit(problem.encoder.apply), {"params": samples.random_params(problem)}
    row = problem.template.pack([problem.template.lay_out([text]) for text in texts], 16, slots=2)
    together = apply(variables, jax.tree.map(lambda x: x[None], row))
    alone = apply(variables, samples.packed(problem.template, [texts[1:]], 8))
    np.testing.assert_allclose(together.tokens[0, 6:14], alone.tokens[0], atol=1e-5)
    np.testing.assert_allclose(together.pooled[0, 1], alone.pooled[0, 0], atol=1e-5)


@pytest.mark.parametrize("bias", [False, True])
def test_the_norm_and_its_derivatives_equal_flaxs(bias):
    random = np.random.default_rng(0)
    x, weights = random.normal(3, 2, (2, 2, 5, 8)).astype(np.float32)
    params = {name: random.normal(size=8).astype(np.float32) for name in ("scale", "bias")}

    def derivatives(norm):
        def loss(params, x):
            return (jnp.sin(norm.apply({"params": params}, x)) * weights).sum()

        gradient = jax.value_and_grad(loss, (0, 1))
        return jax.jit(lambda: jax.jvp(gradient, (params, x), (params, weights)))()

    found = derivatives(LayerNorm(0.1, bias, jnp.float32))
    expected = derivatives(nn.LayerNorm(0.1, use_bias=bias, use_fast_variance=False))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_unrolling_leaves_the_initialisers_in_a_loop():
    """Unrolled, they take a GPU's compiler a minute."""
    shape = samples.architecture("bert", layers=3)
    scanned, unrolled = (
        jax.jit(samples.objective(shape, execution=Execution(unroll=unroll)).init)
        .lower(jax.random.key(0))
        .as_text()
        for unroll in (False, True)
    )
    assert scanned == unrolled

"""DeBERTa's scores by distance, whose forms for a TPU are run here on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers import attention
from clozejax.layers.positions import by_distance

BUCKETS = np.array([0, 0, 1, 2, 3, 4, 4])
CONSECUTIVE, IN_STREAMS = np.arange(6)[None], np.array([[0, 1, 2, 0, 1, 2], [0, 5, 1, 1, 3, 9]])
rng = np.random.default_rng(0)
CONTENT, TABLE, WEIGHTS = (
    rng.normal(size=shape).astype(np.float32) for shape in [(2, 6, 3, 4), (5, 3, 4), (2, 3, 6, 6)]
)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("form", "positions"),
    [(attention._shifted_scores, CONSECUTIVE), (attention._one_hot_scores, IN_STREAMS)],
)
def test_the_forms_without_a_gather_give_the_scores_and_their_gradients(
    form, positions, transposed
):
    indices = np.asarray(by_distance(BUCKETS, positions))
    indices = indices.mT if transposed else indices

    def plain(content, table, indices):
        return jnp.einsum("bqhe,bqkhe->bhqk", content, table[np.broadcast_to(indices, (2, 6, 6))])

    def results(function):
        scores, backward = jax.vjp(lambda *x: function(*x, indices), CONTENT, TABLE)
        return scores, *backward(WEIGHTS)

    for ours, expected in zip(*jax.jit(lambda: (results(form), results(plain)))(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("positions", [CONSECUTIVE, IN_STREAMS])
@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_only_a_tpus_program_has_no_gather_and_no_scatter(platform, positions):
    indices, terms = by_distance(BUCKETS, positions), ("c2p", "p2c")

    def total(content, table):
        distances = attention.DisentangledPositions(table, indices, terms, False, len(indices) == 1)
        return (
            attention._disentangled_scores(content, content, distances, lambda x, _: x) ** 2
        ).sum()

    traced = jax.jit(jax.grad(total, (0, 1))).trace(CONTENT, TABLE)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    for operation in ("stablehlo.gather", "stablehlo.scatter"):
        assert (operation in program) == (platform != "tpu")

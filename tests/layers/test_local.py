"""Long rows, which a stack with local blocks takes in bands and chunks."""

import jax
import numpy as np
import pytest

from clozejax.layers import local
from clozejax.layers.architecture import Execution
from clozejax.layers.fused import Kernel
from tests import samples

LENGTH = 301
KERNEL = Kernel("gpu", interpret=True)
ROWS = [[samples.random_ids(size, size) for size in sizes] for sizes in ([200, 1, 90], [150])]


def loss_and_gradients(shape, execution=None, train=False):
    problem = samples.objective(shape, execution=execution)
    batch = samples.packed(problem.template, ROWS, LENGTH)

    def loss(params):
        terms, _ = problem.loss(params, (), batch, samples.row_keys(2), problem.hparams, train)
        return terms["words"].total / terms["words"].count

    return jax.jit(jax.value_and_grad(loss))(samples.random_params(problem))


@pytest.mark.parametrize(
    "execution",
    [
        None,
        pytest.param(Execution(kernel=KERNEL), marks=pytest.mark.ci),
        pytest.param(Execution(remat=True, kernel=KERNEL), marks=pytest.mark.ci),
    ],
    ids=["plain", "fused", "fused with remat"],
)
def test_bands_and_chunks_equal_a_mask_over_the_whole_row(execution, monkeypatch):
    shape = samples.architecture("modernbert", window=7)
    found = loss_and_gradients(shape, execution)
    monkeypatch.setattr(local, "QUERY_CHUNK_SIZE", LENGTH)
    expected = loss_and_gradients(shape)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_each_chunk_of_a_row_has_its_own_dropout():
    def mix(query, key, value, mask, seeds_B):
        return query + seeds_B[:, None, None, None]

    zeros, seeds = np.zeros((2, 600, 1, 1), np.uint32), jax.numpy.array([1, 2], np.uint32)
    in_bands = local.banded(mix, np.ones((2, 600), int), 100, 100, seeds, zeros, zeros, zeros)
    in_chunks = local.chunked(mix, lambda queries: None, seeds, zeros, zeros, zeros)
    assert (len(np.unique(in_bands)), len(np.unique(in_chunks))) == (12, 6)


@pytest.mark.ci
def test_a_training_steps_memory_grows_linearly_up_to_8192_tokens():
    shape = samples.architecture("modernbert", window=64, attention_dropout=0.1)
    problem = samples.objective(shape)

    def loss(params, batch):
        return problem.loss(params, (), batch, samples.row_keys(1), problem.hparams)[0][
            "words"
        ].total

    def scratch(length):
        inputs = samples.random_params(problem), samples.packed(problem.template, ROWS[:1], length)
        return jax.jit(jax.grad(loss)).lower(*inputs).compile().memory_analysis().temp_size_in_bytes

    assert scratch(8192) < 4.4 * scratch(2048)

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.devices.replicas import replica_mesh
from clozejax.families import FAMILIES
from clozejax.model.runner import Request, Runner
from clozejax.text.template import SpecialIds, Template

TEMPLATE = Template(FAMILIES["bert"].template, SpecialIds(0, 1, 2, 3, None, (0, 1, 2, 3)))


def run(lengths, max_length=512, batch_size=4, weights=0, fused=False):
    """The tokens that come back for each example, and the batches that they went in."""
    batches = []

    def tokens(_, batch):
        batches.append(batch["tokens"])
        return batch["tokens"]

    requests = [Request(at, TEMPLATE.lay_out([[at + 4] * (n - 2)])) for at, n in enumerate(lengths)]
    params = {"table": np.broadcast_to(0.0, weights)}
    runner = Runner(
        TEMPLATE, max_length, batch_size, params, replica_mesh(jax.devices()[:1]), fused
    )
    found = runner.run_packed(tokens, requests, by_position=True)
    return sorted((request.key, own.tolist()) for request, own in found), batches


@given(st.lists(st.integers(2, 300), max_size=40), st.integers(8, 300), st.integers(1, 5))
def test_each_example_comes_back_once_and_whole(lengths, max_length, batch_size):
    lengths = [min(length, max_length) for length in lengths]
    found, batches = run(lengths, max_length, batch_size)
    assert found == [(at, [1, *[at + 4] * (n - 2), 2]) for at, n in enumerate(lengths)]
    assert all(len(batch) <= batch_size and batch.shape[1] <= max_length for batch in batches)


def test_a_batch_of_long_rows_holds_no_more_tokens_than_one_of_512():
    batches = run([2048] * 5 + [8192] * 2, max_length=8192, batch_size=8)[1]
    assert sorted(batch.shape for batch in batches) == [(1, 8192)] * 2 + [(2, 2048)] * 3


@pytest.mark.parametrize(("length", "row"), [(20, 64), (40, 128), (60, 64)])
def test_rows_are_short_unless_long_ones_are_much_fuller(length, row):
    batches = np.stack(run([length] * 600)[1])
    assert batches.shape[2] == row
    assert (batches > 0).mean() > 0.9


@pytest.mark.parametrize(("weights", "sizes"), [(10**6, [32, 32]), (10**8, [32, 8, 8])])
def test_only_a_large_model_gets_small_batches_for_its_last_rows(weights, sizes):
    found, batches = run([60] * 42, batch_size=32, weights=weights)
    assert [len(batch) for batch in batches] == sizes
    assert found == run([60] * 42)[0]


def test_rows_fill_the_blocks_of_a_fused_kernel():
    assert {batch.shape[1] for batch in run([20] * 600, fused=True)[1]} == {128}

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.corpus.packing import bucket_lengths


@given(st.lists(st.integers(1, 100), min_size=1), st.integers(1, 4), st.sampled_from([None, 3]))
def test_an_epoch_has_every_example_once_however_the_hosts_share_it(lengths, half, seed):
    own = bucket_lengths(lengths, 100, 3)
    assert len(set(own)) <= 3

    def row(index, width):
        assert width >= lengths[index]
        return {"id": np.full(width, index + 1)}

    batches, seen = BucketedBatches(own, row, 2 * half, seed), []
    for step in range(batches.steps_per_epoch, 2 * batches.steps_per_epoch):
        shares = [batches.at(step, range(at, at + half))["id"] for at in (0, half)]
        np.testing.assert_array_equal(np.vstack(shares), batches.at(step, range(2 * half))["id"])
        seen += np.vstack(shares)[:, 0].tolist()
    assert sorted(filter(None, seen)) == list(range(1, len(lengths) + 1))

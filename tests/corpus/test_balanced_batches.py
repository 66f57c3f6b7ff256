import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.balanced_batches import BalancedBatches, assign, packings
from clozejax.corpus.packing import padded_work


def batches_of(lengths, batch_size, seed=0, class_id=()):
    def row(index, length):
        return {"tokens": np.where(np.arange(length) < lengths[index], index + 1, 0)}

    options = packings(lengths, batch_size, class_id)
    packing = min(options, key=lambda x: x.sequences * padded_work(options[x]).mean())
    return BalancedBatches(lengths, row, batch_size, seed, packing, class_id)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(1, 12), st.integers(0, 9))
def test_each_epoch_has_every_example_once_and_whole(lengths, batch_size, seed):
    batches = batches_of(lengths, batch_size, seed)
    steps, seen = batches.steps_per_epoch, []
    for step in range(20 * steps, 21 * steps):
        tokens = batches.at(step, range(batches.packing.sequences))["tokens"]
        assert (tokens > 0).sum((1, 2)).max() <= tokens.shape[-1]
        assert len(batches.members(step)) in (len(lengths) // steps, -(-len(lengths) // steps))
        seen += tokens[tokens > 0].tolist()
    assert np.bincount(seen)[1:].tolist() == lengths


def test_hosts_build_parts_of_one_batch_and_spare_sequences_are_empty():
    batches = batches_of(np.random.default_rng(0).integers(3, 30, 100).tolist(), 16)
    count = batches.packing.sequences
    whole = batches.at(3, range(count))["tokens"]
    parts = np.vstack([batches.at(3, [row])["tokens"] for row in range(count + 2)])
    np.testing.assert_array_equal(parts[:count], whole)
    assert not parts[count:].any()


def test_short_texts_with_a_long_tail_leave_little_padding_in_few_shapes():
    lengths = np.random.default_rng(0).lognormal(2.7, 0.45, 4000).astype(int) + 2
    batches = batches_of(lengths.tolist(), 32, seed=5)
    count = batches.packing.sequences
    shapes = [batches.at(step, range(1))["tokens"].shape[-1] for step in range(250)]
    assert set(shapes) <= set(batches.packing.lengths) and len(set(shapes)) <= 2
    assert 2 * lengths.sum() / (count * sum(shapes)) > 0.9


def test_examples_meet_other_examples_in_each_epoch_even_if_no_two_are_equally_long():
    batches = batches_of(list(range(100, 164)), 8)
    members = [batches.members(step) for step in range(6 * batches.steps_per_epoch)]
    assert len({other for batch in members if 30 in batch for other in batch}) > 20


def test_examples_of_a_class_come_in_pairs():
    random = np.random.default_rng(0)
    class_id = random.integers(0, 30, 201)
    batches = batches_of(random.integers(3, 30, 201).tolist(), 10, class_id=class_id.tolist())
    members = [batches.members(step) for step in range(batches.steps_per_epoch)]
    assert sorted(np.concatenate(members)) == list(range(201)) and max(map(len, members)) == 10
    unpaired = sum((np.bincount(class_id[batch]) % 2).sum() for batch in members)
    assert unpaired == (np.bincount(class_id) % 2).sum()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=7))
def test_the_fullest_sequence_is_within_a_third_of_the_best_possible(lengths):
    choices = itertools.product(range(3), repeat=len(lengths))
    best = min(np.bincount(choice, lengths).max() for choice in choices)
    assert np.bincount(assign(np.array(lengths), 3, 7), lengths).max() <= best * 4 / 3


def test_a_fold_of_few_examples_has_no_larger_batches_than_the_whole():
    batches = batches_of(np.random.default_rng(0).integers(3, 30, 40).tolist(), 32)
    fold = batches.subset(range(30))
    assert {fold.at(x, [0])["tokens"].shape[-1] for x in range(8)} <= set(batches.packing.lengths)

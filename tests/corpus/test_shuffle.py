"""The order of a corpus's sequences: each once in an epoch, and a few shards at a time."""

import collections

import grain
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.shuffle import ShardShuffle

COUNTS = st.dictionaries(st.integers(0, 99), st.integers(1, 6), min_size=1, max_size=30)
SEEDS = st.integers(0, 2**32 - 1)


def epoch_of(shuffle, epoch):
    return [shuffle.locate(epoch * len(shuffle) + draw) for draw in range(len(shuffle))]


@given(COUNTS, st.integers(0, 8), SEEDS, st.integers(0, 50))
def test_an_epoch_has_each_sequence_once_and_each_shard_in_one_group(counts, size, seed, epoch):
    places = epoch_of(ShardShuffle(counts, size, seed), epoch)
    everything = [(shard, index) for shard, count in counts.items() for index in range(count)]
    assert sorted(place[1:] for place in places) == sorted(everything)
    groups = [place.group for place in places]
    assert groups == sorted(groups)
    visits = {(place.group, place.shard) for place in places}
    assert len(visits) == len(counts)
    assert max(collections.Counter(group for group, _ in visits).values()) <= (size or len(counts))


@given(COUNTS, st.sampled_from([0, 30]), SEEDS)
def test_a_whole_shuffle_has_the_order_that_released_runs_began_with(counts, size, seed):
    everything = [(shard, index) for shard, count in counts.items() for index in range(count)]
    released = grain.MapDataset.source(everything).shuffle(seed).repeat()
    shuffle = ShardShuffle(counts, size, seed)
    draws = range(0, 3 * len(everything), 2)
    assert [shuffle.locate(draw)[1:] for draw in draws] == [released[draw] for draw in draws]


def test_the_order_in_groups_stays_what_stored_runs_began_with():
    shuffle = ShardShuffle(dict.fromkeys(range(1000), 50), 32, 7)
    assert [shuffle.locate(draw) for draw in (0, 1, 31_234, 50_000)] == [
        (0, 789, 16),
        (0, 262, 26),
        (19, 768, 48),
        (32, 388, 42),
    ]


def test_every_group_has_its_share_of_each_kind_in_a_sorted_corpus():
    shuffle = ShardShuffle(dict.fromkeys(range(1000), 10), 32, 0)
    for group in range(2 * shuffle.groups):
        shards = np.array(shuffle.shards_of(group))
        for first_of_second_kind in (100, 430, 900):
            share = (shards < first_of_second_kind).mean()
            assert abs(share - first_of_second_kind / 1000) < 1.5 / 32


def test_epochs_and_seeds_have_other_groups():
    first, other = (ShardShuffle(dict.fromkeys(range(100), 3), 10, seed) for seed in (0, 1))
    orders = [first.shards_of(0), first.shards_of(first.groups), other.shards_of(0)]
    assert len(set(map(tuple, orders))) == 3

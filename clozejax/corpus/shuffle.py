"""Shuffles a corpus so that a run reads only a few of its shards at a time.

The shards, in the corpus's order, are cut into strata of equal length. An epoch is a series of
groups, each of which has one shard from every stratum, and a group's sequences are shuffled
together. So every group is a fair sample of the corpus, even if its files are sorted by kind. A
corpus with few shards is one group, and is shuffled whole.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import grain

from clozejax.disk.cache import fingerprint


class Place(NamedTuple):
    """Where a draw's sequence is. Groups are numbered on through the epochs."""

    group: int
    shard: int
    sequence: int


class _Group(NamedTuple):
    first_draw: int
    shards: list[int]
    bounds: list[int]
    """Where each shard's sequences begin among the group's, and where the last one's end."""
    order: Any
    """A permutation of the group's sequences, which is computed an element at a time."""


class ShardShuffle:
    """Maps a draw to a sequence, given how many each shard has. An epoch draws each once.

    A group has at most `group_size` shards. With 0, it has them all.
    """

    def __init__(self, counts: Mapping[int, int], group_size: int, seed: int) -> None:
        self._counts, self._seed, self._total = counts, seed, sum(counts.values())
        self.groups = math.ceil(len(counts) / (group_size or len(counts)))
        """The number of groups in an epoch."""
        self.group_size = math.ceil(len(counts) / self.groups)
        self.key = [self.groups] if self.groups > 1 else []
        """What decides the order, besides the counts and the seed."""
        self._epoch = functools.lru_cache(3)(self._plan_epoch)
        self._group = functools.lru_cache(8)(self._plan_group)

    def __len__(self) -> int:
        return self._total

    def _plan_epoch(self, epoch: int) -> tuple[list[list[int]], list[int]]:
        """Returns the shards of each of an epoch's groups, and the draws that bound the groups."""
        shards, groups = list(self._counts), [list[int]() for _ in range(self.groups)]
        for first in range(0, len(shards), self.groups):
            # Sorting by a hash gives the same order with any release of any library.
            order = sorted(
                range(self.groups), key=lambda x: fingerprint(self._seed, epoch, first, x)
            )
            for group, shard in zip(order, shards[first : first + self.groups], strict=False):
                groups[group].append(shard)
        sizes = (sum(self._counts[shard] for shard in group) for group in groups)
        return groups, [*itertools.accumulate(sizes, initial=epoch * self._total)]

    def _plan_group(self, number: int) -> _Group:
        epoch, index = divmod(number, self.groups)
        groups, first_draws = self._epoch(epoch)
        bounds = [0, *itertools.accumulate(self._counts[shard] for shard in groups[index])]
        # Stored runs depend on this: Grain gives each epoch of a whole shuffle the next seed.
        seed = self._seed + epoch if self.groups == 1 else int(fingerprint(self._seed, number), 16)
        order = grain.MapDataset.range(bounds[-1]).shuffle(seed % 2**32)
        return _Group(first_draws[index], groups[index], bounds, order)

    def shards_of(self, group: int) -> list[int]:
        return self._group(group).shards

    def group_of(self, draw: int) -> int:
        epoch = draw // self._total
        return epoch * self.groups + bisect.bisect_right(self._epoch(epoch)[1], draw) - 1

    def locate(self, draw: int) -> Place:
        first_draw, shards, bounds, order = self._group(group := self.group_of(draw))
        index = order[draw - first_draw]
        which = bisect.bisect_right(bounds, index) - 1
        return Place(group, shards[which], index - bounds[which])

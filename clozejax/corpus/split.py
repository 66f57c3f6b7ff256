"""The training and validation splits of a token store."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np

from clozejax.corpus.token_store import Stretch, TokenStore
from clozejax.disk.cache import fingerprint
from clozejax.text.template import WORD_START

_MAX_HELD_OUT = 500_000
_SHORTEST_SAMPLE, _MAX_SAMPLES = 10_000, 1000
_SAMPLED_SHARDS = 32


@dataclasses.dataclass(frozen=True)
class Split:
    """A part of a token store, read as one long text."""

    store: TokenStore
    stretches: tuple[Stretch, ...]

    @classmethod
    def whole(cls, store: TokenStore) -> "Split":
        return cls(store, tuple(Stretch(index, 0, size) for index, size in enumerate(store.sizes)))

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([0, *(stretch.end - stretch.start for stretch in self.stretches)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    @functools.cached_property
    def by_shard(self) -> dict[int, tuple[Stretch, ...]]:
        """The stretches of each shard that has any."""
        groups = itertools.groupby(self.stretches, lambda stretch: stretch.shard)
        return {shard: tuple(stretches) for shard, stretches in groups}

    @functools.cached_property
    def offsets(self) -> dict[int, int]:
        """Where each shard's first token is in the long text."""
        offsets: dict[int, int] = {}
        for stretch, offset in zip(self.stretches, self._bounds.tolist(), strict=False):
            offsets.setdefault(stretch.shard, offset)
        return offsets

    def of_shards(self, shards: Iterable[int]) -> "Split":
        """Keeps only what lies in these shards."""
        return Split(self.store, tuple(x for shard in shards for x in self.by_shard[shard]))

    def few_shards(self, least_tokens: float) -> "Split":
        """Keeps some evenly spaced shards, so that a sample of a large store fetches only those."""
        shards, count = list(self.by_shard), _SAMPLED_SHARDS
        while count < len(shards):
            middles = ((2 * index + 1) * len(shards) // (2 * count) for index in range(count))
            if len(kept := self.of_shards(shards[middle] for middle in middles)) >= least_tokens:
                return kept
            count = math.ceil(1.1 * count)
        return self

    def copied(self) -> "Split":
        """Returns the same text in a store of its own, so that reading it opens one shard."""
        return Split.whole(self.store.excerpt(self.stretches))

    def capped(self, max_tokens: int) -> "Split":
        """Keeps `max_tokens` tokens, in evenly spread runs, so that every file has its share."""
        if not 0 < max_tokens < len(self):
            return self
        runs, kept = min(max(max_tokens // _SHORTEST_SAMPLE, 1), _MAX_SAMPLES), []
        for run in range(runs):
            size = (run + 1) * max_tokens // runs - run * max_tokens // runs
            first = run * (len(self) - max_tokens) // runs + run * max_tokens // runs
            low, high = np.searchsorted(self._bounds, [first, first + size - 1], side="right")
            for index in range(low - 1, high):
                shard, start, end = self.stretches[index]
                at = start + first - int(self._bounds[index])
                kept.append(Stretch(shard, max(at, start), min(at + size, end)))
        return Split(self.store, tuple(kept))

    def read(self, offset: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Reads tokens and their flags, wrapping around at the split's end."""
        tokens, flags = np.empty(count, np.int32), np.empty(count, np.uint8)
        done = 0
        while done < count:
            at = (offset + done) % len(self)
            index = int(np.searchsorted(self._bounds, at, side="right")) - 1
            stretch = self.stretches[index]
            shard, start = self.store.shard(stretch.shard), stretch.start + at - self._bounds[index]
            size = min(count - done, stretch.end - start)
            tokens[done : done + size] = shard.tokens[start : start + size]
            flags[done : done + size] = shard.flags[start : start + size]
            done += size
        return tokens, flags


def _sample(shards: Split, unit: str, target_tokens: float) -> list[Stretch]:
    """Picks random documents or examples up to `target_tokens`, or none if all are too long."""
    random = np.random.default_rng(0)
    total, taken = len(shards), 0
    chosen, seen = [], 0
    for index, _, size in shards.stretches:
        seen += size
        bounds = np.append(shards.store.read(index, unit), size)
        short = np.flatnonzero(np.diff(bounds) <= min(4 * target_tokens, total / 2, _MAX_HELD_OUT))
        for pick in random.permutation(short):
            if taken >= target_tokens * seen / total:
                break
            chosen.append(Stretch(index, int(bounds[pick]), int(bounds[pick + 1])))
            taken += chosen[-1].end - chosen[-1].start
    return sorted(chosen) if taken >= target_tokens / 2 else []


def _tail(store: TokenStore, target_tokens: float) -> list[Stretch]:
    """Picks the end of the corpus, from the start of a word."""
    last, size = len(store.sizes) - 1, store.sizes[-1]
    flags = store.read(last, "flags")[: max(size - int(target_tokens), 0)]
    starts = np.flatnonzero(flags[1:] & WORD_START) + 1
    return [Stretch(last, int(starts[-1]), size)] if len(starts) else []


def hold_out(store: TokenStore, share: float, legacy: bool = False) -> tuple[Split, Split] | None:
    """Splits a store into training and validation text, in the same way for every seed.

    Whole documents are held out. If they are too long for that, as in a corpus of one file, whole
    examples are, and failing that the end of the text. A store that is too short gives None. A
    `legacy` run samples every shard, however many there are.
    """
    target_tokens = min(share * sum(store.sizes), _MAX_HELD_OUT)
    shards = Split.whole(store) if legacy else Split.whole(store).few_shards(4 * target_tokens)

    def choose() -> list[Stretch]:
        return (
            _sample(shards, "documents", target_tokens)
            or _sample(shards, "examples", target_tokens)
            or _tail(store, target_tokens)
        )

    # Choosing looks into the shards, which a later start should not have to do.
    name = fingerprint(store.names, shards.stretches, target_tokens)
    chosen = store.cache.value(f"held-out/{name}", choose)
    held = Split(store, tuple(itertools.starmap(Stretch, chosen)))
    if not held.stretches:
        return None
    kept = []
    for index, size in enumerate(store.sizes):
        holes = [edge for hole in held.by_shard.get(index, ()) for edge in hole[1:]]
        edges = [0, *holes, size]
        pairs = zip(edges[::2], edges[1::2], strict=True)
        kept += [Stretch(index, start, end) for start, end in pairs if start < end]
    return Split(store, tuple(kept)), held

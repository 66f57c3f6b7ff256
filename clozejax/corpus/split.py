"""The training and validation splits of a token store."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from clozejax.corpus.token_store import TokenStore
from clozejax.errors import InputError
from clozejax.text.template import WORD_START

_MAX_HELD_OUT = 500_000
_SHORTEST_SAMPLE, _MAX_SAMPLES = 10_000, 1000


class Stretch(NamedTuple):
    """Consecutive tokens of one shard."""

    shard: int
    start: int
    end: int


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


def _sample(store: TokenStore, unit: str, target_tokens: float) -> list[Stretch]:
    """Picks random documents or examples up to `target_tokens`, or none if all are too long."""
    random = np.random.default_rng(0)
    total, taken = sum(store.sizes), 0
    chosen, seen = [], 0
    for index, size in enumerate(store.sizes):
        seen += size
        bounds = np.append(getattr(store.shard(index), unit), size)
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
    flags = store.shard(last).flags[: max(size - int(target_tokens), 0)]
    starts = np.flatnonzero(flags[1:] & WORD_START) + 1
    return [Stretch(last, int(starts[-1]), size)] if len(starts) else []


def hold_out(store: TokenStore, share: float) -> tuple[Split, Split]:
    """Splits a store into training and validation text, in the same way for every seed.

    Whole documents are held out. If they are too long for that, as in a corpus of one file, whole
    examples are, and failing that the end of the text.
    """
    target_tokens = min(share * sum(store.sizes), _MAX_HELD_OUT)
    held = (
        _sample(store, "documents", target_tokens)
        or _sample(store, "examples", target_tokens)
        or _tail(store, target_tokens)
    )
    if not held:
        raise InputError("data.train is too short to hold any of it out. Set data.valid.")
    kept = []
    for index, size in enumerate(store.sizes):
        holes = [edge for hole in held if hole.shard == index for edge in hole[1:]]
        edges = [0, *holes, size]
        pairs = zip(edges[::2], edges[1::2], strict=True)
        kept += [Stretch(index, start, end) for start, end in pairs if start < end]
    return Split(store, tuple(kept)), Split(store, tuple(held))

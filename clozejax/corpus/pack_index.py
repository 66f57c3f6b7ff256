"""The index that packs a split's examples into rows, computed once and memory-mapped."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from clozejax.corpus.packing import pack
from clozejax.corpus.split import Split, Stretch
from clozejax.corpus.token_store import Shard
from clozejax.disk.cache import fingerprint
from clozejax.text.template import SENTENCE_START, WORD_START

_PACKING_VERSION = 1
# An example that fits a row is cut to fill a gap only once padding has passed this share.
_WASTE = 0.02

Span = tuple[int, int]


def cut_point(flags: np.ndarray, start: int, most: int) -> int:
    """Where to end a piece of at most `most` tokens: before a sentence, else before a word."""
    window = flags[start + 1 : start + most + 1]
    for flag in (SENTENCE_START, WORD_START):
        (found,) = (window & flag).nonzero()
        if len(found):
            return start + int(found[-1]) + 1
    return start + most


def pack_spans(
    examples: Iterable[Span], flags: np.ndarray, length: int, markers: int, most: int
) -> Iterator[list[Span]]:
    """Rows of at most `most` pieces, each of which takes `markers` more than its tokens."""
    rows = wasted = 0

    def size(span: Span) -> int:
        return span[1] - span[0] + markers

    def parted(span: Span, room: int) -> tuple[Span, Span]:
        cut = cut_point(flags, span[0], room - markers)
        return (span[0], cut), (cut, span[1])

    def pieces() -> Iterator[Span]:
        for span in examples:
            while size(span) > length:
                first, span = parted(span, length)
                yield first
            yield span

    def to_fill(span: Span, free: int) -> tuple[Span, Span] | None:
        wasteful = wasted + free > _WASTE * length * max(rows + 1, 50)
        return parted(span, free) if wasteful and free > markers else None

    for _, row in pack(pieces(), size, {length: most}, to_fill):
        rows, wasted = rows + 1, wasted + length - sum(map(size, row))
        yield row


@dataclasses.dataclass(frozen=True)
class Packing:
    pieces: np.ndarray
    """[pieces, 3]: shard, start and end, row after row."""
    row_starts: np.ndarray

    def __len__(self) -> int:
        return len(self.row_starts) - 1

    def row(self, index: int) -> list[list[int]]:
        return self.pieces[self.row_starts[index] : self.row_starts[index + 1]].tolist()


def _spans(shard: Shard, unit: str, room: int, stretches: Iterable[Stretch]) -> Iterator[Span]:
    for _, start, end in stretches:
        starts = np.arange(start, end, room) if unit == "blocks" else getattr(shard, unit)
        inner = starts[np.searchsorted(starts, start, "right") : np.searchsorted(starts, end)]
        yield from itertools.pairwise([start, *inner.tolist(), end])


def load_packing(split: Split, unit: str, length: int, markers: int, most: int) -> Packing:
    """Packs the split's `examples`, `documents` or `blocks`, a shard at a time."""

    def fill(folder: Path) -> None:
        count = 0
        with (folder / "pieces").open("wb") as pieces, (folder / "rows").open("wb") as rows:
            rows.write(np.int64(0).tobytes())
            for index, stretches in itertools.groupby(split.stretches, lambda part: part.shard):
                shard = split.store.shard(index)
                spans = _spans(shard, unit, length - markers, stretches)
                for row in pack_spans(spans, shard.flags, length, markers, most):
                    count += len(row)
                    pieces.write(np.array([(index, *span) for span in row], np.int32).tobytes())
                    rows.write(np.int64(count).tobytes())

    name = fingerprint(
        _PACKING_VERSION, split.store.names, split.stretches, unit, length, markers, most
    )
    folder = split.store.cache.entry(f"packings/{name}", fill)
    return Packing(
        np.asarray(np.memmap(folder / "pieces", np.int32, "r")).reshape(-1, 3),
        np.asarray(np.memmap(folder / "rows", np.int64, "r")),
    )

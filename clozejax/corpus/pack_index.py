"""The index that packs a split's examples into sequences, computed once and memory-mapped."""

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
# An example that fits a sequence is split to fill a gap only once padding exceeds this share.
_WASTE = 0.02

Span = tuple[int, int]


def cut_point(flags: np.ndarray, start: int, max_tokens: int) -> int:
    """Returns where to end a span of at most `max_tokens`: before a sentence, or else a word."""
    window = flags[start + 1 : start + max_tokens + 1]
    for flag in (SENTENCE_START, WORD_START):
        (boundaries,) = (window & flag).nonzero()
        if len(boundaries):
            return start + int(boundaries[-1]) + 1
    return start + max_tokens


def pack_spans(
    examples: Iterable[Span], flags: np.ndarray, length: int, special_tokens: int, max_spans: int
) -> Iterator[list[Span]]:
    """Packs spans of tokens into sequences of `length`, with at most `max_spans` in each.

    Each span also takes room for its `special_tokens`. One that is too long is split.
    """
    sequences = wasted = 0

    def size(span: Span) -> int:
        return span[1] - span[0] + special_tokens

    def split_span(span: Span, room: int) -> tuple[Span, Span]:
        cut = cut_point(flags, span[0], room - special_tokens)
        return (span[0], cut), (cut, span[1])

    def fitting_spans() -> Iterator[Span]:
        for span in examples:
            while size(span) > length:
                first, span = split_span(span, length)
                yield first
            yield span

    def split_to_fill(span: Span, free: int) -> tuple[Span, Span] | None:
        wasteful = wasted + free > _WASTE * length * max(sequences + 1, 50)
        return split_span(span, free) if wasteful and free > special_tokens else None

    for _, sequence in pack(fitting_spans(), size, {length: max_spans}, split_to_fill):
        sequences, wasted = sequences + 1, wasted + length - sum(map(size, sequence))
        yield sequence


@dataclasses.dataclass(frozen=True)
class Packing:
    """Says which spans of the token store make up each packed sequence."""

    spans: np.ndarray
    """[spans, 3]: the shard, start and end of each span, in the order of the sequences."""
    sequence_starts: np.ndarray
    name: str
    """A fingerprint of the tokens and of how they were packed."""

    def __len__(self) -> int:
        return len(self.sequence_starts) - 1

    def sequence(self, index: int) -> list[list[int]]:
        return self.spans[self.sequence_starts[index] : self.sequence_starts[index + 1]].tolist()


def _spans(shard: Shard, unit: str, room: int, stretches: Iterable[Stretch]) -> Iterator[Span]:
    for _, start, end in stretches:
        starts = np.arange(start, end, room) if unit == "blocks" else getattr(shard, unit)
        inner = starts[np.searchsorted(starts, start, "right") : np.searchsorted(starts, end)]
        yield from itertools.pairwise([start, *inner.tolist(), end])


def load_packing(
    split: Split, unit: str, length: int, special_tokens: int, max_spans: int
) -> Packing:
    """Packs the split's `examples`, `documents` or `blocks`, a shard at a time."""

    def fill(folder: Path) -> None:
        count = 0
        with (folder / "pieces").open("wb") as table, (folder / "rows").open("wb") as starts:
            starts.write(np.int64(0).tobytes())
            for index, stretches in itertools.groupby(split.stretches, lambda part: part.shard):
                shard = split.store.shard(index)
                spans = _spans(shard, unit, length - special_tokens, stretches)
                for sequence in pack_spans(spans, shard.flags, length, special_tokens, max_spans):
                    count += len(sequence)
                    table.write(np.array([(index, *span) for span in sequence], np.int32).tobytes())
                    starts.write(np.int64(count).tobytes())

    name = fingerprint(
        _PACKING_VERSION,
        split.store.names,
        split.stretches,
        unit,
        length,
        special_tokens,
        max_spans,
    )
    folder = split.store.cache.entry(f"packings/{name}", fill)
    return Packing(
        np.asarray(np.memmap(folder / "pieces", np.int32, "r")).reshape(-1, 3),
        np.asarray(np.memmap(folder / "rows", np.int64, "r")),
        name,
    )

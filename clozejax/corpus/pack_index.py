"""The index that packs a split's examples into sequences, computed once and memory-mapped."""

import dataclasses
import functools
import itertools
import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clozejax.corpus.packing import pack
from clozejax.corpus.split import Split
from clozejax.disk.atomic import write_json
from clozejax.disk.cache import fingerprint
from clozejax.disk.large_entry import LargeEntry, summary_of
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
class ShardPacking:
    """Says which spans of one shard make up each of its packed sequences."""

    sequence_starts: np.ndarray
    spans: np.ndarray
    """[spans, 2]: the start and the end of each span, in the order of the sequences."""

    def sequence(self, index: int) -> list[list[int]]:
        first, last = self.sequence_starts[index : index + 2].tolist()
        return self.spans[first:last].tolist()


class PackingRules(NamedTuple):
    unit: str
    """What is packed: `examples`, `documents` or `blocks`."""
    length: int
    special_tokens: int
    max_spans: int


def _spans(split: Split, shard: int, rules: PackingRules) -> Iterator[Span]:
    starts = None if rules.unit == "blocks" else split.store.read(shard, rules.unit)
    for _, start, end in split.by_shard[shard]:
        if starts is None:
            inner = np.arange(start, end, rules.length - rules.special_tokens)[1:]
        else:
            inner = starts[np.searchsorted(starts, start, "right") : np.searchsorted(starts, end)]
        yield from itertools.pairwise([start, *inner.tolist(), end])


def _write_packings(split: Split, shards: list[int], rules: PackingRules, folder: Path) -> None:
    """Writes a file for each shard: where its sequences start among the spans, and the spans."""
    counts = []
    for shard in shards:
        flags = split.store.read(shard, "flags")
        sequences = list(pack_spans(_spans(split, shard, rules), flags, *rules[1:]))
        starts = np.cumsum([0, *map(len, sequences)])
        spans = np.ravel([span for sequence in sequences for span in sequence])
        file = folder / f"{split.store.places[shard].number:05}.packing"
        file.write_bytes(np.concatenate([starts, spans]).astype(np.int32).tobytes())
        counts.append((len(sequences), file.stat().st_size))
    write_json(folder / "counts.json", counts)


class Packing:
    """The packed sequences of a split. Each part of its store is packed, and cached, apart."""

    def __init__(self, split: Split, rules: PackingRules) -> None:
        store = self._store = split.store
        self.name = fingerprint(_PACKING_VERSION, store.names, split.stretches, *rules)
        """A fingerprint of the tokens and of how they were packed."""
        self._entries: dict[int, LargeEntry] = {}
        entries = []
        for part, of_part in itertools.groupby(split.by_shard, lambda x: store.places[x].part):
            shards = list(of_part)
            within = [(store.places[x].number, [y[1:] for y in split.by_shard[x]]) for x in shards]
            name = f"packings/{fingerprint(_PACKING_VERSION, part.name, within, rules)}"
            fill = functools.partial(_write_packings, split, shards, rules)
            entries.append(LargeEntry(store.cache, store.mirror, name, fill))
            self._entries |= dict.fromkeys(shards, entries[-1])

        def summarise() -> list[list[int]]:
            return [x for entry in entries for x in json.loads(entry.read("counts.json").tobytes())]

        # In a random order, so that processes which run at once share the work.
        shuffled = random.Random().sample(entries, len(entries))
        by_shard = summary_of(shuffled, f"packed/{self.name}", summarise)
        summary = dict(zip(split.by_shard, by_shard, strict=True))
        self.counts: dict[int, int] = {shard: count for shard, (count, _) in summary.items()}
        """The number of sequences in each shard."""
        self.file_sizes: dict[int, int] = {shard: size for shard, (_, size) in summary.items()}

    def of_shard(self, shard: int) -> ShardPacking:
        """Opens a shard's packing, which may mean fetching it."""
        name = f"{self._store.places[shard].number:05}.packing"
        numbers = self._entries[shard].mapped(name).view(np.int32)
        sequence_starts, spans = np.split(numbers, [self.counts[shard] + 1])
        return ShardPacking(sequence_starts, spans.reshape(-1, 2))

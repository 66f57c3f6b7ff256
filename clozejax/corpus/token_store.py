"""A corpus tokenised once, in memory-mapped shards. It holds no special tokens.

A shard is four flat files: `tokens`; `flags`, a byte per token that marks where words and
sentences start; and `examples` and `documents`, the offsets of their first tokens. For a
character CNN, `unknown` holds the offset and the bytes of each word outside the vocabulary.
"""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import json
import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from clozejax.corpus.corpus import Passage
from clozejax.disk.atomic import write_json
from clozejax.disk.cache import fingerprint
from clozejax.disk.checksums import file_checksum
from clozejax.disk.large_entry import LargeEntry, summary_of
from clozejax.disk.ownership import json_object
from clozejax.text.sentences import sentence_ends
from clozejax.text.spelling import WORD_BYTES
from clozejax.text.template import SENTENCE_START, WORD_START

if TYPE_CHECKING:
    from clozejax.text.tokenizer import Tokenizer

STORE_VERSION = 1
SHARD_TOKENS = 2**24
_CHARACTERS_AT_ONCE = 2**19
_BLANK = re.compile(r"\n\n+")
_FILES = ("tokens", "flags", "examples", "documents", "unknown")
_UNKNOWN = np.dtype([("at", "int32"), ("bytes", "uint8", WORD_BYTES)])


@dataclasses.dataclass(frozen=True)
class Shard:
    """The files of a shard that training reads."""

    tokens: np.ndarray
    flags: np.ndarray
    unknown: np.ndarray

    def unknown_between(self, start: int, end: int) -> np.ndarray:
        # NumPy's own search would first copy the whole strided column.
        first, last = (bisect.bisect_left(self.unknown["at"], at) for at in (start, end))
        return self.unknown["bytes"][first:last]


class Stretch(NamedTuple):
    """Consecutive tokens of one shard."""

    shard: int
    start: int
    end: int


class ShardPlace(NamedTuple):
    """A shard's part, and its number there."""

    part: LargeEntry
    number: int


def summary_name(parts: Iterable[LargeEntry]) -> str:
    """Returns the name of the cache entry that exists once all these parts have been made."""
    return f"stores/{fingerprint([part.name for part in parts])}"


class TokenStore:
    """The shards of one or more parts, each an entry that `write_store` fills.

    Only a store that `spells` reads the bytes of its unknown words.
    """

    def __init__(self, parts: Sequence[LargeEntry], spells: bool = False) -> None:
        self.cache, self.mirror, self.spells = parts[0].cache, parts[0].mirror, spells
        self.names = [part.name.removeprefix("tokens/") for part in parts]

        def summarise() -> list[tuple[str, list[int]]]:
            indices = (json.loads(part.read("store.json").tobytes()) for part in parts)
            return [(index["dtype"], index["shards"]) for index in indices]

        summary = summary_of(parts, summary_name(parts), summarise)
        self.sizes: list[int] = [size for _, sizes in summary for size in sizes]
        self.places = [
            ShardPlace(part, number)
            for part, (_, sizes) in zip(parts, summary, strict=True)
            for number in range(len(sizes))
        ]
        self.dtype = np.dtype(summary[0][0])
        self._open: weakref.WeakValueDictionary[int, Shard] = weakref.WeakValueDictionary()

    def _dtype(self, kind: str) -> Any:
        return {"tokens": self.dtype, "flags": np.uint8, "unknown": _UNKNOWN}.get(kind, np.int64)

    def read(self, index: int, kind: str) -> np.ndarray:
        """Returns one of a shard's files for a single use, which keeps no local copy of it."""
        part, number = self.places[index]
        return part.read(f"{number:05}.{kind}").view(self._dtype(kind))

    def shard(self, index: int) -> Shard:
        """Opens a shard, which may mean fetching it. It stays open while anyone holds it."""
        if (shard := self._open.get(index)) is None:
            part, number = self.places[index]

            def mapped(kind: str) -> np.ndarray:
                return part.mapped(f"{number:05}.{kind}").view(self._dtype(kind))

            unknown = mapped("unknown") if self.spells else np.empty(0, _UNKNOWN)
            shard = self._open[index] = Shard(mapped("tokens"), mapped("flags"), unknown)
        return shard

    def excerpt(self, stretches: Sequence[Stretch]) -> "TokenStore":
        """Returns a store of one shard that holds a copy of these stretches, end to end."""
        name = f"tokens/{fingerprint(self.names, stretches)}"
        fill = functools.partial(self._write_excerpt, stretches)
        return TokenStore([LargeEntry(self.cache, self.mirror, name, fill)], self.spells)

    def _write_excerpt(self, stretches: Sequence[Stretch], folder: Path) -> None:
        size = 0
        with _shard_files(folder / f"{0:05}") as files:
            for index, of_shard in itertools.groupby(stretches, lambda stretch: stretch.shard):
                arrays = {kind: self.read(index, kind) for kind in _FILES}
                for _, start, end in of_shard:
                    for kind in ("tokens", "flags"):
                        files[kind].write(arrays[kind][start:end].tobytes())
                    for kind in ("examples", "documents"):
                        inner = arrays[kind][(arrays[kind] > start) & (arrays[kind] < end)]
                        files[kind].write((np.append(start, inner) + size - start).tobytes())
                    at = arrays["unknown"]["at"]
                    unknown = arrays["unknown"][(at >= start) & (at < end)]
                    unknown["at"] += size - start
                    files["unknown"].write(unknown.tobytes())
                    size += end - start
        index_json = {"version": STORE_VERSION, "dtype": self.dtype.name, "shards": [size]}
        write_json(folder / "store.json", index_json)


@contextlib.contextmanager
def _shard_files(stem: Path) -> Iterator[dict[str, BinaryIO]]:
    with contextlib.ExitStack() as stack:
        yield {x: stack.enter_context(stem.with_suffix(f".{x}").open("wb")) for x in _FILES}


def _groups(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    group, characters = [], 0
    for passage in passages:
        group.append(passage)
        characters += len(passage.text)
        if characters >= _CHARACTERS_AT_ONCE:
            yield group
            group, characters = [], 0
    yield group


class _Tokens(NamedTuple):
    ids: np.ndarray
    flags: np.ndarray
    unknown: np.ndarray
    starts_document: bool
    starts_example: bool


def _tokenised(passages: Iterable[Passage], tokenizer: "Tokenizer") -> Iterator[_Tokens]:
    """Yields each passage's tokens, of which there are none if the tokenizer drops its text."""
    starts_document = starts_example = False
    for group in _groups(passages):
        encodings = tokenizer.encode_for_store([passage.text for passage in group])
        for passage, (encoded, unknown) in zip(group, encodings, strict=True):
            starts_document |= passage.starts_document
            starts_example |= passage.starts_example
            flags = encoded.word_starts * np.uint8(WORD_START)
            # Source code has no sentences, but has blank lines.
            starts = [
                *sentence_ends(passage.text),
                *(x.end() for x in _BLANK.finditer(passage.text)),
            ]
            firsts = np.searchsorted(
                encoded.offsets[:, 0], [0, *starts] if starts_example else starts
            )
            flags[firsts[firsts < len(flags)]] = WORD_START | SENTENCE_START
            yield _Tokens(encoded.ids, flags, unknown, starts_document, starts_example)
            if len(encoded):
                starts_document = starts_example = False


def _write_shard(
    stem: Path, examples: Iterator[_Tokens], max_tokens: int, dtype: str, unk: int | None
) -> tuple[int, int]:
    """Writes examples until it has `max_tokens`. Returns how many examples and tokens it took."""
    taken = size = 0
    with _shard_files(stem) as files:
        for ids, flags, unknown, starts_document, starts_example in examples:
            taken += 1
            if not len(ids):
                continue
            if starts_example or not size:
                files["examples"].write(np.int64(size).tobytes())
            if starts_document or not size:
                files["documents"].write(np.int64(size).tobytes())
            files["tokens"].write(ids.astype(dtype).tobytes())
            files["flags"].write(flags.tobytes())
            if len(unknown):
                records = np.empty(len(unknown), _UNKNOWN)
                records["at"], records["bytes"] = size + np.flatnonzero(ids == unk), unknown
                files["unknown"].write(records.tobytes())
            size += len(ids)
            if size >= max_tokens:
                break
    return taken, size


def _checksums(stem: Path) -> list[str]:
    paths = (stem.with_suffix(f".{name}") for name in _FILES)
    return [file_checksum(path) for path in paths if path.exists()]


def write_store(
    folder: Path,
    passages: Iterable[Passage],
    tokenizer: "Tokenizer",
    shard_tokens: int = SHARD_TOKENS,
) -> None:
    """Streams the passages into `folder`, after any whole shards that are there already."""
    dtype = "uint16" if tokenizer.vocab_size <= 2**16 else "uint32"
    index: Any = json_object(folder / "store.json")
    shards = range(len(index.get("shards", ())))
    if index.get("checksums") != [_checksums(folder / f"{n:05}") for n in shards]:
        index = {"version": STORE_VERSION, "dtype": dtype, "shards": [], "checksums": []}
        index["passages"] = 0
    examples = _tokenised(itertools.islice(passages, index["passages"], None), tokenizer)
    size = shard_tokens
    while size >= shard_tokens:
        stem = folder / f"{len(index['shards']):05}"
        taken, size = _write_shard(stem, examples, shard_tokens, dtype, tokenizer.specials.unk)
        index["passages"] += taken
        if size:
            index["shards"].append(size)
            index["checksums"].append(_checksums(stem))
        write_json(folder / "store.json", index)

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
import resource
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clozejax.corpus.corpus import Passage
from clozejax.disk.atomic import write_json
from clozejax.disk.cache import Cache
from clozejax.disk.checksums import file_checksum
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
    tokens: np.ndarray
    flags: np.ndarray
    examples: np.ndarray
    documents: np.ndarray
    unknown: np.ndarray

    def unknown_between(self, start: int, end: int) -> np.ndarray:
        # NumPy's own search would first copy the whole strided column.
        first, last = (bisect.bisect_left(self.unknown["at"], at) for at in (start, end))
        return self.unknown["bytes"][first:last]


def _read_index(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "store.json").read_text(encoding="utf-8"))


class TokenStore:
    """The shards of one or more parts, each a folder that `write_store` filled."""

    def __init__(self, *folders: Path, cache: Cache | None = None) -> None:
        self.names = [folder.name for folder in folders]
        self.cache = cache or Cache(folders[0])
        """Where to keep what is derived from it."""
        self.sizes: list[int] = []
        self._stems_and_dtypes: list[tuple[Path, str]] = []
        for folder, index in zip(folders, map(_read_index, folders), strict=True):
            self.sizes += index["shards"]
            self._stems_and_dtypes += [
                (folder / f"{n:05}", index["dtype"]) for n in range(len(index["shards"]))
            ]
        # A shard holds five file descriptors, and a run has two stores.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.shard = functools.lru_cache(max(descriptors // 16, 8))(self._open)

    def _open(self, index: int) -> Shard:
        stem, dtype = self._stems_and_dtypes[index]
        paths = (stem.with_suffix(f".{name}") for name in _FILES)
        return Shard(*map(_mapped, paths, (dtype, "uint8", "int64", "int64", _UNKNOWN)))


def _mapped(path: Path, dtype: Any) -> np.ndarray:
    """Memory-maps a file. An empty file, which cannot be mapped, gives an empty array."""
    size = path.stat().st_size
    return np.asarray(np.memmap(path, dtype, "r")) if size else np.empty(0, dtype)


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
    with contextlib.ExitStack() as stack:
        files = {n: stack.enter_context(stem.with_suffix(f".{n}").open("wb")) for n in _FILES}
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

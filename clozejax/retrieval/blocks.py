"""Groups documents into blocks, each with its passages and their vectors, which are cached."""

import dataclasses
import functools
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.disk.cache import CacheWriteError, cached_folder, fingerprint
from clozejax.retrieval.entries import Entry
from clozejax.retrieval.passages import Span

log = logging.getLogger(__name__)

# Raise it when the same model and texts would give other passages or vectors.
_VECTORS_VERSION = 2
# In characters: a block's least size, how much it then grows on average, and its greatest.
_LEAST, _GROWTH, _MOST = 2**18, 2**18, 2**20
_CHARACTERS_A_DOCUMENT = 100


@dataclasses.dataclass(frozen=True)
class Block:
    """The axes are Q queries, N documents, P passages and D width."""

    documents: Sequence[Entry]
    passages_P3: np.ndarray
    """Each passage's document, and its start and end in that one's text."""
    vectors_PD: np.ndarray

    @property
    def texts(self) -> list[str]:
        return _texts(self.documents, self.passages_P3)

    def best_passages(self, scores_QP: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns, as [Q, N], each document's highest score and the first passage that has it."""
        owners_P = self.passages_P3[:, 0]
        firsts_N = np.flatnonzero(np.diff(owners_P, prepend=-1))
        best_QN = np.maximum.reduceat(scores_QP, firsts_N, axis=1)
        is_best_QP = scores_QP == best_QN[:, owners_P]
        indices_QP = np.where(is_best_QP, np.arange(len(owners_P)), len(owners_P))
        return best_QN, np.minimum.reduceat(indices_QP, firsts_N, axis=1)

    def hit(self, index: int) -> dict[str, Any]:
        """Returns the fields of a hit on this passage, without its score."""
        owner, start, end = self.passages_P3[index].tolist()
        document = self.documents[owner]
        text, passage = document.text, document.text[start:end]
        if prose := document.prose:
            text, start, end = passage, int(prose.starts[start]), int(prose.ends[end - 1])
        place = {"file": document.file, "start": start, "end": end, "passage": passage}
        return {"doc_id": document.id, "text": text, **place, "fields": dict(document.fields)}


def _texts(documents: Sequence[Entry], passages_P3: np.ndarray) -> list[str]:
    return [documents[owner].text[start:end] for owner, start, end in passages_P3.tolist()]


def _groups(documents: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Groups documents. Their texts say where a group ends, so an edit changes no later group."""
    group, size = [], 0
    for entry in (entry for entry in documents if entry.text.strip()):
        group.append(entry)
        size += (cost := len(entry.text) + _CHARACTERS_A_DOCUMENT)
        if size >= _MOST or (size >= _LEAST and zlib.crc32(entry.text.encode()) % _GROWTH < cost):
            yield group
            group, size = [], 0
    if group:
        yield group


@dataclasses.dataclass(frozen=True)
class Indexer:
    cut: Callable[[Sequence[Entry]], Iterable[list[Span]]]
    embed: Callable[[list[str]], np.ndarray]
    identity: tuple[str, str]
    """The model's fingerprint and its prompt for documents, which together decide the vectors."""
    cache: Path
    _cache_failures: list[CacheWriteError] = dataclasses.field(default_factory=list)

    def blocks(self, documents: Iterable[Entry]) -> Iterator[Block]:
        """Yields the documents that are not blank."""
        return map(self._cached_block, _groups(documents))

    def _new_block(self, documents: Sequence[Entry]) -> Block:
        spans = enumerate(self.cut(documents))
        passages_P3 = np.array([(owner, *span) for owner, several in spans for span in several])
        return Block(documents, passages_P3, self.embed(_texts(documents, passages_P3)))

    def _cached_block(self, documents: Sequence[Entry]) -> Block:
        new_block = functools.cache(lambda: self._new_block(documents))

        def save(folder: Path) -> None:
            np.save(folder / "passages.npy", new_block().passages_P3)
            np.save(folder / "vectors.npy", new_block().vectors_PD)

        contents = [(document.text, document.is_whole_file) for document in documents]
        folder = self.cache / "vectors" / fingerprint(_VECTORS_VERSION, *self.identity, contents)
        try:
            cached_folder(folder, save)
        except CacheWriteError as error:
            if not self._cache_failures:
                log.warning("The search goes on without keeping its vectors. %s", error)
            self._cache_failures.append(error)
            return new_block()
        return Block(documents, np.load(folder / "passages.npy"), np.load(folder / "vectors.npy"))

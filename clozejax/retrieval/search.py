"""Exact search. Documents pass by in blocks, whose vectors are cached, and only hits are kept."""

import dataclasses
import functools
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.disk.cache import CacheWriteError, cached_folder, fingerprint
from clozejax.errors import InputError
from clozejax.io.streams import Stream
from clozejax.retrieval.collection import Collection
from clozejax.retrieval.entries import Entry
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.neighbours import Nearest

log = logging.getLogger(__name__)

# Raise it when the same model and texts would give other vectors.
_VECTORS_VERSION = 1
# In characters: a block's least size, how much it then grows on average, and its greatest.
_LEAST, _GROWTH, _MOST = 2**18, 2**18, 2**20
_CHARACTERS_A_DOCUMENT = 100
_SECONDS_BETWEEN_REPORTS = 30
_PAIRS_AT_ONCE = 4096

Hits = list[dict[str, Any]]
Reranker = Callable[[list[tuple[str, str]]], Iterable[float]]
"""Scores pairs of a query and a document."""


def _blocks(documents: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Groups documents. Their texts say where a block ends, so an edit changes no later block."""
    block, size = [], 0
    for entry in (entry for entry in documents if entry.text.strip()):
        block.append(entry)
        size += (cost := len(entry.text) + _CHARACTERS_A_DOCUMENT)
        if size >= _MOST or (size >= _LEAST and zlib.crc32(entry.text.encode()) % _GROWTH < cost):
            yield block
            block, size = [], 0
    if block:
        yield block


@dataclasses.dataclass(frozen=True)
class Searcher:
    embed: Callable[[list[str], str], np.ndarray]
    """Embeds texts in the role of `query` or `document`."""
    identity: tuple[str, str]
    """The model's fingerprint and its prompt for documents, which together decide the vectors."""
    similarity: str
    cache: Path
    """Where the documents' vectors are kept."""
    _cache_failures: list[CacheWriteError] = dataclasses.field(default_factory=list)

    def _vectors(self, block: Sequence[Entry]) -> np.ndarray:
        texts = [entry.text for entry in block]
        embed = functools.cache(lambda: self.embed(texts, "document"))
        folder = self.cache / "vectors" / fingerprint(_VECTORS_VERSION, *self.identity, texts)
        try:
            cached_folder(folder, lambda partial: np.save(partial / "vectors.npy", embed()))
        except CacheWriteError as error:
            if not self._cache_failures:
                log.warning("The search goes on without keeping its vectors. %s", error)
            self._cache_failures.append(error)
            return embed()
        return np.load(folder / "vectors.npy")

    def hits(
        self, documents: Iterable[Entry], count: int, queries: Sequence[str], top: int
    ) -> Iterator[Hits]:
        """Yields each query's hits among `count` documents. A blank query finds nothing."""
        asked = [query for query in queries if query.strip()]
        best = Nearest(self.embed(asked, "query"), top, self.similarity)
        kept: dict[int, Entry] = {}
        seen, reported = 0, time.monotonic()
        for block in _blocks(documents if asked else []):
            kept |= enumerate(block, seen)
            kept = {at: kept[at] for at in np.unique(best.add(self._vectors(block)).indices_QK)}
            seen += len(block)
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                log.info("%s of %s documents are done.", f"{seen:,}", f"{count:,}")
                reported = time.monotonic()
        rows = zip(best.indices_QK, best.scores_QK, strict=True)
        for query in queries:
            nearest = zip(*next(rows), strict=True) if query.strip() else ()
            yield [
                {"doc_id": kept[at].id, "score": float(score), "text": kept[at].text}
                for at, score in nearest
            ]

    def search(
        self,
        documents: Stream[Entry],
        queries: Stream[Entry],
        top: int,
        rerank: Reranker | None,
        depth: int,
    ) -> Iterator[dict[str, Any]]:
        """Yields the command's lines. Each group of queries takes one pass over the documents."""
        if not (queries := queries.checked()).is_pipe and not queries.total:
            return
        repeatable = list(documents) if documents.is_pipe else documents
        if not (count := sum(bool(entry.text.strip()) for entry in repeatable)):
            raise InputError(f"{documents.name} holds no text.")
        depth = max(depth, top) if rerank else top
        for group in queries.groups():
            ranked = self.hits(repeatable, count, [query.text for query in group], depth)
            if rerank:
                ranked = _reranked(rerank, group, ranked, max(_PAIRS_AT_ONCE // depth, 1))
            for query, hits in zip(group, ranked, strict=True):
                yield {"query_id": query.id, "query": query.text, "hits": hits[:top]}

    def evaluate(self, collection: Collection, depth: int) -> dict[str, Any]:
        """Measures its ranking of a judged collection, and BM25's."""
        documents, queries = (
            list(map(Entry._make, collection.documents.items())),
            collection.queries,
        )
        # It asks for one more, since a query may find itself.
        ranked, run = self.hits(documents, len(documents), [*queries.values()], depth + 1), {}
        for query_id, hits in zip(queries, ranked, strict=True):
            scores = ((hit["doc_id"], hit["score"]) for hit in hits)
            run[query_id] = collection.top_hits(query_id, scores, depth)
        return {
            "documents": len(documents),
            "queries": len(queries),
            **ranking_metrics(run, collection.judgments, first_stage=True),
            "bm25": ranking_metrics(collection.bm25_run(depth), collection.judgments, True),
        }


def _reranked(
    rerank: Reranker, queries: Sequence[Entry], ranked: Iterator[Hits], step: int
) -> Iterator[Hits]:
    for start in range(0, len(queries), step):
        group = [(query.text, next(ranked)) for query in queries[start : start + step]]
        scores = iter(rerank([(query, hit["text"]) for query, hits in group for hit in hits]))
        for _, hits in group:
            rescored = [hit | {"score": next(scores), "first_stage": hit["score"]} for hit in hits]
            yield sorted(rescored, key=lambda hit: -hit["score"])

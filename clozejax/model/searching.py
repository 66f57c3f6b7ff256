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

from clozejax.disk.cache import cached_folder, fingerprint
from clozejax.errors import InputError
from clozejax.io.records import Record
from clozejax.io.streams import Stream
from clozejax.model.predicting import Predictor
from clozejax.retrieval.entries import Entry
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.neighbours import Nearest
from clozejax.tasks.rank.reader import best_others, bm25_run, with_queries
from clozejax.tasks.reader import Item, Reading

log = logging.getLogger(__name__)

# Raise it when the same model and texts would give other vectors.
_VECTORS_VERSION = 1
# In characters: a block's least size, how much it then grows on average, and its greatest.
_LEAST, _GROWTH, _MOST = 2**18, 2**18, 2**20
_CHARACTERS_A_DOCUMENT = 100
_SECONDS_BETWEEN_REPORTS = 30
_PAIRS_AT_ONCE = 4096

Hits = list[dict[str, Any]]


def _blocks(documents: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The texts themselves say where a block ends, so an edit leaves later blocks as they were."""
    block, size = [], 0
    for entry in (entry for entry in documents if entry.text.strip()):
        block.append(entry)
        size += (own := len(entry.text) + _CHARACTERS_A_DOCUMENT)
        if size >= _MOST or (size >= _LEAST and zlib.crc32(entry.text.encode()) % _GROWTH < own):
            yield block
            block, size = [], 0
    if block:
        yield block


@dataclasses.dataclass(frozen=True)
class Searcher:
    embed: Callable[[list[str], str, str], np.ndarray]
    """Embeds texts after a prompt, in the role of `query` or `document`."""
    identity: str
    """Differs between models that give different vectors."""
    similarity: str
    query_prompt: str
    document_prompt: str
    cache: Path

    def _embed_into(self, texts: list[str], folder: Path) -> None:
        np.save(folder / "vectors.npy", self.embed(texts, self.document_prompt, "document"))

    def _vectors(self, block: Sequence[Entry]) -> np.ndarray:
        texts = [entry.text for entry in block]
        name = fingerprint(_VECTORS_VERSION, self.identity, self.document_prompt, texts)
        fill = functools.partial(self._embed_into, texts)
        return np.load(cached_folder(self.cache / "vectors" / name, fill) / "vectors.npy")

    def hits(
        self, documents: Iterable[Entry], count: int, queries: Sequence[str], top: int
    ) -> Iterator[Hits]:
        """For each query. `count` documents have any text. A blank query finds nothing."""
        asked = [query for query in queries if query.strip()]
        best = Nearest(self.embed(asked, self.query_prompt, "query"), top, self.similarity)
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
            found = zip(*next(rows), strict=True) if query.strip() else ()
            yield [
                {"doc_id": kept[at].id, "score": float(score), "text": kept[at].text}
                for at, score in found
            ]

    def search(
        self,
        documents: Stream[Entry],
        queries: Stream[Entry],
        top: int,
        reranker: Predictor | None,
        depth: int,
    ) -> Iterator[dict[str, Any]]:
        """What the command prints. Each group of queries takes one pass through the documents."""
        queries, again = queries.checked(), list(documents) if documents.is_pipe else documents
        if not (count := sum(bool(entry.text.strip()) for entry in again)):
            raise InputError(f"{documents.source} holds no text.")
        depth = max(depth, top) if reranker else top
        for group in queries.groups():
            found = self.hits(again, count, [query.text for query in group], depth)
            if reranker:
                found = _reranked(reranker, group, found, max(_PAIRS_AT_ONCE // depth, 1))
            for query, hits in zip(group, found, strict=True):
                yield {"query_id": query.id, "query": query.text, "hits": hits[:top]}

    def evaluate(self, paths: Sequence[Path], reading: Reading) -> dict[str, Any]:
        """Its ranking of a judged collection, and BM25's."""
        collection, queries = with_queries(paths, reading)
        documents, depth = [Entry(*own) for own in collection.documents.items()], reading.depth
        # One more, since a query may find itself.
        found, run = self.hits(documents, len(documents), [*queries.values()], depth + 1), {}
        for (name, text), hits in zip(queries.items(), found, strict=True):
            ranked = ((hit["doc_id"], hit["score"]) for hit in hits)
            run[name] = best_others(collection, name, text, ranked, depth)
        ours, bm25 = (
            ranking_metrics(own, collection.judgments, first_stage=True)
            for own in (run, bm25_run(collection, queries, depth))
        )
        return {"documents": len(documents), "queries": len(queries)} | ours | {"bm25": bm25}


def _reranked(
    reranker: Predictor, queries: Sequence[Entry], found: Iterator[Hits], step: int
) -> Iterator[Hits]:
    for start in range(0, len(queries), step):
        some = [(query.text, next(found)) for query in queries[start : start + step]]
        pairs = [Item(Record({}, ""), (query, x["text"])) for query, hits in some for x in hits]
        scored = iter(reranker.predict(pairs))
        for _, hits in some:
            new = [x | {"score": next(scored)["score"], "first_stage": x["score"]} for x in hits]
            yield sorted(new, key=lambda hit: -hit["score"])

"""Exact search. Documents pass by in blocks, and only the hits so far are kept."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from clozejax.errors import InputError
from clozejax.io.streams import Stream
from clozejax.retrieval.blocks import Block, Indexer
from clozejax.retrieval.collection import Collection
from clozejax.retrieval.entries import Entry
from clozejax.retrieval.hybrid import BlockScorer, with_bm25
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.neighbours import Best, Scores, check_similarity, query_slices, similarities

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 30
_PAIRS_AT_ONCE = 4096

Hits = list[dict[str, Any]]
Reranker = Callable[[list[tuple[str, str]]], Iterable[float]]
"""Scores pairs of a query and a passage."""


def _with_progress(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    done, reported = 0, time.monotonic()
    for block in blocks:
        yield block
        done += len(block.documents)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            log.info("%s of %s documents are done.", f"{done:,}", f"{count:,}")
            reported = time.monotonic()


def _best_documents(
    blocks: Iterable[Block], scorer: BlockScorer, queries: int, top: int
) -> Iterator[Hits]:
    """Yields each query's hits. A document has the score of its best passage."""
    slices = query_slices(queries)
    best = [Best.empty(rows.stop - rows.start) for rows in slices]
    kept, seen = dict[int, dict[str, Any]](), 0
    for block in blocks:
        scores = scorer(block)
        for part, rows in enumerate(slices):
            scores_QN, passages_QN = block.best_passages(scores(rows))
            best[part] = best[part].merged(scores_QN, seen + passages_QN, top)
        passages = np.unique(np.vstack([part.indices_QK for part in best])).tolist()
        kept = {x: kept[x] if x < seen else block.hit(x - seen) for x in passages}
        seen += len(block.passages_P3)
    for scores_QK, indices_QK in best:
        for row in map(zip, scores_QK.tolist(), indices_QK.tolist()):
            yield [{"doc_id": kept[x]["doc_id"], "score": score} | kept[x] for score, x in row]


@dataclasses.dataclass(frozen=True)
class Searcher:
    indexer: Indexer
    embed_queries: Callable[[list[str]], np.ndarray]
    similarity: str

    def __post_init__(self) -> None:
        check_similarity(self.similarity)

    def hits(
        self,
        documents: Iterable[Entry],
        count: int,
        queries: Sequence[str],
        top: int,
        hybrid: bool = False,
    ) -> Iterator[Hits]:
        """Yields each query's hits among `count` documents. A blank query finds nothing."""
        asked = [query for query in queries if query.strip()]
        queries_QD = self.embed_queries(asked)

        def blocks() -> Iterator[Block]:
            return _with_progress(self.indexer.blocks(documents if asked else []), count)

        def by_meaning(block: Block) -> Scores:
            return similarities(queries_QD, block.vectors_PD, self.similarity)

        scorer = with_bm25(by_meaning, blocks, asked) if hybrid else by_meaning
        ranked = _best_documents(blocks(), scorer, len(asked), top)
        for query in queries:
            yield next(ranked) if query.strip() else []

    def search(
        self,
        documents: Stream[Entry],
        queries: Stream[Entry],
        top: int,
        hybrid: bool,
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
            ranked = self.hits(repeatable, count, [query.text for query in group], depth, hybrid)
            if rerank:
                ranked = _reranked(rerank, group, ranked, max(_PAIRS_AT_ONCE // depth, 1))
            for query, hits in zip(group, ranked, strict=True):
                yield {"query_id": query.id, "query": query.text, "hits": hits[:top]}

    def evaluate(self, collection: Collection, depth: int) -> dict[str, Any]:
        """Measures its ranking of a judged collection, beside BM25's and the hybrid one."""
        documents = [Entry(*document) for document in collection.documents.items()]
        queries = collection.queries

        def metrics(run: dict[str, dict[str, float]]) -> dict[str, float]:
            return ranking_metrics(run, collection.judgments, first_stage=True)

        def run(hybrid: bool) -> dict[str, dict[str, float]]:
            # It asks for one more, since a query may find itself.
            ranked = self.hits(documents, len(documents), [*queries.values()], depth + 1, hybrid)
            return {
                name: collection.top_hits(name, ((x["doc_id"], x["score"]) for x in hits), depth)
                for name, hits in zip(queries, ranked, strict=True)
            }

        return {
            "documents": len(documents),
            "queries": len(queries),
            **metrics(run(hybrid=False)),
            "bm25": metrics(collection.bm25_run(depth)),
            "hybrid": metrics(run(hybrid=True)),
        }


def _reranked(
    rerank: Reranker, queries: Sequence[Entry], ranked: Iterator[Hits], step: int
) -> Iterator[Hits]:
    for start in range(0, len(queries), step):
        group = [(query.text, next(ranked)) for query in queries[start : start + step]]
        scores = iter(rerank([(query, hit["passage"]) for query, hits in group for hit in hits]))
        for _, hits in group:
            rescored = [hit | {"score": next(scores), "first_stage": hit["score"]} for hit in hits]
            yield sorted(rescored, key=lambda hit: -hit["score"])

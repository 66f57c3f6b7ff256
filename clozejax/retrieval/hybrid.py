"""Fuses a model's scores with BM25's.

Each is first standardised over all the passages. A passage that alone has a query's rare word then
stands many standard deviations above the rest, and wins. A fusion of ranks would lose that margin.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from clozejax.retrieval.blocks import Block
from clozejax.retrieval.bm25 import Bm25, words_and_codes
from clozejax.retrieval.neighbours import Scores, query_slices

BM25_SHARE = 0.3

BlockScorer = Callable[[Block], Scores]


class _Spread:
    """The mean and the standard deviation of each query's scores."""

    def __init__(self, queries: int) -> None:
        self._sums_3Q = np.zeros((3, queries))

    def add(self, scores: Scores) -> None:
        for rows in query_slices(self._sums_3Q.shape[1]):
            scores_QP = scores(rows).astype(np.float64)
            self._sums_3Q[:, rows] += [(scores_QP**power).sum(1) for power in range(3)]

    def standardised(self, scores: Scores, rows: slice) -> np.ndarray:
        count_Q1, total_Q1, squares_Q1 = self._sums_3Q[:, rows, None]
        mean_Q1 = total_Q1 / count_Q1
        deviation_Q1 = np.sqrt(np.maximum(squares_Q1 / count_Q1 - mean_Q1**2, 1e-12))
        return (scores(rows) - mean_Q1) / deviation_Q1


def with_bm25(
    by_meaning: BlockScorer, blocks: Callable[[], Iterable[Block]], queries: Sequence[str]
) -> BlockScorer:
    """Returns the fused scorer. It first reads the blocks twice, to count words and to measure."""
    bm25 = Bm25(queries, words_and_codes)
    meanings, words = _Spread(len(queries)), _Spread(len(queries))

    def by_words(block: Block) -> Scores:
        weights_WP = bm25.weights(block.texts)
        return lambda rows: (bm25.queries_QW[rows] @ weights_WP).toarray()

    for block in blocks():
        bm25.count(block.texts)
        meanings.add(by_meaning(block))
    for block in blocks():
        words.add(by_words(block))

    def fused(block: Block) -> Scores:
        dense, sparse = by_meaning(block), by_words(block)
        return lambda rows: (
            (1 - BM25_SHARE) * meanings.standardised(dense, rows)
            + BM25_SHARE * words.standardised(sparse, rows)
        )

    return fused

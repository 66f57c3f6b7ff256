"""Exact nearest neighbours by matrix product, a block of documents at a time.

The axes are Q queries, N documents, K the best of those, and D width.
"""

import numpy as np

from clozejax.errors import require
from clozejax.layers.pooling import normalize

_SIMILARITIES = ("cosine", "dot", "euclidean")
_SCORES_AT_ONCE = 2**20


def _top_indices(scores_QN: np.ndarray, top: int) -> np.ndarray:
    """Returns the indices that a stable sort would put first, in linear time."""
    top = min(top, scores_QN.shape[1])
    least_Q1 = np.partition(scores_QN, -top)[:, -top, None]
    above_QN, level_QN = scores_QN > least_Q1, scores_QN == least_Q1
    level_QN &= level_QN.cumsum(1, np.int32) <= top - above_QN.sum(1, keepdims=True)
    kept_QK = (above_QN | level_QN).nonzero()[1].reshape(-1, top)
    order_QK = np.argsort(-np.take_along_axis(scores_QN, kept_QK, 1), kind="stable")
    return np.take_along_axis(kept_QK, order_QK, 1)


class Nearest:
    """Keeps each query's `top` documents of those added so far. Among equals, the earlier wins."""

    def __init__(self, queries_QD: np.ndarray, top: int, similarity: str = "cosine") -> None:
        require(
            similarity in _SIMILARITIES,
            f"This model's similarity is {similarity}, and only {', '.join(_SIMILARITIES)} are "
            "supported.",
        )
        self._top, self._similarity, self._seen = top, similarity, 0
        self._queries_QD = self._scaled(queries_QD)
        self.scores_QK = np.zeros((len(queries_QD), 0), np.float32)
        self.indices_QK = np.zeros((len(queries_QD), 0), np.int64)

    def _scaled(self, vectors: np.ndarray) -> np.ndarray:
        return normalize(vectors) if self._similarity == "cosine" else vectors

    def _merged(self, rows: slice, block_ND: np.ndarray) -> list[np.ndarray]:
        queries_QD = self._queries_QD[rows]
        new_QN = queries_QD @ block_ND.T
        if self._similarity == "euclidean":
            squares_QN = (queries_QD**2).sum(1)[:, None] + (block_ND**2).sum(1)
            new_QN = -np.sqrt(np.maximum(squares_QN - 2 * new_QN, 0))
        numbers_QN = np.broadcast_to(self._seen + np.arange(len(block_ND)), new_QN.shape)
        scores_QN = np.hstack([self.scores_QK[rows], new_QN])
        both = scores_QN, np.hstack([self.indices_QK[rows], numbers_QN])
        top_QK = _top_indices(scores_QN, self._top)
        return [np.take_along_axis(x, top_QK, 1) for x in both]

    def add(self, block_ND: np.ndarray) -> "Nearest":
        block_ND = self._scaled(block_ND)
        step = max(_SCORES_AT_ONCE // (len(block_ND) + self.scores_QK.shape[1]), 1)
        starts = range(0, len(self._queries_QD), step)
        if parts := [self._merged(slice(at, at + step), block_ND) for at in starts]:
            self.scores_QK, self.indices_QK = map(np.vstack, zip(*parts, strict=True))
        self._seen += len(block_ND)
        return self

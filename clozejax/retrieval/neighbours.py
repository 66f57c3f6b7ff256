"""Exact nearest neighbours by matrix product.

The axes are Q queries, N documents, K the best of those, and D width.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from clozejax.errors import require
from clozejax.layers.pooling import normalize

_SIMILARITIES = ("cosine", "dot", "euclidean")
_QUERIES_AT_ONCE = 128

Scores = Callable[[slice], np.ndarray]
"""Gives [Q, N] for some of the queries. All of them at once could take too much memory."""


def query_slices(count: int) -> list[slice]:
    starts = range(0, count, _QUERIES_AT_ONCE)
    return [slice(start, min(start + _QUERIES_AT_ONCE, count)) for start in starts]


def check_similarity(name: str) -> None:
    require(
        name in _SIMILARITIES,
        f"This model's similarity is {name}, and only {', '.join(_SIMILARITIES)} are supported.",
    )


def similarities(queries_QD: np.ndarray, documents_ND: np.ndarray, name: str = "cosine") -> Scores:
    if name == "cosine":
        queries_QD, documents_ND = normalize(queries_QD), normalize(documents_ND)

    def scores(rows: slice) -> np.ndarray:
        products_QN = queries_QD[rows] @ documents_ND.T
        if name != "euclidean":
            return products_QN
        squares_QN = (queries_QD[rows] ** 2).sum(1)[:, None] + (documents_ND**2).sum(1)
        return -np.sqrt(np.maximum(squares_QN - 2 * products_QN, 0))

    return scores


def _top_indices(scores_QN: np.ndarray, top: int) -> np.ndarray:
    """Returns the indices that a stable sort would put first, in linear time."""
    top = min(top, scores_QN.shape[1])
    least_Q1 = np.partition(scores_QN, -top)[:, -top, None]
    above_QN, level_QN = scores_QN > least_Q1, scores_QN == least_Q1
    level_QN &= level_QN.cumsum(1, np.int32) <= top - above_QN.sum(1, keepdims=True)
    kept_QK = (above_QN | level_QN).nonzero()[1].reshape(-1, top)
    order_QK = np.argsort(-np.take_along_axis(scores_QN, kept_QK, 1), kind="stable")
    return np.take_along_axis(kept_QK, order_QK, 1)


def nearest(
    queries_QD: np.ndarray, documents_ND: np.ndarray, top: int
) -> Iterator[dict[int, float]]:
    """Yields each query's `top` documents by index, with their cosines, the highest first."""
    for scores_QN in map(similarities(queries_QD, documents_ND), query_slices(len(queries_QD))):
        for scores_N, top_K in zip(scores_QN, _top_indices(scores_QN, top), strict=True):
            yield dict(zip(top_K.tolist(), scores_N[top_K].tolist(), strict=True))


class Best(NamedTuple):
    """Each query's best candidates so far. Among equals, the earlier wins."""

    scores_QK: np.ndarray
    indices_QK: np.ndarray

    @classmethod
    def empty(cls, queries: int) -> "Best":
        return cls(np.zeros((queries, 0), np.float32), np.zeros((queries, 0), np.int64))

    def merged(self, scores_QN: np.ndarray, indices_QN: np.ndarray, top: int) -> "Best":
        both = np.hstack([self.scores_QK, scores_QN]), np.hstack([self.indices_QK, indices_QN])
        top_QK = _top_indices(both[0], top)
        return Best(*(np.take_along_axis(x, top_QK, 1) for x in both))

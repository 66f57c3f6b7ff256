"""NDCG@20, MAP and MRR as trec_eval has them: `ndcg_cut_20`, `map` and `recip_rank`."""

from collections.abc import Mapping

import numpy as np

from clozejax.data.labelled.candidates import trec_order

_CUT = 20


def _discounted(grades: np.ndarray) -> float:
    return float((grades[:_CUT] / np.log2(np.arange(len(grades[:_CUT])) + 2)).sum())


def ranking_metrics(
    run: Mapping[str, Mapping[str, float]], judgments: Mapping[str, Mapping[str, int]]
) -> dict[str, float]:
    """Means over the run's queries. One with no relevant document counts as 0."""
    rows = []
    for query, scores in run.items():
        grades = np.array([max(judgments[query].get(name, 0), 0) for name in trec_order(scores)])
        ideal = np.sort([grade for grade in judgments[query].values() if grade > 0])[::-1]
        ranks = np.flatnonzero(grades) + 1
        precisions = np.arange(1, len(ranks) + 1) / ranks
        ndcg = _discounted(grades) / (_discounted(ideal) or 1)
        rows.append([ndcg, precisions.sum() / max(len(ideal), 1), precisions[:1].sum()])
    return dict(zip(("ndcg@20", "map", "mrr"), np.mean(rows, axis=0).tolist(), strict=True))

"""Ranking metrics as trec_eval has them: `ndcg_cut`, `map`, `recip_rank` and `set_recall`."""

from collections.abc import Mapping

import numpy as np

from clozejax.retrieval.trec import trec_order


def _dcg(grades: np.ndarray) -> float:
    return float((grades / np.log2(np.arange(len(grades)) + 2)).sum())


def ranking_metrics(
    run: Mapping[str, Mapping[str, float]],
    judgments: Mapping[str, Mapping[str, int]],
    first_stage: bool = False,
) -> dict[str, float]:
    """Returns means over the run's queries. A query with no relevant document counts as 0.

    A `first_stage` also gets `ndcg@10`, and the `recall` of the whole run.
    """
    rows = []
    for query, scores in run.items():
        grades = np.array([max(judgments[query].get(name, 0), 0) for name in trec_order(scores)])
        ideal = np.sort([grade for grade in judgments[query].values() if grade > 0])[::-1]
        ranks, relevant = np.flatnonzero(grades) + 1, max(len(ideal), 1)
        precisions = np.arange(1, len(ranks) + 1) / ranks
        ndcg = [_dcg(grades[:cut]) / (_dcg(ideal[:cut]) or 1) for cut in (10, 20)]
        rows.append(
            [*ndcg, precisions.sum() / relevant, precisions[:1].sum(), len(ranks) / relevant]
        )
    names = ("ndcg@10", "ndcg@20", "map", "mrr", "recall")
    means = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
    return means if first_stage else {name: means[name] for name in ("ndcg@20", "map", "mrr")}

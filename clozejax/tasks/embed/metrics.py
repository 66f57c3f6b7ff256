"""Measuring an embedding: by retrieval, by correlation with grades, or by nearest neighbours."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.neighbours import nearest
from clozejax.tasks.embed.example import EmbedExample, kind_of, text_key
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.metrics import Metrics, Report, correlations
from clozejax.tasks.task import Outputs, Prediction

_DEPTH = 100
_NAMES = {
    "pairs": ("ndcg@10", "mrr", "recall"),
    "grades": ("spearman", "pearson"),
    "classes": ("accuracy",),
}


def _retrieval(examples: Sequence[EmbedExample], vectors: Sequence[np.ndarray]) -> Report:
    """Lets each anchor search all the positives and negatives, apart from its own text."""
    queries: dict[str, np.ndarray] = {}
    documents: dict[str, np.ndarray] = {}
    judgments: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for example, vectors_SD in zip(examples, vectors, strict=True):
        anchor, *others = map(text_key, example.texts)
        queries[anchor], judgments[anchor][others[0]] = vectors_SD[0], 1
        documents |= dict(zip(others, vectors_SD[1:], strict=True))
    names, run = list(documents), {}
    ranked = nearest(np.stack([*queries.values()]), np.stack([*documents.values()]), _DEPTH)
    for query, scores in zip(queries, ranked, strict=True):
        run[query] = {names[at]: score for at, score in scores.items()}
        if query not in judgments[query]:
            run[query].pop(query, None)
    return {"queries": len(run)} | ranking_metrics(run, judgments, first_stage=True)


def _neighbours(examples: Sequence[EmbedExample], vectors: Sequence[np.ndarray]) -> Report:
    """Measures how often a text's nearest neighbour is in its class, if the class has others."""
    pairs = zip(examples, vectors, strict=True)
    distinct = {
        text_key(x.texts[0]): (label_key(x.label), vectors_SD[0]) for x, vectors_SD in pairs
    }
    labels, texts_ND = map(np.array, zip(*distinct.values(), strict=True))
    _, classes_N, counts = np.unique(labels, return_inverse=True, return_counts=True)
    queries_Q = np.flatnonzero(counts[classes_N] > 1)
    nearest_two = nearest(texts_ND[queries_Q], texts_ND, 2)
    right = [
        classes_N[first if first != query else second] == classes_N[query]
        for query, (first, second) in zip(queries_Q, nearest_two, strict=True)
    ]
    return {"queries": len(right), "accuracy": float(sum(right) / max(len(right), 1))}


class EmbedMetrics(Metrics[Any, EmbedExample]):
    def names_for(self, examples: Sequence[EmbedExample]) -> tuple[str, ...]:
        return _NAMES[kind_of(examples)]

    def decode(self, example: EmbedExample, outputs: Outputs) -> Prediction:
        return {"vectors": outputs[0][1][: len(example.texts)]}

    def compute(
        self, examples: Sequence[EmbedExample], predictions: Sequence[Prediction]
    ) -> Report:
        vectors, kind = [prediction["vectors"] for prediction in predictions], kind_of(examples)
        if kind == "grades":
            return correlations([x.grade or 0.0 for x in examples], [a @ b for a, b in vectors])
        return (_retrieval if kind == "pairs" else _neighbours)(examples, vectors)

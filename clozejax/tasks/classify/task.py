"""Classification of a text or a pair, with one label or several."""

import dataclasses
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.problem import Term
from clozejax.tasks.classify import reader as tables
from clozejax.tasks.confusion import Mistake, confusion, review
from clozejax.tasks.labels.vocabulary import LabelList, class_weights, distinct
from clozejax.tasks.metrics import f1_report
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.reader import Item, Label, as_label
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Prediction, in_use

_MOST_LABELS = 10_000


def _gold(item: Item, several: bool) -> list[Label]:
    where = item.record.where
    return tables.several_labels(item.gold, where) if several else [as_label(item.gold, where)]


class Classify(PooledTask):
    format = tables.LABELS
    keys = ("task.multi_label", "task.class_weights")

    @classmethod
    def effort(cls, settings: TaskSettings) -> float:
        """It grows with the bits in a label, from 1 for four labels to 4 for 32."""
        return min(max(math.log2(len(settings.labels)) - 1 + settings.multi_label, 1.0), 4.0)

    def weighted(self, spec: str, items: Sequence[Item]) -> "Classify":
        if not spec:
            return self
        weights = class_weights(spec, self.label_list, self.class_counts(items))
        return dataclasses.replace(self, class_weights=weights)

    @classmethod
    def head_fits(cls, old: TaskSettings, new: TaskSettings) -> bool:
        return super().head_fits(old, new) and len(new.labels) == len(old.labels)

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        several = settings.multi_label or any(isinstance(item.gold, list) for item in items)
        golds = [label for item in items for label in _gold(item, several)]
        labels: tuple[Label, ...] = settings.columns.labels or distinct(golds)
        column = items[0].detail.label
        if not 2 - several <= len(labels) <= _MOST_LABELS:
            raise InputError(
                f"The column {column!r} holds {len(labels):,} distinct label(s), and a classifier "
                f"takes 2 to {_MOST_LABELS:,}. Check data.label_column; for numbers, use "
                "finetune:regress."
            )
        share = min(max(len(golds), 1) / len(items) / len(labels), 0.5) if several else 0.5
        return dataclasses.replace(settings, labels=labels, multi_label=several, share=share)

    @property
    def outputs(self) -> int:
        return len(self.settings.labels)

    def targets(self, items: Sequence[Item]) -> list[list[int]]:
        """The indices of each item's labels."""
        several, labels = self.settings.multi_label, self.label_list
        golds = ([] if item.gold is None else _gold(item, several) for item in items)
        return [
            sorted({labels.index(label, item.record.where) for label in gold})
            for item, gold in zip(items, golds, strict=True)
        ]

    def target(self, own: list[int]) -> np.ndarray:
        """An index or, with several labels, a row of flags."""
        if self.settings.multi_label:
            return np.bincount(own, minlength=self.outputs).astype(np.int32)
        return np.array(own[0] if own else 0, np.int32)

    @functools.cached_property
    def label_list(self) -> LabelList:
        return LabelList(self.settings.labels, self.settings.numbered)

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """By the names that `probabilities` and the metrics have."""
        return {str(label): index for index, label in enumerate(self.settings.labels)}

    def class_counts(self, items: Sequence[Item]) -> list[int]:
        return self._counts(self.targets(items)).tolist()

    def _counts(self, indices: Iterable[Iterable[int]]) -> np.ndarray:
        flat = np.fromiter(itertools.chain.from_iterable(indices), int)
        return np.bincount(flat, minlength=self.outputs)

    def init(self, key: jax.Array) -> Params:
        """Starting from even odds, the encoder would first learn only that most labels are off."""
        params, share = super().init(key), self.settings.share
        params["head"]["classifier"]["bias"] += math.log(share / (1 - share))
        return params

    def loss_term(self, scores: jax.Array, batch: Batch) -> Term:
        weights_C, target = jnp.array(self.class_weights or [1.0] * self.outputs), batch["target"]
        if self.settings.multi_label:
            chex.assert_equal_shape([scores, target])
            losses_BC = optax.sigmoid_binary_cross_entropy(scores, target)
            losses_B = (losses_BC * jnp.where(target, weights_C, 1)).mean(-1)
        else:
            losses_B = optax.softmax_cross_entropy_with_integer_labels(scores, target)
            losses_B *= weights_C[target]
        return Term(jnp.where(in_use(batch), losses_B, 0).sum(), in_use(batch).sum())

    def answers(self, scores: jax.Array, batch: Batch) -> jax.Array:
        return jax.nn.sigmoid(scores) if self.settings.multi_label else jax.nn.softmax(scores)

    def decode(self, item: Item, answered: Answered) -> Prediction:
        odds = answered[0][1]
        probabilities = dict(zip(map(str, self.settings.labels), odds.tolist(), strict=True))
        return self._named(self.gist(odds)[0]) | {"probabilities": probabilities}

    def _named(self, chosen: np.ndarray) -> Prediction:
        labels = [self.settings.labels[index] for index in chosen.tolist()]
        return {"labels": labels} if self.settings.multi_label else {"label": labels[0]}

    def _chosen(self, prediction: Prediction) -> list[Label]:
        return prediction["labels"] if self.settings.multi_label else [prediction["label"]]

    def cells(self, prediction: Prediction) -> Prediction:
        labels = self._chosen(prediction)
        odds = [round(prediction["probabilities"][str(label)], 6) for label in labels]
        if not self.settings.multi_label:
            return {"label": labels[0], "probability": odds[0]}
        # As `task.multi_label` reads a cell again, where a blank is unlabelled and `[]` is none.
        plain = labels and not any(re.search("[,;|]", str(label)) for label in labels)
        listed = "; ".join(map(str, labels)) if plain else labels
        return {"labels": listed, "probabilities": "; ".join(map(str, odds))}

    def gist(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chosen labels' indices, and their probabilities."""
        several = self.settings.multi_label
        chosen = np.flatnonzero(answers > 0.5) if several else answers.argmax(0, keepdims=True)
        return chosen, answers[chosen]

    def verdict(self, item: Item, answered: Answered) -> Prediction:
        chosen, odds = answered[0][1]
        return self._named(chosen) | {"odds": odds}

    @property
    def metrics(self) -> tuple[str, ...]:
        several = self.settings.multi_label
        return ("f1", "micro_f1", "accuracy") if several else ("accuracy", "f1", "matthews")

    def _found(self, predictions: Sequence[Prediction]) -> list[list[int]]:
        return [[self._indices[str(label)] for label in self._chosen(p)] for p in predictions]

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        labels, gold, found = self.settings.labels, self.targets(items), self._found(predictions)
        shared = (set(a).intersection(b) for a, b in zip(gold, found, strict=True))
        right, given, wanted = counts = np.array([self._counts(x) for x in (shared, found, gold)])
        reports = [f1_report(*own) for own in counts.T.tolist()]
        details: dict[str, Any] = {"by_label": dict(zip(map(str, labels), reports, strict=True))}
        accuracy = sum(map(operator.eq, gold, found)) / len(items)
        total = sum(report["f1"] for report in reports)
        if self.settings.multi_label:
            outcomes = np.array([right, wanted - right, given - right]).T.tolist()
            details["confusion"] = {
                str(label): dict(zip(("right", "missed", "extra"), own, strict=True))
                for label, own in zip(labels, outcomes, strict=True)
            }
            micro = f1_report(*counts.sum(1).tolist())["f1"]
            return {"f1": total / self.outputs, "micro_f1": micro, "accuracy": accuracy} | details
        details["confusion"] = confusion(labels, zip(*map(np.ravel, (gold, found)), strict=True))
        # As in scikit-learn, a label that neither side has is no part of the mean.
        f1 = reports[1]["f1"] if self.outputs == 2 else total / np.count_nonzero(given + wanted)
        return {"accuracy": accuracy, "f1": float(f1), "matthews": _matthews(*counts)} | details

    def review(self, items: Sequence[Item], verdicts: Sequence[Prediction]) -> dict[str, Any]:
        """With several labels, a mistake is as confident as the surest label that is wrong."""

        def named(indices: list[int]) -> str:
            return "; ".join(str(self.settings.labels[index]) for index in indices)

        def mistakes() -> Iterator[Mistake]:
            golds, founds = self.targets(items), self._found(verdicts)
            for item, verdict, gold, found in zip(items, verdicts, golds, founds, strict=True):
                odds = zip(found, verdict["odds"].tolist(), strict=True)
                if wrong := [probability for index, probability in odds if index not in gold]:
                    yield Mistake(max(wrong), "\n".join(item.texts), named(gold), named(found))

        counts = self.measure(items, verdicts)["confusion"]
        return review(counts, mistakes(), square=not self.settings.multi_label)


def _matthews(right: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> float:
    """From each label's counts. scikit-learn's would build a matrix of all labels by all."""
    total, given, wanted = float(wanted.sum()), given.astype(float), wanted.astype(float)
    spread = (total**2 - given @ given) * (total**2 - wanted @ wanted)
    return float((right.sum() * total - given @ wanted) / spread**0.5) if spread else 0.0

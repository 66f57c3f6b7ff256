"""Classification of a text or a pair, with one label or several."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.data.labelled import tables
from clozejax.data.labelled.items import Item, Label, as_label
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problems.problem import Term
from clozejax.problems.task_settings import TaskSettings
from clozejax.problems.tasks.labels import LabelList, class_weights, distinct
from clozejax.problems.tasks.overlap import f1_report
from clozejax.problems.tasks.pooled import PooledTask
from clozejax.problems.tasks.task import Answered, Prediction, in_use

log = logging.getLogger(__name__)

_MOST_LABELS = 10_000


def _gold(item: Item, several: bool) -> list[Label]:
    where = item.record.where
    return tables.several_labels(item.gold, where) if several else [as_label(item.gold, where)]


class Classify(PooledTask):
    format = tables.LABELS
    keys = ("task.multi_label", "task.class_weights")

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
        labels = distinct(label for item in items for label in _gold(item, several))
        column = items[0].detail.label
        if not 2 - several <= len(labels) <= _MOST_LABELS:
            raise InputError(
                f"The column {column!r} holds {len(labels):,} distinct label(s), and a classifier "
                f"takes 2 to {_MOST_LABELS:,}. Check data.label_column; for numbers, use "
                "finetune:regress."
            )
        if len({str(label).casefold() for label in labels}) < len(labels):
            log.warning("Some labels differ only in letter case. They are separate classes.")
        shown = ", ".join(map(str, labels[:20])) + ", …" * (len(labels) > 20)
        log.info("%d labels in the column %r: %s.", len(labels), column, shown)
        return dataclasses.replace(settings, labels=labels, multi_label=several)

    @property
    def outputs(self) -> int:
        return len(self.settings.labels)

    def targets(self, items: Sequence[Item]) -> np.ndarray:
        """An index for each item or, with several labels, a row of flags."""
        several, labels = self.settings.multi_label, self.label_list
        targets = np.zeros((len(items), self.outputs) if several else len(items), np.int32)
        for at, item in enumerate(items):
            if item.gold is not None:
                indices = [labels.index(gold, item.record.where) for gold in _gold(item, several)]
                targets[(at, indices) if several else at] = 1 if several else indices[0]
        return targets

    @property
    def label_list(self) -> LabelList:
        return LabelList(self.settings.labels, self.settings.numbered)

    def class_counts(self, items: Sequence[Item]) -> list[int]:
        targets = self.targets(items)
        if self.settings.multi_label:
            return targets.sum(0).tolist()
        return np.bincount(targets, minlength=self.outputs).tolist()

    def term(self, scores: jax.Array, batch: Batch) -> Term:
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
        labels, odds = self.settings.labels, answered[0][1]
        probabilities = dict(zip(map(str, labels), odds.tolist(), strict=True))
        if self.settings.multi_label:
            chosen = [labels[index] for index in np.flatnonzero(odds > 0.5)]
            return {"labels": chosen, "probabilities": probabilities}
        return {"label": labels[odds.argmax()], "probabilities": probabilities}

    @property
    def metrics(self) -> tuple[str, ...]:
        several = self.settings.multi_label
        return ("f1", "micro_f1", "accuracy") if several else ("accuracy", "f1", "matthews")

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        from sklearn import metrics

        several, gold = self.settings.multi_label, self.targets(items)
        odds = np.array([list(prediction["probabilities"].values()) for prediction in predictions])
        found = odds > 0.5 if several else odds.argmax(-1)
        flags = [x > 0 if several else x[:, None] == np.arange(self.outputs) for x in (gold, found)]
        by_label = {
            str(label): f1_report(*(int(x.sum()) for x in (wanted & got, got, wanted)))
            for label, wanted, got in zip(self.settings.labels, flags[0].T, flags[1].T, strict=True)
        }
        reports = list(by_label.values())
        # As in scikit-learn, a single label that neither side has is no part of the mean.
        occurring = (flags[0] | flags[1]).any(0)
        macro = sum(r["f1"] for r in reports) / (self.outputs if several else int(occurring.sum()))
        accuracy = float((flags[0] == flags[1]).all(-1).mean())
        if several:
            micro = f1_report(*(int(x.sum()) for x in (flags[0] & flags[1], flags[1], flags[0])))
            return {
                "f1": macro,
                "micro_f1": micro["f1"],
                "accuracy": accuracy,
                "by_label": by_label,
            }
        return {
            "accuracy": accuracy,
            "f1": reports[1]["f1"] if self.outputs == 2 else macro,
            "matthews": float(metrics.matthews_corrcoef(gold, found)) if occurring.sum() > 1 else 0,
            "by_label": by_label,
        }

"""A number for a text or a pair."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.classify import reader as tables
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.reader import Item
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Prediction, in_use


def correlations(gold: Any, found: Any) -> dict[str, float]:
    from scipy import stats

    varied = np.ptp(gold) > 0 and np.ptp(found) > 0
    return {
        "pearson": float(stats.pearsonr(gold, found).statistic) if varied else 0.0,
        "spearman": float(stats.spearmanr(gold, found).statistic) if varied else 0.0,
    }


class Regress(PooledTask):
    """Targets are standardised, so that one rate suits prices and probabilities alike."""

    format = tables.NUMBERS
    takes_one_output = True

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        values = np.array([item.gold for item in items])
        return dataclasses.replace(
            settings,
            centre=float(values.mean()),
            spread=float(values.std()) or 1.0,
            bounds=(float(values.min()), float(values.max())),
        )

    @property
    def outputs(self) -> int:
        return 1

    def targets(self, items: Sequence[Item]) -> np.ndarray:
        values = np.array([item.gold or 0.0 for item in items])
        return ((values - self.settings.centre) / self.settings.spread).astype(np.float32)

    def loss_term(self, scores: jax.Array, batch: Batch) -> Term:
        chex.assert_equal_shape([scores[:, 0], batch["target"]])
        errors_B = jnp.where(in_use(batch), scores[:, 0] - batch["target"], 0)
        return Term((errors_B**2).sum(), in_use(batch).sum())

    def decode(self, item: Item, answered: Answered) -> Prediction:
        value = float(answered[0][1][0]) * self.settings.spread + self.settings.centre
        return {"label": self.activated(value)}

    @property
    def metrics(self) -> tuple[str, ...]:
        return "pearson", "spearman"

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        gold = np.array([item.gold for item in items])
        found = np.array([prediction["label"] for prediction in predictions])
        return correlations(gold, found) | {"rmse": float(np.sqrt(np.mean((gold - found) ** 2)))}

"""How a task measures its predictions, and the arithmetic that several tasks share."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from clozejax.tasks.reader import E
from clozejax.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from clozejax.tasks.task import Outputs, Prediction, Task

T = TypeVar("T", bound="Task[Any]")
Report = dict[str, Any]
"""Metrics by name, and any details, as `evaluate` prints them."""
MOST_LOGITS = 20_000_000
"""No more logits than this, examples times labels, are held in memory to fit something to them."""


@dataclasses.dataclass(frozen=True)
class Metrics(abc.ABC, Generic[T, E]):
    """A subclass needs only `names` and `compute`."""

    task: T

    names: ClassVar[tuple[str, ...]] = ()
    """The metrics that the best model can be chosen by, where more is better. The first is the
    default."""

    def names_for(self, examples: Sequence[E]) -> tuple[str, ...]:
        """Returns the `names`, where those depend on the data."""
        return self.names

    @abc.abstractmethod
    def compute(self, examples: Sequence[E], predictions: "Sequence[Prediction]") -> Report:
        """Returns each of the named metrics, and any details."""

    def uncertainty(self, examples: Sequence[E], predictions: "Sequence[Prediction]") -> Report:
        """Returns what `evaluate` says of how far its figures can be trusted, if anything."""
        return {}

    def error_analysis(self, examples: Sequence[E], predictions: "Sequence[Prediction]") -> Report:
        """Returns what the report shows of the mistakes, if anything."""
        return {}

    def tune(self, examples: Sequence[E], outputs: "Sequence[Outputs]") -> TaskSettings:
        """Returns the settings with what the validation data decides, such as a threshold."""
        return self.task.settings

    def decode(self, example: E, outputs: "Outputs") -> "Prediction":
        """Returns what `compute` needs of a prediction. It is kept for every example."""
        return self.task.decode(example, outputs)


def f1_report(true_positives: int, predicted: int, support: int) -> dict[str, float]:
    return {
        "f1": 2 * true_positives / max(predicted + support, 1),
        "precision": true_positives / max(predicted, 1),
        "recall": true_positives / max(support, 1),
        "support": support,
    }


def correlations(labels: Sequence[float], predictions: Sequence[float]) -> dict[str, float]:
    from scipy import stats

    if not (np.ptp(labels) > 0 and np.ptp(predictions) > 0):
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(stats.pearsonr(labels, predictions).statistic),
        "spearman": float(stats.spearmanr(labels, predictions).statistic),
    }

"""A classifier's accuracy, F1 and Matthews correlation, and its most confident mistakes."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.error_analysis import Mistake, confusion, summarise_errors
from clozejax.tasks.metrics import Metrics, Report, f1_report
from clozejax.tasks.task import Outputs, Prediction

if TYPE_CHECKING:
    from clozejax.tasks.classify.task import Classify  # noqa: F401


def count_labels(indices: Iterable[Iterable[int]], size: int) -> np.ndarray:
    return np.bincount(np.fromiter(itertools.chain.from_iterable(indices), int), minlength=size)


def _matthews(right: np.ndarray, predicted: np.ndarray, wanted: np.ndarray) -> float:
    """Computes it from each label's counts, without a matrix of all labels by all."""
    total, predicted, wanted = float(wanted.sum()), predicted.astype(float), wanted.astype(float)
    spread = (total**2 - predicted @ predicted) * (total**2 - wanted @ wanted)
    return float((right.sum() * total - predicted @ wanted) / spread**0.5) if spread else 0.0


class ClassifyMetrics(Metrics["Classify", ClassExample]):
    """Of a prediction it keeps only the chosen labels' indices, and their probabilities."""

    def names_for(self, examples: Sequence[ClassExample]) -> tuple[str, ...]:
        if self.task.settings.multi_label:
            return "f1", "micro_f1", "accuracy"
        return "accuracy", "f1", "matthews"

    def compact(self, output: np.ndarray) -> Prediction:
        chosen = self.task.choose(output)
        return {"indices": chosen, "probabilities": output[chosen].tolist()}

    def decode(self, example: ClassExample, outputs: Outputs) -> Prediction:
        return outputs[0][1]

    def compute(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> Report:
        labels = list(map(str, self.task.settings.labels))
        targets, chosen = self.task.targets(examples), [x["indices"] for x in predictions]
        shared = (set(a).intersection(b) for a, b in zip(targets, chosen, strict=True))
        counts = np.array([count_labels(x, len(labels)) for x in (shared, chosen, targets)])
        right, predicted, wanted = counts
        reports = [f1_report(*column) for column in counts.T.tolist()]
        details: Report = {"by_label": dict(zip(labels, reports, strict=True))}
        accuracy = sum(map(operator.eq, targets, chosen)) / len(examples)
        f1_sum = sum(report["f1"] for report in reports)
        if self.task.settings.multi_label:
            outcomes = np.array([right, wanted - right, predicted - right]).T.tolist()
            details["confusion"] = {
                label: dict(zip(("right", "missed", "extra"), row, strict=True))
                for label, row in zip(labels, outcomes, strict=True)
            }
            micro = f1_report(*counts.sum(1).tolist())["f1"]
            return {"f1": f1_sum / len(labels), "micro_f1": micro, "accuracy": accuracy} | details
        pairs = ((a[0], b[0]) for a, b in zip(targets, chosen, strict=True))
        details["confusion"] = confusion(labels, pairs)
        # As in scikit-learn, a label that neither side has is no part of the mean.
        f1 = reports[1]["f1"] if len(labels) == 2 else f1_sum / np.count_nonzero(predicted + wanted)
        return {"accuracy": accuracy, "f1": float(f1), "matthews": _matthews(*counts)} | details

    def error_analysis(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> Report:
        """With several labels, a mistake is as confident as the surest label that is wrong."""
        settings, targets = self.task.settings, self.task.targets(examples)

        def names(indices: list[int]) -> str:
            return "; ".join(str(settings.labels[index]) for index in indices)

        def mistakes() -> Iterator[Mistake]:
            for example, target, prediction in zip(examples, targets, predictions, strict=True):
                chosen = prediction["indices"]
                pairs = zip(chosen, prediction["probabilities"], strict=True)
                if wrong := [probability for index, probability in pairs if index not in target]:
                    text = "\n".join(example.texts)
                    yield Mistake(max(wrong), text, names(target), names(chosen))

        counts = self.compute(examples, predictions)["confusion"]
        return summarise_errors(counts, mistakes(), square=not settings.multi_label)

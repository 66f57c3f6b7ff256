"""A classifier's accuracy, F1 and Matthews correlation, and its most confident mistakes."""

import dataclasses
import heapq
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clozejax.tasks.classify.calibration import calibrate
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.classify.intervals import Outcome, intervals, label_counts, metrics_from_counts
from clozejax.tasks.error_analysis import Mistake, confusion, summarise_errors
from clozejax.tasks.metrics import Metrics, Report, f1_report
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Outputs, Prediction

if TYPE_CHECKING:
    from clozejax.tasks.classify.task import Classify  # noqa: F401

# The list of doubtful labels has room for a tenth of the examples, within these bounds.
_FEWEST_DOUBTS, _MOST_DOUBTS = 20, 1000


@dataclasses.dataclass(frozen=True)
class ClassifyMetrics(Metrics["Classify", ClassExample]):
    """Of a prediction it keeps only the chosen labels' indices, and their probabilities."""

    folds: int = 0
    """If the predictions come from cross-validation, in how many folds."""

    def names_for(self, examples: Sequence[ClassExample]) -> tuple[str, ...]:
        if self.task.settings.multi_label:
            return "f1", "micro_f1", "accuracy"
        return "accuracy", "f1", "matthews"

    def of_logits(self, logits_C: np.ndarray) -> Prediction:
        probabilities_C = self.task.probabilities(logits_C)
        chosen = self.task.choose(probabilities_C)
        return {"indices": chosen, "probabilities": probabilities_C[chosen].tolist()}

    def decode(self, example: ClassExample, outputs: Outputs) -> Prediction:
        return self.of_logits(self.task.join_windows(outputs))

    def tune(self, examples: Sequence[ClassExample], outputs: Sequence[Outputs]) -> TaskSettings:
        task = self.task
        if not task.settings.windows:
            # A run that began before format version 4 goes on to the model that it would have had.
            return task.settings
        logits_NC = np.array(list(map(task.join_windows, outputs)))
        calibration = calibrate(logits_NC, task.flags(examples), task.settings.multi_label)
        return dataclasses.replace(task.settings, temperature=calibration.temperature)

    def _outcomes(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> list[Outcome]:
        pairs = zip(self.task.targets(examples), predictions, strict=True)
        return [(tuple(target), tuple(prediction["indices"])) for target, prediction in pairs]

    def _names(self, indices: Sequence[int]) -> str:
        return "; ".join(str(self.task.settings.labels[index]) for index in indices)

    def compute(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> Report:
        settings, outcomes = self.task.settings, self._outcomes(examples, predictions)
        labels = list(map(str, settings.labels))
        right, predicted, wanted = counts_3C = label_counts(outcomes, len(labels))
        figures = metrics_from_counts(counts_3C, settings.multi_label)
        figures["accuracy"] = np.array([target == chosen for target, chosen in outcomes]).mean()
        report: Report = {name: float(figures[name]) for name in self.names_for(examples)}
        by_label = (f1_report(*column) for column in counts_3C.T.tolist())
        report["by_label"] = dict(zip(labels, by_label, strict=True))
        if not settings.multi_label:
            return report | {"confusion": confusion(labels, ((a, b) for (a,), (b,) in outcomes))}
        rows = np.array([right, wanted - right, predicted - right]).T.tolist()
        report["confusion"] = {
            label: dict(zip(("right", "missed", "extra"), row, strict=True))
            for label, row in zip(labels, rows, strict=True)
        }
        return report

    def uncertainty(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> Report:
        """Returns each metric's 95% interval, and the labels that no example here has."""
        settings, outcomes = self.task.settings, self._outcomes(examples, predictions)
        measured = {index for target, _ in outcomes for index in target}
        size: float = len({example.texts for example in examples})
        if self.folds:
            # The folds' errors are correlated, so the usual interval is too narrow (Bates et al.,
            # 2024). Each example counts as half.
            size /= 2
        bounds = intervals(outcomes, len(settings.labels), settings.multi_label, size)
        if self.folds:
            # The final model has more examples than a fold's. Errors fall at best with their root.
            remaining = math.sqrt(1 - 1 / self.folds)
            bounds = {
                name: [low, 1 - (1 - high) * remaining] for name, (low, high) in bounds.items()
            }
        unmeasured = [label for at, label in enumerate(settings.labels) if at not in measured]
        return {"intervals": bounds, "unmeasured": unmeasured}

    def doubtful_labels(
        self, examples: Sequence[ClassExample], held_out_logits_NC: np.ndarray
    ) -> list[Report]:
        """Lists the examples whose label is less likely than a guess, the least likely first."""
        task, doubts = self.task, []
        for example, target, logits_C in zip(
            examples, task.targets(examples), held_out_logits_NC, strict=True
        ):
            probabilities_C = task.probabilities(logits_C)
            if (chosen := task.choose(probabilities_C)) == target:
                continue
            if task.settings.multi_label:
                has_C = np.isin(range(task.num_outputs), target)
                probability = np.where(has_C, probabilities_C, 1 - probabilities_C).min()
            else:
                probability = probabilities_C[target[0]]
            if probability >= 1 / task.num_outputs:
                continue
            text, names = "\n".join(example.texts), map(self._names, (target, chosen))
            doubts.append((Mistake(float(probability), text, *names), example.record.where))
        room = min(max(len(examples) // 10, _FEWEST_DOUBTS), _MOST_DOUBTS)
        return [
            doubt.to_json() | {"where": where} for doubt, where in heapq.nsmallest(room, doubts)
        ]

    def error_analysis(
        self, examples: Sequence[ClassExample], predictions: Sequence[Prediction]
    ) -> Report:
        """With several labels, a mistake is as confident as the surest label that is wrong."""
        uncertainty = {"examples": len(examples)} | self.uncertainty(examples, predictions)
        settings, targets = self.task.settings, self.task.targets(examples)

        def mistakes() -> Iterator[Mistake]:
            for example, target, prediction in zip(examples, targets, predictions, strict=True):
                chosen = prediction["indices"]
                pairs = zip(chosen, prediction["probabilities"], strict=True)
                if wrong := [probability for index, probability in pairs if index not in target]:
                    text = "\n".join(example.texts)
                    yield Mistake(max(wrong), text, self._names(target), self._names(chosen))

        counts = self.compute(examples, predictions)["confusion"]
        summary = summarise_errors(counts, mistakes(), square=not settings.multi_label)
        return summary | uncertainty

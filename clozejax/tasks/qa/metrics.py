"""Exact match and F1 as SQuAD 2.0's scorer has them, and the threshold for giving no answer."""

import collections
import dataclasses
import re
import string
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clozejax.tasks.metrics import Metrics, Report, f1_report
from clozejax.tasks.qa.reader import QaExample
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Outputs, Prediction

if TYPE_CHECKING:
    from clozejax.tasks.qa.task import QuestionAnswering  # noqa: F401

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _words(answer: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def answer_scores(answer: str, references: Iterable[str]) -> tuple[float, float]:
    """Returns the exact match and the F1, each against the reference that suits it best."""
    words, exact, f1 = _words(answer), 0.0, 0.0
    for reference in list(filter(None, map(_words, references))) or [[]]:
        shared = (collections.Counter(words) & collections.Counter(reference)).total()
        exact = max(exact, float(words == reference))
        f1 = max(f1, exact, f1_report(shared, len(words), len(reference))["f1"])
    return exact, f1


def _scores(answer: str, example: QaExample) -> tuple[float, float]:
    return answer_scores(answer, (reference.text for reference in example.answers))


def _means(scores: np.ndarray) -> dict[str, float]:
    return dict(zip(("exact_match", "f1"), scores.mean(0).tolist(), strict=True))


class QaMetrics(Metrics["QuestionAnswering", QaExample]):
    names = ("f1", "exact_match")

    def compute(self, examples: Sequence[QaExample], predictions: Sequence[Prediction]) -> Report:
        scores = np.array(list(map(_scores, (x["answer"] for x in predictions), examples)))
        report: Report = _means(scores)
        answerable = np.array([bool(example.answers) for example in examples])
        if answerable.any() and not answerable.all():
            report["answerable"] = _means(scores[answerable])
            report["unanswerable"] = _means(scores[~answerable])
        return report

    def tune(self, examples: Sequence[QaExample], outputs: Sequence[Outputs]) -> TaskSettings:
        """Sets the threshold that gives these questions the best F1."""
        settings, gains = self.task.settings, collections.defaultdict[float, float](float)
        for example, windows in zip(examples, outputs, strict=True):
            if windows and settings.null_threshold is not None:
                start, end, null_margin = self.task.best_span(example, windows)
                answer = example.context[start:end]
                gains[float(null_margin)] += _scores(answer, example)[1] - _scores("", example)[1]
        if not gains:
            return settings
        margins = sorted(gains)
        answered = int(np.argmax(np.cumsum([0, *(gains[margin] for margin in margins)])))
        edges = [margins[0] - 2, *margins, margins[-1] + 2]
        threshold = (edges[answered] + edges[answered + 1]) / 2
        return dataclasses.replace(settings, null_threshold=threshold)

"""Classifying with no training: a label is as likely as the text entails a sentence about it."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import softmax

from clozejax.errors import InputError, flag, require
from clozejax.io.record import check_text
from clozejax.model.predicting import Predictor
from clozejax.tasks import TASKS
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.classify.task import Classify
from clozejax.tasks.reader import Example
from clozejax.tasks.settings import Columns, TaskSettings
from clozejax.tasks.task import Instance, Outputs, Prediction, token_ids
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_HYPOTHESIS = "This example is {}."
_PAIRS_AT_ONCE = 2**14


def _entailment_index(settings: TaskSettings) -> int | None:
    names = (str(label).casefold() for label in settings.labels)
    return next((index for index, name in enumerate(names) if name.startswith("entail")), None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ZeroShot(Classify):
    """Its settings are those of a classifier of single texts, and its head is that of `trained`."""

    trained: TaskSettings
    hypothesis: str

    num_texts = 2

    @property
    def num_outputs(self) -> int:
        return len(self.trained.labels)

    def encode(self, tokenizer: Tokenizer, examples: Sequence[ClassExample]) -> list[Instance]:
        """Makes an instance for each label. Only the text is cut to fit."""
        sentences = [self.hypothesis.replace("{}", str(label)) for label in self.settings.labels]
        hypotheses, limit = tokenizer.ids(sentences), self.settings.max_length
        room = self.template.room(limit, 2)
        least_room = room - max(map(len, hypotheses))
        require(
            least_room > 0,
            f"{flag('template')} with a label leaves no room for text in {limit} tokens.",
        )
        texts = [ids for (ids,) in token_ids(tokenizer, examples)]
        if cut := sum(len(ids) > least_room for ids in texts):
            log.warning("%d of %d examples were cut to %d tokens.", cut, len(texts), limit)
        pairs = (
            (index, [self.template.cut(ids, room - len(hypothesis)), hypothesis])
            for index, ids in enumerate(texts)
            for hypothesis in hypotheses
        )
        return [Instance(index, self.template.length(ids), (ids, [])) for index, ids in pairs]

    def join_windows(self, outputs: Outputs) -> np.ndarray:
        """The labels compete by their logits of entailment. One alone meets its contradiction.

        As in `transformers`, that is the first output, or the last if entailment is the first.
        """
        logits, entails = np.array([row for _, row in outputs]), _entailment_index(self.trained)
        if len(logits) > 1:
            return logits[:, entails]
        return logits[0, np.array([entails, 0 if entails else -1])]

    def probabilities(self, logits_C: np.ndarray) -> np.ndarray:
        return softmax(logits_C / self.trained.temperature)[: len(self.settings.labels)]


class _ZeroShotPredictor(Predictor):
    def predict(self, examples: Sequence[Example]) -> Iterator[Prediction]:
        size = max(_PAIRS_AT_ONCE // len(self.task.settings.labels), 1)
        for start in range(0, len(examples), size):
            yield from super().predict(examples[start : start + size])


def _candidates(labels: str | Iterable[str]) -> tuple[str, ...]:
    option, names = flag("labels"), list[str]()
    require(isinstance(labels, Iterable), f"{option} must be a list of words, not {labels!r:.40}.")
    for label in filter(str.strip, labels.split(",")) if isinstance(labels, str) else labels:
        if not isinstance(label, str) or not label.strip():
            raise InputError(f"A label must be a word or a phrase, not {label!r:.40}.")
        names.append(check_text(str(label).strip(), option))
        require(names.count(names[-1]) == 1, f"{option} has {names[-1]!r} twice.")
    require(names, f"{option} needs at least one label, as in {flag('labels', 'sport,politics')}.")
    return tuple(names)


def check_entails(settings: TaskSettings | None) -> None:
    """Refuses a model that cannot tell whether one text entails another."""
    wanted = (
        f"{flag('labels')} needs a model that was fine-tuned on entailment, such as "
        "hf:cross-encoder/nli-MiniLM2-L6-H768."
    )
    if not settings or TASKS[settings.name] is not Classify:
        has = f"a head for {settings.name}" if settings else "no head for a task"
        raise InputError(f"{wanted} This one has {has}.")
    require(settings.columns.texts != 1, f"{wanted} This one was trained on single texts.")
    require(
        len(settings.labels) > 1 and _entailment_index(settings) is not None,
        f"{wanted} This one has no label 'entailment', only {list(settings.labels)!s:.200}. If one "
        "of those means that, name it so: in id2label of its config.json, or with data.labels "
        "when you fine-tune.",
    )


def zero_shot(predictor: Predictor, labels: str | Iterable[str], template: str | None) -> Predictor:
    """Returns a predictor that chooses among the labels. A string lists them with commas."""
    template = _HYPOTHESIS if template is None else template
    require(
        isinstance(template, str) and "{}" in check_text(template, flag("template")),
        f"{flag('template')} must have {{}} where the label goes, as in {_HYPOTHESIS!r}",
    )
    old, trained = predictor.task, predictor.task.settings
    settings = TaskSettings(
        trained.name,
        trained.max_length,
        _candidates(labels),
        columns=Columns(trained.columns.text, texts=1),
        head=trained.head,
        frozen=trained.frozen,
    )
    task = _ZeroShot(old.encoder, old.template, settings, trained=trained, hypothesis=template)
    return _ZeroShotPredictor(task, predictor.tokenizer, predictor.runner)

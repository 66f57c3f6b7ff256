"""Classifying with no training: a label is as likely as the text entails a sentence about it."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy.special import softmax

from clozejax.errors import InputError, require
from clozejax.io.files import check_text
from clozejax.layers.architecture import Batch
from clozejax.model.predicting import Predictor
from clozejax.tasks.classify.task import Classify
from clozejax.tasks.reader import Columns, Item
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Instance, Prediction, pieces_of
from clozejax.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from clozejax.model.model import Model

log = logging.getLogger(__name__)

_TEMPLATE = "This example is {}."
_PAIRS_AT_ONCE = 2**14


def _entailment(settings: TaskSettings) -> int | None:
    names = (str(label).casefold() for label in settings.labels)
    return next((index for index, name in enumerate(names) if name.startswith("entail")), None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ZeroShot(Classify):
    """Its settings are those of a classifier of single texts, and its head is that of `trained`."""

    trained: TaskSettings
    hypothesis: str

    @property
    def outputs(self) -> int:
        return len(self.trained.labels)

    @property
    def num_texts(self) -> int:
        return 2

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        """One for each label. Only the text is cut to fit."""
        sentences = [self.hypothesis.replace("{}", str(label)) for label in self.settings.labels]
        hypotheses, limit = tokenizer.ids(sentences), self.settings.max_length
        room = self.template.room(limit, 2)
        least = room - max(map(len, hypotheses))
        require(least > 0, f"--template with a label leaves no room for text in {limit} tokens.")
        texts = [ids for (ids,) in pieces_of(tokenizer, items)]
        if cut := sum(len(ids) > least for ids in texts):
            log.warning("%d of %d examples were cut to %d tokens.", cut, len(texts), limit)
        pairs = (
            (index, [self.template.cut(ids, room - len(hypothesis)), hypothesis])
            for index, ids in enumerate(texts)
            for hypothesis in hypotheses
        )
        return [Instance(index, self.template.length(ids), (ids, [])) for index, ids in pairs]

    def answers(self, scores: jax.Array, batch: Batch) -> jax.Array:
        return scores

    def decode(self, item: Item, answered: Answered) -> Prediction:
        """The labels compete by their logits of entailment. One alone meets its contradiction.

        As in `transformers`, that is the first output, or the last if entailment is the first.
        """
        logits, entails = np.array([row for _, row in answered]), _entailment(self.trained)
        rivals = logits[:, entails]
        if len(rivals) == 1:
            rivals = logits[0, np.array([entails, 0 if entails else -1])]
        return super().decode(item, [(answered[0][0], softmax(rivals)[: len(logits)])])


class _ZeroShotPredictor(Predictor):
    def predictions(self, items: Sequence[Item]) -> Iterator[Prediction]:
        size = max(_PAIRS_AT_ONCE // len(self.task.settings.labels), 1)
        for start in range(0, len(items), size):
            yield from super().predictions(items[start : start + size])


def _candidates(labels: str | Iterable[str]) -> tuple[str, ...]:
    require(isinstance(labels, Iterable), f"labels must be a list of words, not {labels!r:.40}.")
    names: dict[str, None] = {}
    for label in filter(str.strip, labels.split(",")) if isinstance(labels, str) else labels:
        if not isinstance(label, str) or not label.strip():
            raise InputError(f"A label must be a word or a phrase, not {label!r:.40}.")
        name = check_text(str(label).strip(), "--labels")
        require(name not in names, f"--labels has {name!r} twice.")
        names[name] = None
    require(names, "--labels needs at least one label, as in --labels sport,politics.")
    return tuple(names)


def _check_entails(settings: TaskSettings | None) -> None:
    wanted = (
        "--labels needs a model that was fine-tuned on entailment, such as "
        "hf:cross-encoder/nli-MiniLM2-L6-H768."
    )
    if not settings or settings.name != "classify":
        has = f"a head for {settings.name}" if settings else "no head for a task"
        raise InputError(f"{wanted} This one has {has}.")
    require(settings.columns.texts != 1, f"{wanted} This one was trained on single texts.")
    require(
        len(settings.labels) > 1 and _entailment(settings) is not None,
        f"{wanted} This one has no label 'entailment', only {list(settings.labels)!s:.200}. If one "
        "of those means that, name it so: in id2label of its config.json, or with data.labels "
        "when you fine-tune.",
    )


def predictor_for(
    model: "Model", labels: str | Iterable[str] | None, template: str | None, **options: Any
) -> Predictor:
    """The model's own or, with `labels`, one that chooses among them. Commas part a string."""
    if labels is None:
        require(template is None, "--template needs --labels.")
        return model._predictor.configured(**options)
    template = _TEMPLATE if template is None else template
    require(
        isinstance(template, str) and "{}" in check_text(template, "--template"),
        f"--template must have {{}} where the label goes, as in {_TEMPLATE!r}",
    )
    _check_entails(model._saved.config.task)
    predictor = model._predictor.configured(**options)
    own, trained = predictor.task, predictor.task.settings
    columns = Columns(trained.columns.text, texts=1)
    settings = TaskSettings("classify", trained.max_length, _candidates(labels), columns=columns)
    settings = dataclasses.replace(settings, head=trained.head, frozen=trained.frozen)
    task = _ZeroShot(own.encoder, own.template, settings, trained=trained, hypothesis=template)
    fields: dict[str, Any] = vars(predictor) | {"task": task}
    return _ZeroShotPredictor(**fields)

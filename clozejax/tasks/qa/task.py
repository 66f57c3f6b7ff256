"""Extractive question answering, over windows that cover a context of any length."""

import collections
import dataclasses
import json
import logging
import math
import re
import string
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.heads import Head
from clozejax.tasks.metrics import f1_report
from clozejax.tasks.qa import reader as squad
from clozejax.tasks.qa.heads import HIDDEN, EndGivenStart, IndependentEnds, Pointers
from clozejax.tasks.reader import Item, input_key
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Instance, Prediction, Task, Writer, in_use
from clozejax.text.template import Row
from clozejax.text.tokenizer import Encoded, Tokenizer

log = logging.getLogger(__name__)

# In tokens.
_STRIDE, _LONGEST_QUESTION, _LONGEST_ANSWER = 128, 64, 50
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def write_squad(_: TaskSettings, results: Iterable[tuple[Item, Prediction]]) -> Iterator[str]:
    answers: dict[str, str] = {}
    for item, prediction in results:
        if (name := str(prediction["id"])) in answers:
            raise InputError(f"{item.record.where}: the id {name!r} is used twice.")
        answers[name] = prediction["answer"]
    yield json.dumps(answers, ensure_ascii=False, indent=1)


def _words(answer: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def answer_scores(answer: str, golds: Iterable[str]) -> tuple[float, float]:
    """Exact match and F1 against the best gold answer, as SQuAD 2.0's scorer has them."""
    found, exact, f1 = _words(answer), 0.0, 0.0
    for gold in list(filter(None, map(_words, golds))) or [[]]:
        shared = (collections.Counter(found) & collections.Counter(gold)).total()
        exact = max(exact, float(found == gold))
        f1 = max(f1, exact, f1_report(shared, len(found), len(gold))["f1"])
    return exact, f1


class _Window(NamedTuple):
    question: np.ndarray
    pieces: np.ndarray
    offsets: np.ndarray
    answer: tuple[int, int] | None
    """Its first and last piece, if the window holds it whole."""


class QuestionAnswering(Task):
    format = squad.QUESTIONS
    heads: ClassVar[dict[str, type[Head]]] = {"linear": IndependentEnds, "xlnet": EndGivenStart}
    writers: ClassVar[dict[str, Writer]] = {"squad": write_squad}
    echoed = ("id",)
    preset: ClassVar[dict[str, Any]] = {"train.batch_size": 16}
    longest = 384
    lr_multiplier = 2.0

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        answerable = all(item.gold for item in items)
        return dataclasses.replace(settings, null_threshold=None if answerable else 0.0)

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Keeps the questions about one passage together."""
        return [[input_key(item.texts[1])] for item in items]

    @property
    def outputs(self) -> int:
        return 2

    @property
    def num_texts(self) -> int:
        return 2

    def _windows(self, item: Item, question: np.ndarray, context: Encoded) -> Iterator[_Window]:
        size = self.template.room(self.settings.max_length, 2) - len(question)
        stride, first, last = min(_STRIDE, max(size // 2, 1)), -1, -1
        if item.gold:
            text, start = item.gold[0]
            first = int(np.searchsorted(context.offsets[:, 1], start, "right"))
            last = int(np.searchsorted(context.offsets[:, 0], start + len(text))) - 1
        for at in range(0, max(len(context) - size, 0) + stride, stride) if len(context) else []:
            inside = at <= first <= last < at + size
            span = slice(at, at + size)
            answer = (first - at, last - at) if inside else None
            yield _Window(question, context.ids[span], context.offsets[span], answer)

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        most = min(_LONGEST_QUESTION, self.template.room(self.settings.max_length, 2) // 2)
        questions = tokenizer.ids([item.texts[0].strip() for item in items])
        if cut := sum(len(question) > most for question in questions):
            log.warning("%d question(s) were cut to %d tokens.", cut, most)
        texts = list(dict.fromkeys(item.texts[1] for item in items))
        contexts = dict(zip(texts, tokenizer.encode(texts), strict=True))
        return [
            Instance(index, self.template.length(window[:2]), window)
            for index, item in enumerate(items)
            for window in self._windows(item, questions[index][:most], contexts[item.texts[1]])
        ]

    def row(self, parts: _Window, length: int) -> Row:
        """`is_word` marks the context. A window without the answer points at the class token."""
        example, is_word = self.template.lay_out(parts[:2]), np.zeros(length, bool)
        context = np.flatnonzero(example.real)[len(parts.question) :]
        is_word[context] = True
        span = context[list(parts.answer)] if parts.answer else example.pool_positions[[0, 0]]
        return self.template.pad(example, length) | {
            "is_word": is_word,
            "span": span.astype(np.int32),
        }

    def sample(self) -> Row:
        return self.row(_Window(np.zeros(1, int), np.zeros(1, int), np.zeros((1, 2)), None), 8)

    def loss_term(self, scores: Pointers, batch: Batch) -> Term:
        logits_B2L, span_B2 = jnp.stack([scores.start_BL, scores.end_BL], 1), batch["span"]
        losses_B = optax.softmax_cross_entropy_with_integer_labels(logits_B2L, span_B2).mean(-1)
        if scores.unanswerable_B is not None:
            is_null_B = span_B2[:, 0] == batch["pool_positions"][:, 0]
            losses_B += optax.sigmoid_binary_cross_entropy(scores.unanswerable_B, is_null_B) / 2
        return Term(jnp.where(in_use(batch), losses_B, 0).sum(), in_use(batch).sum())

    def answers(self, scores: Pointers, batch: Batch) -> tuple[jax.Array, ...]:
        """The best span's first and last piece in the context, its score, and the null score."""
        start_BL, end_BL, in_context_BL = scores.start_BL, scores.end_BL, batch["is_word"]
        rows, length = start_BL.shape
        if scores.beam_BK is None or scores.beam_end_BKL is None:
            starts_BK = jnp.broadcast_to(jnp.arange(length), (rows, length))
            totals_BKL = start_BL[:, :, None] + end_BL[:, None]
            null_B = jnp.take_along_axis(start_BL + end_BL, batch["pool_positions"][:, :1], 1)[:, 0]
        else:
            starts_BK, null_B = scores.beam_BK, jnp.asarray(scores.unanswerable_B)
            start_BK = jnp.take_along_axis(jax.nn.log_softmax(start_BL), starts_BK, 1)
            totals_BKL = start_BK[..., None] + jax.nn.log_softmax(scores.beam_end_BKL)
        extent_BKL = jnp.arange(length) - starts_BK[..., None]
        possible_BKL = (extent_BKL >= 0) & (extent_BKL < _LONGEST_ANSWER) & in_context_BL[:, None]
        possible_BKL &= jnp.take_along_axis(in_context_BL, starts_BK, 1)[..., None]
        totals_BN = jnp.where(possible_BKL, totals_BKL, 4 * HIDDEN).reshape(rows, -1)
        beam_B, last_B = jnp.divmod(totals_BN.argmax(-1), length)
        first_B, shift_B = starts_BK[jnp.arange(rows), beam_B], in_context_BL.argmax(-1)
        return first_B - shift_B, last_B - shift_B, totals_BN.max(-1), null_B

    def _best(self, item: Item, answered: Answered) -> tuple[int, int, float]:
        """The best span's characters, and by how much "no answer" outscores it."""
        if not answered:
            return 0, 0, math.inf
        instance, (first, last, score, _) = max(answered, key=lambda window: window[1][2])
        start, end = int(instance.parts.offsets[first, 0]), int(instance.parts.offsets[last, 1])
        text = item.texts[1][start:end]
        start += len(text) - len(text.lstrip())
        null = min(float(answers[3]) for _, answers in answered)
        return start, start + len(text.strip()), null - (self.settings.head == "linear") * score

    def decode(self, item: Item, answered: Answered) -> Prediction:
        start, end, doubt = self._best(item, answered)
        threshold = self.settings.null_threshold
        if threshold is not None and doubt > threshold:
            start = end = 0
        return {"id": item.detail, "answer": item.texts[1][start:end], "start": start, "end": end}

    def cells(self, prediction: Prediction) -> Prediction:
        # A blank cell would be read again as a question that nobody has labelled.
        return super().cells(prediction) | {"answer": prediction["answer"] or squad.NO_ANSWER}

    def tuned(self, items: Sequence[Item], answered: Sequence[Answered]) -> TaskSettings:
        """With the threshold that gives these questions the best F1."""
        gains: dict[float, float] = collections.defaultdict(float)
        for item, windows in zip(items, answered, strict=True):
            if windows and self.settings.null_threshold is not None:
                start, end, doubt = self._best(item, windows)
                golds = [answer.text for answer in item.gold]
                given, withheld = (
                    answer_scores(a, golds)[1] for a in (item.texts[1][start:end], "")
                )
                gains[float(doubt)] += given - withheld
        if not gains:
            return self.settings
        doubts = sorted(gains)
        answering = int(np.argmax(np.cumsum([0, *(gains[doubt] for doubt in doubts)])))
        edges = [doubts[0] - 2, *doubts, doubts[-1] + 2]
        threshold = (edges[answering] + edges[answering + 1]) / 2
        return dataclasses.replace(self.settings, null_threshold=threshold)

    @property
    def metrics(self) -> tuple[str, ...]:
        return "f1", "exact_match"

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        pairs = zip(items, predictions, strict=True)
        scores = np.array([answer_scores(p["answer"], (a.text for a in i.gold)) for i, p in pairs])
        answerable = np.array([bool(item.gold) for item in items])

        def means(chosen: np.ndarray) -> dict[str, float]:
            return dict(zip(("exact_match", "f1"), chosen.mean(0).tolist(), strict=True))

        if answerable.all() or not answerable.any():
            return means(scores)
        kinds = {"answerable": scores[answerable], "unanswerable": scores[~answerable]}
        return means(scores) | {name: means(chosen) for name, chosen in kinds.items()}

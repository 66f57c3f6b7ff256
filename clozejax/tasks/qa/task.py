"""Extractive question answering, over windows that cover a context of any length."""

import dataclasses
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.heads import Head
from clozejax.tasks.qa.heads import HIDDEN, EndGivenStart, IndependentEnds, Pointers
from clozejax.tasks.qa.metrics import QaMetrics
from clozejax.tasks.qa.reader import NO_ANSWER, QaExample, QaReader
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    Task,
    TaskDefaults,
    Writer,
    is_example,
    sum_losses,
)
from clozejax.text.template import Row
from clozejax.text.tokenizer import Encoded, Tokenizer

log = logging.getLogger(__name__)

# In tokens.
_STRIDE, _LONGEST_QUESTION, _LONGEST_ANSWER = 128, 64, 50


def write_squad(
    settings: TaskSettings, results: Iterable[tuple[QaExample, Prediction]], first: int = 0
) -> Iterator[str]:
    answers: dict[str, str] = {}
    for example, prediction in results:
        if (name := str(prediction["id"])) in answers:
            raise InputError(f"{example.record.where}: the id {name!r} is used twice.")
        answers[name] = prediction["answer"]
    yield json.dumps(answers, ensure_ascii=False, indent=1)


class _Window(NamedTuple):
    question: np.ndarray
    context: np.ndarray
    offsets: np.ndarray
    answer: tuple[int, int] | None
    """Its first and last token, if the window holds it whole."""


class QuestionAnswering(Task[QaExample]):
    reader = QaReader
    metrics = QaMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {"linear": IndependentEnds, "xlnet": EndGivenStart}
    defaults = TaskDefaults(max_length=384, lr_multiplier=2.0, preset={"train.batch_size": 16})
    writers: ClassVar[Mapping[str, Writer]] = {"squad": Writer(write_squad, can_be_joined=False)}
    echoed = ("id",)
    num_outputs = num_texts = 2

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[QaExample]) -> TaskSettings:
        all_answerable = all(example.answers for example in examples)
        return dataclasses.replace(settings, null_threshold=None if all_answerable else 0.0)

    def _windows(
        self, example: QaExample, question: np.ndarray, context: Encoded
    ) -> Iterator[_Window]:
        if not len(context):
            return
        size = self.template.room(self.settings.max_length, 2) - len(question)
        stride, first, last = min(_STRIDE, max(size // 2, 1)), -1, -1
        if example.answers:
            text, start = example.answers[0]
            first = int(np.searchsorted(context.offsets[:, 1], start, "right"))
            last = int(np.searchsorted(context.offsets[:, 0], start + len(text))) - 1
        for at in range(0, max(len(context) - size, 0) + stride, stride):
            answer = (first - at, last - at) if at <= first <= last < at + size else None
            span = slice(at, at + size)
            yield _Window(question, context.ids[span], context.offsets[span], answer)

    def encode(self, tokenizer: Tokenizer, examples: Sequence[QaExample]) -> list[Instance]:
        limit = min(_LONGEST_QUESTION, self.template.room(self.settings.max_length, 2) // 2)
        questions = tokenizer.ids([example.texts[0].strip() for example in examples])
        if cut := sum(len(question) > limit for question in questions):
            log.warning("%d question(s) were cut to %d tokens.", cut, limit)
        texts = list(dict.fromkeys(example.context for example in examples))
        contexts = dict(zip(texts, tokenizer.encode(texts), strict=True))
        return [
            Instance(index, self.template.length([window.question, window.context]), window)
            for index, example in enumerate(examples)
            for window in self._windows(
                example, questions[index][:limit], contexts[example.context]
            )
        ]

    def row(self, inputs: _Window, length: int) -> Row:
        """`is_word` marks the context. A window without the answer points at the class token."""
        sequence = self.template.lay_out([inputs.question, inputs.context])
        context, is_word = (
            np.flatnonzero(sequence.real)[len(inputs.question) :],
            np.zeros(length, bool),
        )
        is_word[context] = True
        span = context[list(inputs.answer)] if inputs.answer else sequence.pool_positions[[0, 0]]
        fields = {"is_word": is_word, "span": span.astype(np.int32)}
        return self.template.pad(sequence, length) | fields

    def sample_row(self) -> Row:
        return self.row(_Window(np.zeros(1, int), np.zeros(1, int), np.zeros((1, 2)), None), 8)

    def loss_term(self, logits: Pointers, batch: Batch) -> Term:
        logits_B2L, span_B2 = jnp.stack([logits.start_BL, logits.end_BL], 1), batch["span"]
        losses_B = optax.softmax_cross_entropy_with_integer_labels(logits_B2L, span_B2).mean(-1)
        if logits.unanswerable_B is not None:
            is_null_B = span_B2[:, 0] == batch["pool_positions"][:, 0]
            losses_B += optax.sigmoid_binary_cross_entropy(logits.unanswerable_B, is_null_B) / 2
        return sum_losses(losses_B, is_example(batch))

    def outputs(self, logits: Pointers, batch: Batch) -> tuple[jax.Array, ...]:
        """Returns the best span's first and last token in the context, its score, and null's."""
        start_BL, end_BL, in_context_BL = logits.start_BL, logits.end_BL, batch["is_word"]
        rows, length = start_BL.shape
        if logits.beam_BK is None or logits.beam_end_BKL is None:
            starts_BK = jnp.broadcast_to(jnp.arange(length), (rows, length))
            totals_BKL = start_BL[:, :, None] + end_BL[:, None]
            null_B = jnp.take_along_axis(start_BL + end_BL, batch["pool_positions"][:, :1], 1)[:, 0]
        else:
            starts_BK, null_B = logits.beam_BK, jnp.asarray(logits.unanswerable_B)
            start_BK = jnp.take_along_axis(jax.nn.log_softmax(start_BL), starts_BK, 1)
            totals_BKL = start_BK[..., None] + jax.nn.log_softmax(logits.beam_end_BKL)
        extent_BKL = jnp.arange(length) - starts_BK[..., None]
        possible_BKL = (extent_BKL >= 0) & (extent_BKL < _LONGEST_ANSWER) & in_context_BL[:, None]
        possible_BKL &= jnp.take_along_axis(in_context_BL, starts_BK, 1)[..., None]
        totals_BN = jnp.where(possible_BKL, totals_BKL, 4 * HIDDEN).reshape(rows, -1)
        beam_B, last_B = jnp.divmod(totals_BN.argmax(-1), length)
        first_B, shift_B = starts_BK[jnp.arange(rows), beam_B], in_context_BL.argmax(-1)
        return first_B - shift_B, last_B - shift_B, totals_BN.max(-1), null_B

    def best_span(self, example: QaExample, outputs: Outputs) -> tuple[int, int, float]:
        """Returns the best span's characters, and by how much "no answer" outscores it."""
        if not outputs:
            return 0, 0, math.inf
        instance, (first, last, score, _) = max(outputs, key=lambda window: window[1][2])
        start, end = int(instance.inputs.offsets[first, 0]), int(instance.inputs.offsets[last, 1])
        text = example.context[start:end]
        start += len(text) - len(text.lstrip())
        null = min(float(output[3]) for _, output in outputs)
        # XLNet's head gives the odds of no answer directly.
        margin = null - score if self.settings.head == "linear" else null
        return start, start + len(text.strip()), margin

    def decode(self, example: QaExample, outputs: Outputs) -> Prediction:
        start, end, null_margin = self.best_span(example, outputs)
        threshold = self.settings.null_threshold
        if threshold is not None and null_margin > threshold:
            start = end = 0
        return {"id": example.id, "answer": example.context[start:end], "start": start, "end": end}

    def csv_cells(self, prediction: Prediction) -> Prediction:
        # A blank cell would be read again as a question that nobody has labelled.
        return super().csv_cells(prediction) | {"answer": prediction["answer"] or NO_ANSWER}

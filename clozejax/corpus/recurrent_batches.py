"""Batches for a model with memory: each sequence continues the same one of the step before.

A sequence starts with the tokens that it advances by, and goes on into a pair of texts. The second
text follows the first or, half of the time, comes from a random place.
"""

import math
from collections.abc import Sequence

import numpy as np

from clozejax.corpus.batches import SequencePlan, TokenSpan, backwards, lay_out
from clozejax.corpus.split import Split
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows


class RecurrentBatches:
    """Reads the text as a ring, at evenly spaced offsets from a start that the seed picks."""

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: SequencePlan,
        length: int,
        batch_size: int,
        seed: int | None,
    ) -> None:
        self._split, self._template, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        self._origin = 0 if seed is None else int(np.random.default_rng(seed).integers(len(split)))

    def __len__(self) -> int:
        return math.ceil(self.steps_per_epoch) * self._batch_size

    @property
    def steps_per_epoch(self) -> float:
        return len(self._split) / (self._plan.advance * self._batch_size)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        return stack_rows([self._sequence(step, row) for row in rows])

    def _read(self, offset: int, count: int, reverse: bool) -> TokenSpan:
        if reverse:
            return backwards(TokenSpan(*self._split.read(-offset - count, count)))
        return TokenSpan(*self._split.read(offset, count))

    def _sequence(self, step: int, row: int) -> Row:
        random = np.random.default_rng([self._seed or 0, step, row])
        advance, total = self._plan.advance, len(self._split)
        reverse = self._plan.reverse and self._seed is not None and row % 2 == 1
        offset = self._origin + row * total // self._batch_size + step * advance
        room = self._template.room(self._length, 2)
        tokens, flags = self._read(offset, room, reverse)

        starts = np.flatnonzero(flags[advance + 1 :] & SENTENCE_START) + advance + 1
        cut = random.choice(starts) if len(starts) else random.integers(advance + 1, room)
        second = TokenSpan(tokens[cut:], flags[cut:])
        random_next = random.random() < 0.5
        if random_next:
            random_text = self._read(int(random.integers(total)), 2 * room, reverse)
            start = np.argmax(random_text.flags[:room] & SENTENCE_START)
            second = TokenSpan(*(array[start : start + room - cut] for array in random_text))

        example = lay_out(self._template, [TokenSpan(tokens[:cut], flags[:cut]), second])
        sequence = self._template.pack([example], self._length)
        sequence["history"] = np.array(min(step * advance, 2**30), np.int32)
        sequence["paired"], sequence["random_next"] = np.array([True]), np.array([random_next])
        if self._plan.reverse:
            sequence["reversed"] = np.array(reverse)
        return sequence

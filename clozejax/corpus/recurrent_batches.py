"""Batches of lanes, in which each row continues the same row of the step before.

A row is the tokens that its lane advances by, then a pair of texts with their special tokens. The
first text goes on from there; the second does too or, half of the time, comes from elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np

from clozejax.corpus.batches import RowPlan, Text, backwards, lay_out
from clozejax.corpus.split import Split
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows


class RecurrentBatches:
    """The text is a ring, with lanes evenly spaced round it from a point that the seed picks."""

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: RowPlan,
        length: int,
        batch_size: int,
        seed: int | None,
    ) -> None:
        self._split, self._layout, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        self._origin = 0 if seed is None else int(np.random.default_rng(seed).integers(len(split)))

    def __len__(self) -> int:
        return math.ceil(self.steps_per_epoch) * self._batch_size

    @property
    def steps_per_epoch(self) -> float:
        return len(self._split) / (self._plan.advance * self._batch_size)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        return stack_rows([self._row(step, lane) for lane in rows])

    def _read(self, offset: int, count: int, reverse: bool) -> Text:
        if reverse:
            return backwards(Text(*self._split.read(-offset - count, count)))
        return Text(*self._split.read(offset, count))

    def _row(self, step: int, lane: int) -> Row:
        random = np.random.default_rng([self._seed or 0, step, lane])
        advance, total = self._plan.advance, len(self._split)
        reverse = self._plan.reverse and self._seed is not None and lane % 2 == 1
        offset = self._origin + lane * total // self._batch_size + step * advance
        room = self._layout.room(self._length, 2)
        tokens, flags = self._read(offset, room, reverse)

        starts = np.flatnonzero(flags[advance + 1 :] & SENTENCE_START) + advance + 1
        cut = random.choice(starts) if len(starts) else random.integers(advance + 1, room)
        second = Text(tokens[cut:], flags[cut:])
        random_next = random.random() < 0.5
        if random_next:
            far = self._read(int(random.integers(total)), 2 * room, reverse)
            start = np.argmax(far.flags[:room] & SENTENCE_START)
            second = Text(*(array[start : start + room - cut] for array in far))

        example = lay_out(self._layout, [Text(tokens[:cut], flags[:cut]), second])
        row = self._layout.pack([example], self._length)
        row["history"] = np.array(min(step * advance, 2**30), np.int32)
        row["paired"], row["random_next"] = np.array([True]), np.array([random_next])
        if self._plan.reverse:
            row["reversed"] = np.array(reverse)
        return row

"""Batches for a model with memory: each sequence continues the same one of the step before.

A sequence starts with the tokens that it advances by, and goes on into a pair of texts. The second
text follows the first or, half of the time, comes from a random place.
"""

import math
from collections.abc import Sequence

import grain
import numpy as np

from clozejax.corpus.batches import SequencePlan, TokenSpan, backwards, lay_out
from clozejax.corpus.split import Split
from clozejax.disk.cache import fingerprint
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows

# In a mixture, a sequence stays with one source for so many steps, and then its memory restarts.
_STEPS_PER_SOURCE = 32


class RecurrentBatches:
    """Reads the text as a ring, at evenly spaced offsets from a start that the seed picks.

    A source that `is_mixed` with others is read in shuffled stretches instead.
    """

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: SequencePlan,
        length: int,
        batch_size: int,
        seed: int | None,
        is_mixed: bool = False,
    ) -> None:
        self._split, self._template, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        self._origin = 0 if seed is None else int(np.random.default_rng(seed).integers(len(split)))
        self.steps_per_draw = _STEPS_PER_SOURCE if is_mixed else 1
        stretches = math.ceil(len(split) / (plan.advance * _STEPS_PER_SOURCE))
        self._stretch_order = grain.MapDataset.range(stretches).shuffle(seed or 0).repeat()
        layout = "mixed" if is_mixed else batch_size
        self.tokens = len(split)
        self.key = fingerprint(split.store.names, split.stretches, plan.advance, seed, layout)

    def __len__(self) -> int:
        if self.steps_per_draw > 1:
            return math.ceil(len(self._split) / self._plan.advance)
        return math.ceil(self.steps_per_epoch) * self._batch_size

    @property
    def steps_per_epoch(self) -> float:
        return len(self._split) / (self._plan.advance * self._batch_size)

    @property
    def tokens_per_sequence(self) -> float:
        return self._template.room(self._length, 2)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        return stack_rows([self.sequence(step * self._batch_size + row, step) for row in rows])

    def _read(self, offset: int, count: int, reverse: bool) -> TokenSpan:
        if reverse:
            return backwards(TokenSpan(*self._split.read(-offset - count, count)))
        return TokenSpan(*self._split.read(offset, count))

    def sequence(self, draw: int, step: int) -> Row:
        advance, total = self._plan.advance, len(self._split)
        # A lane is a series of sequences that go on from one another.
        if self.steps_per_draw > 1:
            lane, steps_in_lane = draw, step % self.steps_per_draw
            lane_start = (self._stretch_order[draw] or 0) * self.steps_per_draw * advance
        else:
            steps_in_lane, lane = divmod(draw, self._batch_size)
            lane_start = lane * total // self._batch_size
        random = np.random.default_rng([self._seed or 0, steps_in_lane, lane])
        reverse = self._plan.reverse and self._seed is not None and lane % 2 == 1
        offset = self._origin + lane_start + steps_in_lane * advance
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
        sequence["history"] = np.array(min(steps_in_lane * advance, 2**30), np.int32)
        sequence["paired"], sequence["random_next"] = np.array([True]), np.array([random_next])
        if self._plan.reverse:
            sequence["reversed"] = np.array(reverse)
        return sequence

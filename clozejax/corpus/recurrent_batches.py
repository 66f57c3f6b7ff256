"""Batches for a model with memory: each sequence continues the same one of the step before.

A sequence starts with the tokens that it advances by, and goes on into a pair of texts. The second
text follows the first or, half of the time, comes from a random place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clozejax.corpus.batches import Example, SequencePlan, TokenSpan, backwards, pack_batch
from clozejax.corpus.open_shards import DiskUse, OpenShards
from clozejax.corpus.shuffle import ShardShuffle
from clozejax.corpus.split import Split
from clozejax.disk.cache import fingerprint
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows

# Where the text is shuffled, a lane lasts so many steps, and then its memory restarts.
_STEPS_PER_LANE = 32


class _Lane(NamedTuple):
    """A series of sequences that go on from one another."""

    number: int
    text: Split
    start: int
    """Its offset in `text`, counted from the end if it runs backwards."""
    steps: int
    """How many of its sequences have come before."""


class RecurrentBatches:
    """Reads the text as a ring, at evenly spaced offsets from a start that the seed picks.

    A source that `is_mixed` with others, or has too many shards to hold at once, is cut into
    short lanes instead, which are shuffled.
    """

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: SequencePlan,
        length: int,
        batch_size: int,
        seed: int | None,
        shuffle_shards: int = 0,
        is_mixed: bool = False,
    ) -> None:
        self._split, self._template, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        self._origin = 0 if seed is None else int(np.random.default_rng(seed).integers(len(split)))
        self._lane_tokens = plan.advance * _STEPS_PER_LANE
        counts = {
            x: math.ceil(len(split.of_shards([x])) / self._lane_tokens) for x in split.by_shard
        }
        self._shuffle = ShardShuffle(counts, shuffle_shards, seed or 0)
        self._shards = OpenShards(
            split, self._shuffle, split.store.shard, looks_ahead=seed is not None
        )
        self.steps_per_draw = _STEPS_PER_LANE if is_mixed or self._shuffle.groups > 1 else 1
        layout = "shuffled" if self.steps_per_draw > 1 else batch_size
        self.tokens = len(split)
        self.key = fingerprint(
            split.store.names, split.stretches, plan.advance, seed, layout, *self._shuffle.key
        )

    def __len__(self) -> int:
        if self.steps_per_draw > 1:
            return len(self._shuffle) * self.steps_per_draw
        return math.ceil(self.steps_per_epoch) * self._batch_size

    @property
    def steps_per_epoch(self) -> float:
        if self.steps_per_draw > 1:
            return len(self) / self._batch_size
        return len(self._split) / (self._plan.advance * self._batch_size)

    @property
    def tokens_per_sequence(self) -> float:
        return self._template.room(self._length, 2)

    def disk_use(self) -> DiskUse:
        return self._shards.disk_use({})

    def at(self, step: int, rows: Sequence[int]) -> Row:
        first_draw = step // self.steps_per_draw * self._batch_size
        return self.sequences([first_draw + row for row in rows], step)

    def sequences(self, draws: Sequence[int], step: int) -> Row:
        self._shards.move_to(draws[0], draws[-1])
        examples, extras = zip(*(self._example(self._lane(x, step)) for x in draws), strict=True)
        batch = pack_batch(self._template, [[example] for example in examples], self._length)
        return batch | stack_rows(extras)

    def _is_reversed(self, lane: int) -> bool:
        return self._plan.reverse and self._seed is not None and lane % 2 == 1

    def _lane(self, draw: int, step: int) -> _Lane:
        if self.steps_per_draw == 1:
            steps, number = divmod(draw, self._batch_size)
            start = self._origin + number * len(self._split) // self._batch_size
            return _Lane(number, self._shards.text_of(0), start, steps)
        group, shard, index = self._shuffle.locate(draw)
        text = self._shards.text_of(group)
        start = text.offsets[shard] + index * self._lane_tokens
        if self._is_reversed(draw):
            start = -start - self._lane_tokens
        return _Lane(draw, text, start, step % self.steps_per_draw)

    def _example(self, lane: _Lane) -> tuple[Example, Row]:
        """Returns a lane's next pair of texts, and its labels."""
        advance, room = self._plan.advance, self._template.room(self._length, 2)
        random = np.random.default_rng([self._seed or 0, lane.steps, lane.number])
        reverse = self._is_reversed(lane.number)

        def read(offset: int, count: int) -> TokenSpan:
            if reverse:
                return backwards(TokenSpan(*lane.text.read(-offset - count, count)))
            return TokenSpan(*lane.text.read(offset, count))

        tokens, flags = read(lane.start + lane.steps * advance, room)
        starts = np.flatnonzero(flags[advance + 1 :] & SENTENCE_START) + advance + 1
        cut = random.choice(starts) if len(starts) else random.integers(advance + 1, room)
        second = TokenSpan(tokens[cut:], flags[cut:])
        random_next = random.random() < 0.5
        if random_next:
            random_text = read(int(random.integers(len(lane.text))), 2 * room)
            start = np.argmax(random_text.flags[:room] & SENTENCE_START)
            second = TokenSpan(*(array[start : start + room - cut] for array in random_text))

        extra = {
            "history": np.array(min(lane.steps * advance, 2**30), np.int32),
            "paired": np.array([True]),
            "random_next": np.array([random_next]),
        }
        if self._plan.reverse:
            extra["reversed"] = np.array(reverse)
        return [TokenSpan(tokens[:cut], flags[:cut]), second], extra

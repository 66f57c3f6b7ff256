"""Mixes several sources of text into one stream of batches, which is a function of the step.

A run draws sequences one after another. Nothing is random about which source a draw goes to, so
each source has its share of any stretch of draws, and the number of draws that it has had so far
can be computed. Each source shuffles its own sequences.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from clozejax.text.template import Row

# Shares are rounded to whole numbers that add up to about this, so that all arithmetic is exact.
_RESOLUTION = 10**9


class SequenceSource(Protocol):
    """One source's training sequences, which repeat for ever."""

    key: str
    """A fingerprint of all that decides its sequences and their order."""
    tokens: int
    steps_per_draw: int
    """For how many steps one draw fills its place in the batch. Only a model's memory needs more
    than one."""

    def __len__(self) -> int:
        """Returns the number of sequences in one epoch."""
        ...

    @property
    def steps_per_epoch(self) -> float: ...

    @property
    def tokens_per_sequence(self) -> float:
        """The mean number of tokens, without padding and special tokens."""

    def sequences(self, draws: Sequence[int], step: int) -> Row:
        """Returns the sequences of these draws, which are in rising order, as a batch."""
        ...


def draws_by_source(weights: Sequence[int], draws: int) -> list[int]:
    """Returns how many of the first `draws` go to each source, by halving the sources in turn."""
    if len(weights) == 1:
        return [draws]
    first, second = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    to_first = draws and draws * sum(first) // sum(weights)
    return draws_by_source(first, to_first) + draws_by_source(second, draws - to_first)


def _locate(bounds: Sequence[int], draw: int) -> tuple[int, int]:
    """Returns a draw's source, and how many draws that had before. `bounds` sums the weights."""
    low, high = 0, len(bounds) - 1
    while high - low > 1:
        middle = (low + high) // 2
        first, whole = bounds[middle] - bounds[low], bounds[high] - bounds[low]
        to_first = draw * first // whole
        if (draw + 1) * first // whole > to_first:
            high, draw = middle, to_first
        else:
            low, draw = middle, draw - to_first
    return low, draw


@dataclasses.dataclass(frozen=True)
class DataPosition:
    """How far a run, with those that it goes on from, has read."""

    draws: int = 0
    draws_by_key: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """By each source's `key`, also for sources that the run no longer reads."""
    tokens: float = 0.0
    """The expected number of tokens in those draws, which `train.tokens` is measured against."""


@dataclasses.dataclass(frozen=True)
class DataOrder:
    """Says which draws make up each of a run's batches. It is stored in `run.json`."""

    keys: Sequence[str]
    weights: Sequence[int]
    """In proportion to each source's share of the draws."""
    batch_size: int
    steps_per_draw: int
    tokens_per_step: float
    first_step: int
    start: DataPosition

    @classmethod
    def of(
        cls,
        sources: Sequence[SequenceSource],
        token_shares: Sequence[float],
        batch_size: int,
        first_step: int = 0,
        start: DataPosition | None = None,
    ) -> "DataOrder":
        """Without `token_shares`, an epoch reads every source once."""
        weights, tokens = list(map(len, sources)), [x.tokens_per_sequence for x in sources]
        if token_shares:
            draws = [share / count for share, count in zip(token_shares, tokens, strict=True)]
            weights = [math.ceil(_RESOLUTION * x / sum(draws)) for x in draws]
        mean = sum(x * count for x, count in zip(weights, tokens, strict=True)) / sum(weights)
        keys, steps_per_draw = [x.key for x in sources], sources[0].steps_per_draw
        start = start or DataPosition()
        return cls(keys, weights, batch_size, steps_per_draw, mean * batch_size, first_step, start)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "DataOrder":
        return cls(**{**fields, "start": DataPosition(**fields["start"])})

    def draws_before(self, step: int) -> int:
        batches = step // self.steps_per_draw - self.first_step // self.steps_per_draw
        return self.start.draws + batches * self.batch_size

    def offsets(self) -> list[int]:
        """Returns what to add to each source's count of draws, to go on where `start` is."""
        counts = draws_by_source(self.weights, self.start.draws)
        return [
            self.start.draws_by_key.get(k, 0) - n for k, n in zip(self.keys, counts, strict=True)
        ]

    def position_at(self, step: int) -> DataPosition:
        """Returns the position once `step` steps are done."""
        draws = self.draws_before(step)
        counts = zip(self.keys, self.offsets(), draws_by_source(self.weights, draws), strict=True)
        by_key = {**self.start.draws_by_key, **{key: offset + n for key, offset, n in counts}}
        tokens = self.start.tokens + (step - self.first_step) * self.tokens_per_step
        return DataPosition(draws, by_key, tokens)


class MixedBatches:
    """The training batches of a corpus, of one source or several."""

    def __init__(self, sources: Sequence[SequenceSource], order: DataOrder) -> None:
        self.sources, self.order = sources, order
        self._bounds, self._offsets = [0, *itertools.accumulate(order.weights)], order.offsets()
        self._used = list(itertools.compress(sources, order.weights))

    def __len__(self) -> int:
        return sum(map(len, self._used))

    @property
    def steps_per_epoch(self) -> float:
        """An epoch has as many sequences as the sources hold together, whatever their weights."""
        return sum(source.steps_per_epoch for source in self._used)

    def steps_for_tokens(self, tokens: int) -> int:
        """Returns the step at which a run, with those that it goes on from, has had `tokens`."""
        order = self.order
        steps = (tokens - order.start.tokens) / order.tokens_per_step
        return order.first_step + math.ceil(round(steps, 6))

    def steps_for_epochs(self, epochs: float) -> int:
        """Returns the step at which these sources have been read so often. A branch counts what
        its parent read of them."""
        order, steps_done = self.order, 0.0
        if order.first_step:
            draws = sum(order.start.draws_by_key.get(source.key, 0) for source in self._used)
            steps_done = draws * order.steps_per_draw / order.batch_size
        return order.first_step + math.ceil(epochs * self.steps_per_epoch - steps_done)

    def describe(self, steps: int) -> list[dict[str, Any]]:
        """Returns each source's `tokens`, its `share` of a run's, and the `epochs` that makes."""
        order, tokens = self.order, [x.tokens_per_sequence for x in self.sources]
        sequences = max(steps - order.first_step, 0) * order.batch_size
        in_run = [weight * count for weight, count in zip(order.weights, tokens, strict=True)]
        return [
            {
                "tokens": source.tokens,
                "share": round(part / sum(in_run), 6),
                "epochs": round(sequences * weight / sum(order.weights) / len(source), 4),
            }
            for source, weight, part in zip(self.sources, order.weights, in_run, strict=True)
        ]

    def source_of(self, step: int, row: int) -> tuple[int, int]:
        """Returns which source a sequence of a batch comes from, and which of its draws it is."""
        source, draw = _locate(self._bounds, self.order.draws_before(step) + row)
        return source, draw + self._offsets[source]

    def at(self, step: int, rows: Sequence[int]) -> Row:
        sources, draws = np.array([self.source_of(step, row) for row in rows]).T
        batch: Row = {}
        for source in np.unique(sources).tolist():
            is_its_row = sources == source
            its_draws = draws[is_its_row].tolist()
            for name, array in self.sources[source].sequences(its_draws, step).items():
                if name not in batch:
                    batch[name] = np.empty((len(rows), *array.shape[1:]), array.dtype)
                batch[name][is_its_row] = array
        return batch

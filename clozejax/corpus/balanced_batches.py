"""Batches of a task's examples that all have about as many tokens, packed into a few sequences.

A batch holds the same number of examples as it would without packing. Each gets long and short
ones alike, so that one shape fits nearly every batch with little padding.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from clozejax.corpus.bucketed_batches import shuffled_by_class
from clozejax.corpus.packing import bucket_lengths
from clozejax.text.template import Row, stack_rows

# A sequence has room for this many times its share of the batch's examples.
_SPARE_SLOTS = 2
# Examples whose lengths differ by about this share may change places from one epoch to the next.
_JITTER = 0.1
_MOST_LENGTHS, _LENGTH_STEP = 3, 4
# The shapes are chosen on the first epochs' batches, up to about this many examples.
_SAMPLED_EPOCHS, _SAMPLED_EXAMPLES = 16, 4096


@dataclasses.dataclass(frozen=True)
class Packing:
    """The shapes of a run's packed batches."""

    sequences: int
    slots: int
    """The most examples in a sequence."""
    lengths: tuple[int, ...]
    """The sequence lengths, in rising order. A batch takes the first that it fits."""


def deal(sizes: np.ndarray, count: int, random: np.random.Generator) -> list[np.ndarray]:
    """Deals items into `count` groups of equally many, whose sizes have about equal sums.

    Each round takes the next largest items, and gives the largest of them to the lightest group.
    """
    order = np.argsort(-sizes * random.uniform(1 - _JITTER, 1 + _JITTER, len(sizes)))
    totals, group_of = np.zeros(count, int), np.zeros(len(sizes), int)
    for items in np.split(order, range(count, len(order), count)):
        items = items[np.argsort(-sizes[items], kind="stable")]
        groups = np.lexsort([random.random(count), totals])[: len(items)]
        totals[groups] += sizes[items]
        group_of[items] = groups
    ends = np.bincount(group_of, minlength=count).cumsum()
    return np.split(np.argsort(group_of, kind="stable"), ends[:-1])


def assign(lengths: np.ndarray, sequences: int, slots: int) -> np.ndarray:
    """Returns the sequence of each example, such that the fullest sequence is short."""
    totals, counts = np.zeros(sequences, int), np.zeros(sequences, int)
    sequence_of = np.zeros(len(lengths), int)
    for example in np.argsort(-lengths, kind="stable"):
        sequence_of[example] = emptiest = np.lexsort([totals, counts == slots])[0]
        totals[emptiest] += lengths[example]
        counts[emptiest] += 1
    while True:
        # Swaps an example of the fullest sequence for a shorter one, for as long as that helps.
        fullest = totals.argmax()
        (inside,) = (sequence_of == fullest).nonzero()
        moved = lengths[inside, None] - lengths
        after = np.maximum(totals[fullest] - moved, totals[sequence_of] + moved)
        if after.min() >= totals[fullest]:
            return sequence_of
        row, other = divmod(int(after.argmin()), len(lengths))
        totals[[fullest, sequence_of[other]]] += -moved[row, other], moved[row, other]
        sequence_of[[inside[row], other]] = sequence_of[other], fullest


def _plan_epoch(
    lengths: np.ndarray, class_ids: np.ndarray, batch_size: int, seed: int, epoch: int
) -> list[np.ndarray]:
    """Returns the examples of each batch. With classes, they are dealt in pairs of one class."""
    random, steps = np.random.default_rng([seed, epoch]), math.ceil(len(lengths) / batch_size)
    if not len(class_ids):
        batches = deal(lengths, steps, random)
    else:
        order, is_first = shuffled_by_class(random.permutation(len(lengths)), class_ids)
        # The odd ones of their classes go last, where they pair up with each other.
        is_alone = is_first & np.append(is_first[1:], True)
        order = order[np.argsort(is_alone, kind="stable")]
        pairs = np.split(order, range(2, len(order), 2))
        sizes = np.add.reduceat(lengths[order], range(0, len(order), 2))
        batches = [np.concatenate([pairs[i] for i in x]) for x in deal(sizes, steps, random)]
    return [batches[index] for index in random.permutation(steps)]


def packings(
    lengths: Sequence[int], batch_size: int, class_id: Sequence[int]
) -> dict[Packing, np.ndarray]:
    """Returns ways to pack these examples, each with the lengths of a sample of its batches.

    They have about 2, 4, 8 or 16 examples in a sequence. They do not depend on the run's seed,
    so all the runs of a sweep share their compiled steps.
    """
    if len(class_id) and batch_size % 2:
        return {}
    sizes, sample = np.asarray(lengths), list[np.ndarray]()
    for epoch in range(min(math.ceil(_SAMPLED_EXAMPLES / len(sizes)), _SAMPLED_EPOCHS)):
        sample += _plan_epoch(sizes, np.asarray(class_id), batch_size, 0, epoch)
    # The batches with the most tokens and with the longest example decide the longest length.
    extremes = [max(sample, key=lambda x: reduce(sizes[x])) for reduce in (np.sum, np.max)]
    sample, options = (
        sample[: _SAMPLED_EXAMPLES // batch_size] + extremes,
        dict[Packing, np.ndarray](),
    )
    examples = min(batch_size, len(sizes))
    for sequences in dict.fromkeys(math.ceil(examples / share) for share in (2, 4, 8, 16)):
        slots = _SPARE_SLOTS * math.ceil(examples / sequences)
        needed = [np.bincount(assign(sizes[x], sequences, slots), sizes[x]).max() for x in sample]
        for most in range(1, _MOST_LENGTHS + 1):
            # One more token leaves room for the batches that were not sampled.
            padded = bucket_lengths([int(x) + 1 for x in needed], 2**31, most, _LENGTH_STEP)
            packing = Packing(sequences, slots, tuple(sorted(set(padded))))
            options[packing] = np.array(padded)
    return options


class BalancedBatches:
    """Gives every example once in each epoch.

    A batch's arrays are [sequences, slots, ...], with an example's padded row in each slot that is
    used. The slots of one sequence have no more tokens than one row has positions, and
    `tasks.packing` joins them on the device.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        make_sequence: Callable[[int, int], Row],
        batch_size: int,
        seed: int,
        packing: Packing,
        class_id: Sequence[int] = (),
    ) -> None:
        """Takes each example's own length, and `make_sequence(index, length)` to pad it."""
        self._lengths, self._make_sequence = np.asarray(lengths), make_sequence
        self.batch_size, self._seed, self.packing = batch_size, seed, packing
        plan = functools.partial(_plan_epoch, self._lengths, np.asarray(class_id), batch_size, seed)
        self._epoch = functools.lru_cache(2)(plan)

    def subset(self, indices: Sequence[int]) -> "BalancedBatches":
        """Returns batches of only these examples, none larger than here, in the same shapes."""
        return BalancedBatches(
            self._lengths[list(indices)].tolist(),
            lambda index, length: self._make_sequence(indices[index], length),
            math.ceil(len(self) / self.steps_per_epoch),
            self._seed,
            self.packing,
        )

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self) / self.batch_size)

    def members(self, step: int) -> np.ndarray:
        """Returns the indices of the examples in the step's batch."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[index]

    def _batch(self, sequences: Sequence[np.ndarray], length: int) -> Row:
        # A sequence may be empty, and still needs the batch's shapes.
        like = self._make_sequence(int(self._lengths.argmin()), length)
        empty = {name: np.zeros_like(x) for name, x in like.items()}
        rows = ([self._make_sequence(i, length) for i in x.tolist()] for x in sequences)
        batch = stack_rows([stack_rows(x or [empty], self.packing.slots) for x in rows])
        return batch | {"packed": np.ones((len(sequences), self.packing.slots), bool)}

    def longest(self, sequences: int) -> Row:
        """Returns a batch of so many sequences, with the shapes of the longest one."""
        return self._batch([np.zeros(0, int)] * sequences, self.packing.lengths[-1])

    def at(self, step: int, rows: Sequence[int]) -> Row:
        """Returns these sequences of the step's batch. Any past `packing.sequences` are empty."""
        members = self.members(step)
        sequence_of = assign(self._lengths[members], self.packing.sequences, self.packing.slots)
        needed = int(np.bincount(sequence_of, self._lengths[members]).max())
        # A rare batch fits none of the planned lengths, and costs a compilation.
        spare = math.ceil(needed / (4 * _LENGTH_STEP)) * 4 * _LENGTH_STEP
        length = next((x for x in self.packing.lengths if x >= needed), spare)
        return self._batch([members[sequence_of == row] for row in rows], length)

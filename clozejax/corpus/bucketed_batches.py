"""Batches of padded examples, in which examples of similar length go together."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from clozejax.text.template import Row, stack_rows


def shuffled_by_class(order: np.ndarray, class_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups shuffled examples by class. Returns them, and which ones are the first of a pair.

    In a class of odd size, the last example forms a pair by itself.
    """
    order = order[np.argsort(class_ids[order], kind="stable")]
    class_id = class_ids[order]
    return order, (np.arange(len(class_id)) - np.searchsorted(class_id, class_id)) % 2 == 0


class BucketedBatches:
    """Gives every example once in each epoch. Without a seed, they come shortest first."""

    def __init__(
        self,
        lengths: Sequence[int],
        make_sequence: Callable[[int, int], Row],
        batch_size: int,
        seed: int | None,
        class_id: Sequence[int] = (),
    ) -> None:
        """Takes each example's padded length, and `make_sequence(index, length)` to build it.

        With a `class_id` for each, examples come in pairs of one class, drawn anew each epoch.
        """
        self._class_ids = np.asarray(class_id)
        self._lengths, self._make_sequence = np.asarray(lengths), make_sequence
        self.batch_size, self._seed = batch_size, seed
        self._epoch = functools.lru_cache(2)(self._plan_epoch)

    def subset(self, indices: Sequence[int]) -> "BucketedBatches":
        """Returns batches of only these examples, padded as here, so that nothing compiles anew."""
        return BucketedBatches(
            self._lengths[list(indices)].tolist(),
            lambda index, length: self._make_sequence(indices[index], length),
            self.batch_size,
            self._seed,
        )

    @property
    def padded_lengths(self) -> np.ndarray:
        return self._lengths

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self) / self.batch_size)

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        if self._seed is None:
            order = np.argsort(self._lengths, kind="stable")
            return np.split(order, range(self.batch_size, len(self), self.batch_size))
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self))
        if len(self._class_ids):
            order = self._pair_by_class(order, random)
        else:
            order = order[np.argsort(self._lengths[order], kind="stable")]
        # The batches are equally large, so that no update rests on a last handful of examples.
        batches = np.array_split(order, self.steps_per_epoch)
        return [batches[index] for index in random.permutation(len(batches))]

    def _pair_by_class(self, order: np.ndarray, random: np.random.Generator) -> np.ndarray:
        order, is_first = shuffled_by_class(order, self._class_ids)
        lengths = np.maximum.reduceat(self._lengths[order], np.flatnonzero(is_first))
        pair_ids = is_first.cumsum() - 1
        return order[np.lexsort([random.permutation(len(lengths))[pair_ids], lengths[pair_ids]])]

    def members(self, step: int) -> np.ndarray:
        """Returns the indices of the examples in the step's batch. Padding fills the rest of it."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[index]

    def longest(self, sequences: int) -> Row:
        """Returns a batch of so many sequences, with the shapes of the longest one."""
        index = int(self._lengths.argmax())
        return stack_rows([self._make_sequence(index, int(self._lengths[index]))], sequences)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        members = self.members(step).tolist()
        length = int(self._lengths[members].max())
        sequences = [
            self._make_sequence(members[row], length) for row in rows if row < len(members)
        ]
        if not sequences:
            # This host holds only padding, which still needs the batch's shapes.
            first = self._make_sequence(members[0], length)
            sequences = [{name: np.zeros_like(x) for name, x in first.items()}]
        return stack_rows(sequences, len(rows))

"""Batches of one example to a row, in which examples of like length go together."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from clozejax.text.template import Row, stack_rows


class BucketedBatches:
    """Every example once in each epoch. Without a seed, they come shortest first."""

    def __init__(
        self,
        widths: Sequence[int],
        row: Callable[[int, int], Row],
        size: int,
        seed: int | None,
        class_id: Sequence[int] = (),
    ) -> None:
        """`widths` has each example's row length, and `row(index, length)` lays one out.

        With a `class_id` for each, examples come in twos of one class, drawn anew each epoch.
        """
        self._kin = np.asarray(class_id)
        self._widths, self._row, self._size, self._seed = np.asarray(widths), row, size, seed
        self._epoch = functools.lru_cache(2)(self._plan)

    def __len__(self) -> int:
        return len(self._widths)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self) / self._size)

    def _plan(self, epoch: int) -> list[np.ndarray]:
        if self._seed is None:
            order = np.argsort(self._widths, kind="stable")
            return np.split(order, range(self._size, len(self), self._size))
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self))
        if len(self._kin):
            order = self._in_twos(order, random)
        else:
            order = order[np.argsort(self._widths[order], kind="stable")]
        # Even parts, so that no update rests on a last handful of examples.
        batches = np.array_split(order, self.steps_per_epoch)
        return [batches[index] for index in random.permutation(len(batches))]

    def _in_twos(self, order: np.ndarray, random: np.random.Generator) -> np.ndarray:
        order = order[np.argsort(self._kin[order], kind="stable")]
        class_id = self._kin[order]
        # A class's odd one out is a two by itself.
        is_first = (np.arange(len(class_id)) - np.searchsorted(class_id, class_id)) % 2 == 0
        widths = np.maximum.reduceat(self._widths[order], np.flatnonzero(is_first))
        twos = is_first.cumsum() - 1
        return order[np.lexsort([random.permutation(len(widths))[twos], widths[twos]])]

    def members(self, step: int) -> np.ndarray:
        """The examples in the first rows of the step's batch. Any other rows are empty."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[index]

    def longest(self) -> Row:
        """Returns a batch with the shapes of the longest one."""
        index = int(self._widths.argmax())
        return stack_rows([self._row(index, int(self._widths[index]))], self._size)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        members = self.members(step)
        width = int(self._widths[members].max())
        own = [self._row(int(members[row]), width) for row in rows if row < len(members)]
        blank = (
            [] if own else [{k: np.zeros_like(x) for k, x in self._row(members[0], width).items()}]
        )
        return stack_rows(own or blank, len(rows))

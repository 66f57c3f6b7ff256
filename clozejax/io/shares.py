"""Splitting an input between processes that never talk to one another."""

import dataclasses
import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from clozejax.errors import flag, require

Input = TypeVar("Input")

# What an input costs besides its text, in characters: its special tokens and its line of output.
_OVERHEAD = 20


def input_size(characters: int) -> int:
    """Returns the work that an input of so many characters counts as."""
    return characters + _OVERHEAD


@dataclasses.dataclass(frozen=True)
class Share:
    """One process's run of whole inputs. The runs follow one another, and hold equal work.

    The first input always goes to process 0. Any other process may get none.
    """

    index: int = 0
    count: int = 1

    @classmethod
    def of(cls, num_processes: int | None, process_id: int | None) -> "Share":
        if num_processes is None and process_id is None:
            return cls()
        message = (
            f"Give both {flag('num_processes')} N and {flag('process_id')} I, from 0 to N - 1."
        )
        require(isinstance(num_processes, numbers.Integral), message)
        require(process_id in range(num_processes or 0), message)
        return cls(int(process_id or 0), int(num_processes or 1))

    def with_owners(
        self,
        inputs: Iterable[Input],
        characters: Callable[[Input], int],
        total: int,
        together: Callable[[Input], Hashable] | None = None,
    ) -> Iterator[tuple[int, Input]]:
        """Yields each input after the index of its process. Their `input_size`s add up to `total`.

        Those for which `together` gives one key all go where the first of them does.
        """
        start, owners = 0, dict[Hashable, int]()
        for item in inputs:
            owner = start * self.count // total
            if together:
                owner = owners.setdefault(together(item), owner)
            yield owner, item
            start += input_size(characters(item))

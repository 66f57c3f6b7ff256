"""The inputs given to a command, streamed in groups of bounded size."""

import dataclasses
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from clozejax.errors import InputError, flag
from clozejax.io.find import find_sources
from clozejax.io.memory import MemorySource
from clozejax.io.options import ReadOptions
from clozejax.io.shares import Share, input_size
from clozejax.io.source import Data, Source

Input = TypeVar("Input")

_GROUP_RECORDS, _GROUP_CHARACTERS = 4096, 2**19
_KEPT_CHARACTERS, _CHARACTERS_A_RECORD = 2**26, 1000
# How long a pipe may be silent before what it has sent so far is answered.
_PATIENCE_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Stream(Generic[Input]):
    """The inputs that `read` gives from some sources. Only a pipe cannot be iterated twice."""

    name: str
    sources: Sequence[Source]
    read: Callable[[Sequence[Source]], Iterable[Input]]
    characters: Callable[[Input], int]
    kept: list[Input] | None = None
    total: int = 0
    """The summed `input_size` of its inputs, once they have been checked."""

    @classmethod
    def of(
        cls,
        data: Data,
        options: ReadOptions,
        read: Callable[[Sequence[Source]], Iterable[Input]],
        characters: Callable[[Input], int],
    ) -> "Stream[Input]":
        return cls(str(data), find_sources(data, options), read, characters)

    @property
    def is_pipe(self) -> bool:
        return any(source.is_pipe for source in self.sources)

    def __iter__(self) -> Iterator[Input]:
        """Yields the inputs. Files that hold none are refused, but an empty list is in order."""
        is_empty = True
        for item in self.kept or self.read(self.sources):
            is_empty = False
            yield item
        if is_empty and not isinstance(self.sources[0], MemorySource):
            raise InputError(f"{self.name} holds no text.")

    def checked(self) -> "Stream[Input]":
        """Reads files through once, so that a bad line is refused before any work is done.

        What is small enough is kept, as reading it may have been work too: a first stage's, say.
        """
        if self.is_pipe:
            return self
        kept, size, total = [], 0, 0
        for item in self:
            total += input_size(self.characters(item))
            size += self.characters(item) + _CHARACTERS_A_RECORD
            if size <= _KEPT_CHARACTERS:
                kept.append(item)
        is_small = size <= _KEPT_CHARACTERS
        return dataclasses.replace(self, kept=kept if is_small else None, total=total)

    def groups(
        self, share: Share | None = None, together: Callable[[Input], Hashable] | None = None
    ) -> Iterator[list[Input]]:
        """Yields a share of the inputs, in groups. See `Share.with_owners` for `together`."""
        if not share or share.count == 1:
            return self._grouped(_with_pauses(iter(self)) if self.is_pipe else self)
        owned = self._with_owners(share, together)
        return self._grouped(item for owner, item in owned if owner == share.index)

    def count_before(self, share: Share) -> int:
        """Counts the inputs that go to earlier processes."""
        if share.index == 0:
            return 0
        return sum(owner < share.index for owner, _ in self._with_owners(share, None))

    def _with_owners(
        self, share: Share, together: Callable[[Input], Hashable] | None
    ) -> Iterator[tuple[int, Input]]:
        if self.is_pipe:
            raise InputError(
                f"{flag('num_processes')} cannot split a pipe, whose length is not known. Name the "
                "files, which may be compressed."
            )
        total = self.total or self.checked().total
        return share.with_owners(self, self.characters, total, together)

    def _grouped(self, items: Iterable[Input | None]) -> Iterator[list[Input]]:
        group, characters = [], 0
        for item in items:
            if item is not None:
                group.append(item)
                characters += self.characters(item)
            full = len(group) >= _GROUP_RECORDS or characters >= _GROUP_CHARACTERS
            if group and (full or item is None):
                yield group
                group, characters = [], 0
        if group:
            yield group


def _with_pauses(items: Iterator[Any]) -> Iterator[Any]:
    """Yields the items, and None wherever the next one is slow to come."""
    arrived: queue.Queue[Any] = queue.Queue(_GROUP_RECORDS)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
            arrived.put(StopIteration())
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, Exception):
            yield None
            if isinstance(item, StopIteration):
                return
            raise item
        yield item

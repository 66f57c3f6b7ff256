"""Holds the shards that a shuffle is reading, fetches the next ones, and lets go of the rest."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from clozejax.corpus.shuffle import ShardShuffle
from clozejax.corpus.split import Split

Opened = TypeVar("Opened")

_THREADS = 8
# Linux gives a process 65,530 memory maps, and a shard takes up to four.
_MOST_HELD = 8192


class DiskUse(NamedTuple):
    """The bytes that one reader's shards can take."""

    needed: int
    ample: int
    """With room for the group before, which a slower process may still be reading."""


class _Slot(Generic[Opened]):
    """Holds one shard, which the first thread to ask opens. After an error, the next one tries."""

    def __init__(self, open_it: Callable[[], Opened]) -> None:
        self._open, self._lock = open_it, threading.Lock()
        self._opened: Opened | None = None

    def get(self) -> Opened:
        with self._lock:
            if self._opened is None:
                self._opened = self._open()
            return self._opened


def _open_all(queue: collections.deque[_Slot]) -> None:
    """Opens shards until none is left or one fails. The reader will meet that error for itself."""
    with contextlib.suppress(Exception):
        while True:
            queue.popleft().get()


class OpenShards(Generic[Opened]):
    """Keeps open the groups that the last draws lie in and, if it `looks_ahead`, the next group."""

    def __init__(
        self,
        split: Split,
        shuffle: ShardShuffle,
        open_shard: Callable[[int], Opened],
        looks_ahead: bool,
    ) -> None:
        self._split, self._shuffle, self._open = split, shuffle, open_shard
        self._groups_ahead = 1 if looks_ahead else 0
        self._groups = range(0)
        self._slots: dict[int, _Slot[Opened]] = {}
        self._queue: collections.deque[_Slot] = collections.deque()
        self._texts: dict[int, Split] = {}

    def __getitem__(self, shard: int) -> Opened:
        slot = self._slots.get(shard)
        return slot.get() if slot else self._open(shard)

    def text_of(self, group: int) -> Split:
        """Returns all of a group's text, once its shards are open."""
        if self._shuffle.groups == 1:
            group = 0
        if group not in self._texts:
            shards = self._shuffle.shards_of(group)
            for shard in shards:
                self[shard]
            self._texts[group] = self._split.of_shards(shards)
        return self._texts[group]

    def move_to(self, first_draw: int, last_draw: int) -> None:
        """Begins to open, in the background, what these draws and those after them need."""
        groups = range(1)  # With one group, every epoch has the same shards.
        if self._shuffle.groups > 1:
            first, last = map(self._shuffle.group_of, (first_draw, last_draw))
            groups = range(first, max(last, first + self._groups_ahead) + 1)
        if groups == self._groups:
            return
        self._groups = groups
        self._texts = {group: text for group, text in self._texts.items() if group in groups}
        shards = [shard for group in groups for shard in self._shuffle.shards_of(group)]
        self._queue.clear()
        self._slots = {
            shard: self._slots.get(shard) or _Slot(functools.partial(self._open, shard))
            for shard in shards[:_MOST_HELD]
        }
        self._queue = collections.deque(self._slots.values())
        for _ in range(min(_THREADS, len(shards) - 1)):
            # A run that has been told to stop must not wait for these.
            threading.Thread(target=_open_all, args=(self._queue,), daemon=True).start()

    def disk_use(self, other_bytes: Mapping[int, int]) -> DiskUse:
        """`other_bytes` is what is opened with each shard, besides its tokens and their flags."""
        store, group_size = self._split.store, self._shuffle.group_size
        token_bytes = store.dtype.itemsize + 1
        sizes = [store.sizes[x] * token_bytes + other_bytes.get(x, 0) for x in self._split.by_shard]
        sizes.sort(reverse=True)
        return DiskUse(sum(sizes[: 2 * group_size]), sum(sizes[: 3 * group_size]))

"""Keeps local copies of files from a bucket, within a bound on the disk that they take."""

import contextlib
import os
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from clozejax.disk.cache import writing
from clozejax.disk.checksums import checksum
from clozejax.disk.locks import exclusive

DEFAULT_LIMIT = 16 * 10**9
# Files share so many locks, since a lock's own file can never be removed.
_LOCKS = 64


def map_file(path: Path) -> np.ndarray:
    """Memory-maps a file as bytes. Unlike Python's own maps, this one holds no file descriptor."""
    import pyarrow

    with pyarrow.memory_map(str(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


class Mirror:
    """A host's copies, which its processes share. Those that were opened longest ago go first.

    A copy that this process has mapped is never removed. Another process may remove it, which does
    no harm, since a map outlives its file's name.
    """

    def __init__(self, cache_folder: Path, limit: int = DEFAULT_LIMIT) -> None:
        self.limit = limit
        # A bucket has its own access rules, so only the user who fetched a file may read it.
        self._folder = cache_folder / f"fetched-{os.getuid()}"
        self._mapped: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
        self._checked: set[tuple[str, int, int]] = set()

    def mapped(self, name: str, expected: str, download: Callable[[], bytes]) -> np.ndarray:
        """Maps the copy called `name`. One without the `expected` checksum is downloaded."""
        path, lock = self._folder / name, f".lock-{zlib.crc32(name.encode()) % _LOCKS}"
        with writing(path):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with exclusive(self._folder / lock):
                contents = self._open(path, expected)
                return self._add(path, download()) if contents is None else contents

    def _open(self, path: Path, expected: str) -> np.ndarray | None:
        with exclusive(self._folder / ".lock"):
            if not path.exists():
                return None
            contents = self._map(path)
            version = (path.name, path.stat().st_ino, len(contents))
        if version not in self._checked and checksum([contents]) != expected:
            return None
        self._checked.add(version)
        return contents

    def _add(self, path: Path, contents: bytes) -> np.ndarray:
        with exclusive(self._folder / ".lock"):
            # Writing over a damaged copy would change it under whoever has it mapped.
            path.unlink(missing_ok=True)
            self._mapped.pop(path.name, None)
            self._make_room(len(contents))
            path.touch(0o600)
            path.write_bytes(contents)
            return self._map(path)

    def _map(self, path: Path) -> np.ndarray:
        os.utime(path)
        return self._mapped.setdefault(path.name, map_file(path))

    def _make_room(self, size: int) -> None:
        """Counts `size` more bytes, and looks at the copies only if that passes the limit."""
        tally, total = self._folder / ".bytes", self.limit + 1
        with contextlib.suppress(FileNotFoundError, ValueError):
            total = int(tally.read_text()) + size
        if total > self.limit:
            with os.scandir(self._folder) as entries:
                copies = {x.name: x.stat() for x in entries if not x.name.startswith(".")}
            total = size + sum(status.st_size for status in copies.values())
            for name in sorted(copies, key=lambda name: copies[name].st_mtime_ns):
                if total > self.limit and name not in self._mapped:
                    (self._folder / name).unlink()
                    total -= copies[name].st_size
        tally.write_text(str(total))

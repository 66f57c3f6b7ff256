"""Folders of derived data, named by a hash of all that went into them.

A changed input gives another name, so an entry is never stale. It appears whole or not at all.
"""

import dataclasses
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from clozejax.disk.paths import as_path, copy, is_remote

# In a bucket, this is written after all the other files of an entry.
_WHOLE = "whole"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "clozejax")
    return Path(os.environ.get("CLOZEJAX_CACHE") or default).expanduser().absolute()


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def cached_folder(folder: Path, fill: Callable[[Path], None], resumes: bool = False) -> Path:
    """Returns `folder`, after `fill` has made it if need be. Other processes wait for that.

    If `fill` resumes, it is given whatever an interrupted attempt left.
    """
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f"{folder.name}.partial")
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if not resumes:
                shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(exist_ok=True)
            fill(partial)
            partial.rename(folder)
    return folder


@dataclasses.dataclass(frozen=True)
class Cache:
    """Entries are always used from a local folder. A bucket shares them between machines."""

    local: Path
    bucket: Path | None = None

    @classmethod
    def at(cls, place: str) -> "Cache":
        if is_remote(place):
            return cls(cache_root(), as_path(place))
        return cls(as_path(place).absolute() if place else cache_root())

    def _in_bucket(self, name: str) -> bool:
        return self.bucket is not None and (self.bucket / name / _WHOLE).exists()

    def has(self, name: str) -> bool:
        return (self.local / name).exists() or self._in_bucket(name)

    def entry(self, name: str, fill: Callable[[Path], None], resumes: bool = False) -> Path:
        bucket, folder = self.bucket, self.local / name
        if bucket is None:
            return cached_folder(folder, fill, resumes)

        def fill_or_fetch(partial: Path) -> None:
            if not self._in_bucket(name):
                fill(partial)
            # Another machine may have finished first, and all must use the same.
            if self._in_bucket(name):
                copy(bucket / name, partial)

        cached_folder(folder, fill_or_fetch, resumes)
        if not self._in_bucket(name):
            for entry in folder.iterdir():
                if entry.name != _WHOLE:
                    copy(entry, bucket / name / entry.name)
            (bucket / name / _WHOLE).write_text("")
        return folder

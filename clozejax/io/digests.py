"""Hashes of the users' files, by which a cache and a restart know that the data is the same."""

import hashlib
from pathlib import Path
from typing import Any

from clozejax.disk.cache import Cache, fingerprint
from clozejax.disk.paths import is_remote, size_of
from clozejax.io.memory import InMemory
from clozejax.io.tfds import DatasetSplit

_HASHED_EVERY_TIME = 2**26


def _hashed(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            hasher.update(block)
    return hasher.hexdigest()


def digest(path: Path, cache: Cache) -> str:
    """A large or remote file is read again only once it has been written to."""
    if isinstance(path, DatasetSplit):
        return path.digest()
    if isinstance(path, InMemory) or (not is_remote(path) and size_of(path) < _HASHED_EVERY_TIME):
        return _hashed(path)
    status: Any = path.stat()
    written = status.mtime if is_remote(path) else (status.st_ino, status.st_ctime_ns)
    name = f"digests/{fingerprint(str(path), size_of(path), written)}"

    def fill(folder: Path) -> None:
        (folder / "sha256").write_text(_hashed(path))

    return (cache.entry(name, fill) / "sha256").read_text()

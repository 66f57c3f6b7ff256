"""Caches folders of derived data, each named by a hash of all that went into it.

A changed input gives another name, so an entry is never stale. It appears whole or not at all, and
one that fails its checksums is made again.
"""

import contextlib
import dataclasses
import errno
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import fill_once, write_json
from clozejax.disk.checksums import file_checksum
from clozejax.disk.ownership import json_object
from clozejax.disk.paths import as_path, copy, files_in, followed, is_remote, remove_folder
from clozejax.disk.privacy import must_be_private
from clozejax.errors import InputError, RunError, config_key, is_from_the_cloud, is_transient

log = logging.getLogger(__name__)

# In a bucket, this is written after all the other files of an entry.
CHECKSUMS = "checksums.json"
# A larger entry is read again only once it has been written to.
_READ_EVERY_TIME = 2**26
# A full or read-only disk, or one without locks. These errors often come without a file's name.
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOLCK, errno.ENOSYS)
# NumPy reports a full disk in words alone.
_SHORT_WRITE = re.compile(r"\d+ requested and \d+ written|Not enough free space")


class CacheWriteError(RunError):
    """An entry could not be written. A caller that can do without the cache may go on."""

    @classmethod
    def at(cls, folder: Path, cause: Exception) -> "CacheWriteError":
        reason = getattr(cause, "strerror", None) or " ".join(str(cause).split())
        return cls(
            f"Could not write the cache entry {folder}: {reason:.300}. Make room there, or choose "
            f"another cache with CLOZEJAX_CACHE or, in training, {config_key('data.cache')}."
        )


def cache_root() -> Path:
    """Returns the local cache folder: `CLOZEJAX_CACHE`, or else the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "clozejax")
    return Path(os.environ.get("CLOZEJAX_CACHE") or default).expanduser().absolute()


def fingerprint(*inputs: object) -> str:
    """Returns a short hash of JSON values."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def _checksums(folder: Path, names: list[str]) -> dict[str, str]:
    return {name: file_checksum(folder / name) for name in names}


def _stamp(folder: Path, listed: dict[str, str]) -> dict[str, str] | None:
    """Returns a value that changes whenever a large entry is written to. A small one has none."""
    statuses = [(folder / name).stat() for name in listed]
    if sum(status.st_size for status in statuses) < _READ_EVERY_TIME:
        return None
    return {"files": fingerprint(listed, [(x.st_ino, x.st_size, x.st_ctime_ns) for x in statuses])}


def _save_stamp(folder: Path, stamp: dict[str, str] | None) -> None:
    if stamp:
        with contextlib.suppress(OSError):  # The cache may be read-only.
            write_json(folder.with_suffix(".checked"), stamp)


def _is_whole(folder: Path) -> bool:
    """Returns whether an entry exists and has its checksums."""
    if folder.exists() and not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(
            f"{folder} is private to another user. Choose a cache of your own, with data.cache or "
            "CLOZEJAX_CACHE."
        )
    listed = json_object(folder / CHECKSUMS)
    if not listed or not all((folder / name).is_file() for name in listed):
        return False
    if (stamp := _stamp(folder, listed)) == json_object(folder.with_suffix(".checked")):
        return True
    if whole := _checksums(folder, list(listed)) == listed:
        _save_stamp(folder, stamp)
    return whole


def _with_checksums(folder: Path, fill: Callable[[Path], None]) -> Callable[[Path], None]:
    """Wraps `fill` so that it also stores the checksums of the files that it wrote."""

    def fill_and_checksum(partial: Path) -> None:
        if folder.exists():
            log.warning("%s is damaged, or has no checksums, so it is made again.", folder)
        fill(partial)
        names = [name for name in files_in(partial) if name != CHECKSUMS and name[0] != "."]
        write_json(partial / CHECKSUMS, listed := _checksums(partial, names))
        _save_stamp(folder, _stamp(partial, listed))

    return fill_and_checksum


def _is_write_failure(error: OSError, folder: Path) -> bool:
    """Tells a failure to write the entry `folder` from a failure to read what it is made from."""
    if is_transient(error):
        return False
    if isinstance(error.filename, str | Path):
        failed, parent = followed(Path(error.filename)), followed(folder.parent)
        return failed.is_relative_to(parent) or parent.is_relative_to(failed)
    return error.errno in _CANNOT_WRITE or bool(_SHORT_WRITE.search(str(error)))


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turns a failure to write the entry `folder` into a `CacheWriteError`."""
    try:
        yield
    except OSError as error:
        if _is_write_failure(error, folder):
            raise CacheWriteError.at(folder, error) from error
        raise


def _make_entry(folder: Path, fill: Callable[[Path], None], resumes: bool, private: bool) -> None:
    with writing(folder):
        fill_once(folder, fill, _is_whole, resumes, private)


def upload(folder: Path, shared: Path) -> None:
    """Copies a local entry to its place in a bucket."""
    try:
        for name in [*json_object(folder / CHECKSUMS), CHECKSUMS]:
            copy(folder / name, shared / name)
    except Exception as error:
        if (isinstance(error, OSError) or is_from_the_cloud(error)) and not is_transient(error):
            raise CacheWriteError.at(shared, error) from error
        raise


def cached_folder(
    folder: Path, fill: Callable[[Path], None], resumes: bool = False, private: bool = True
) -> Path:
    """Returns `folder`, after `fill` has made it if need be. May raise `CacheWriteError`."""
    _make_entry(folder, _with_checksums(folder, fill), resumes, private)
    return folder


@dataclasses.dataclass(frozen=True)
class Cache:
    """A local folder of entries, with an optional bucket that shares them between machines."""

    local: Path
    bucket: Path | None = None
    private: bool = True
    """Whether only their owner may read the local entries."""

    @classmethod
    def at(cls, place: str) -> "Cache":
        """Returns the cache for a value of `data.cache`: a folder, a bucket, or nothing."""
        if is_remote(place):
            return cls(cache_root(), as_path(place))
        return cls(as_path(place).absolute() if place else cache_root())

    def derived_from(self, sources: Iterable[object]) -> "Cache":
        """Returns this cache for entries made from `sources`: private, unless those are public."""
        return dataclasses.replace(self, private=must_be_private(self.local / "tokens", sources))

    def in_bucket(self, name: str) -> bool:
        return self.bucket is not None and (self.bucket / name / CHECKSUMS).exists()

    def has(self, name: str) -> bool:
        return (self.local / name / CHECKSUMS).exists() or self.in_bucket(name)

    def value(self, name: str, compute: Callable[[], Any]) -> Any:
        """Returns what `compute` does, as JSON gives it back. It is computed only once."""
        folder = self.entry(name, lambda folder: write_json(folder / "value.json", compute()))
        return json.loads((folder / "value.json").read_bytes())

    def entry(self, name: str, fill: Callable[[Path], None], resumes: bool = False) -> Path:
        """Returns an entry's local folder. It is fetched from the bucket or filled if need be."""
        folder = self.local / name
        if self.bucket is None:
            return cached_folder(folder, fill, resumes, self.private)
        shared = self.bucket / name

        def fetch(partial: Path) -> bool:
            if not self.in_bucket(name):
                return False
            copy(shared, partial)
            listed = json_object(partial / CHECKSUMS)
            if (
                listed
                and _checksums(partial, [x for x in files_in(partial) if x in listed]) == listed
            ):
                return True
            log.warning("%s is damaged, so it is made again.", shared)
            (shared / CHECKSUMS).unlink(missing_ok=True)
            mode = partial.stat().st_mode & 0o777
            remove_folder(partial)
            partial.mkdir(mode)
            return False

        def fetch_or_fill(partial: Path) -> None:
            while not fetch(partial):
                _with_checksums(folder, fill)(partial)
                # Another machine may have finished first, and all must use the same.
                if not self.in_bucket(name):
                    return

        _make_entry(folder, fetch_or_fill, resumes, self.private)
        if not self.in_bucket(name):
            upload(folder, shared)
        return folder

"""A cache entry that is read a file at a time, so that a host need not hold all of it."""

import contextlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.disk.cache import CHECKSUMS, Cache, cached_folder, upload, writing
from clozejax.disk.checksums import checksum
from clozejax.disk.locks import exclusive
from clozejax.disk.mirror import Mirror, map_file
from clozejax.disk.ownership import json_object
from clozejax.disk.paths import download, remove_folder
from clozejax.disk.privacy import make_private
from clozejax.errors import RunError

log = logging.getLogger(__name__)


class LargeEntry:
    """A folder in the cache, which `fill` makes. It is checked only when it is first read.

    An entry that exists locally is read in place. Any other stays in the bucket, and single files
    of it pass through the `mirror`.
    """

    def __init__(
        self,
        cache: Cache,
        mirror: Mirror,
        name: str,
        fill: Callable[[Path], None],
        resumes: bool = False,
    ) -> None:
        self.cache, self.mirror, self.name = cache, mirror, name
        self._fill, self._resumes = fill, resumes
        self._checked_folder: Path | None = None
        self._checksums: dict[str, str] = {}

    def make(self) -> None:
        """Makes the entry unless it exists, which in a cache with a bucket means there."""
        local = self.cache.local / self.name
        # The same text may have been in public files when the entry was made.
        if self.cache.private and local.is_dir() and local.stat().st_mode & 0o077:
            make_private(local)
        if self.cache.in_bucket(self.name):
            return
        if self._is_read_from_bucket():
            self._make_in_bucket(is_there=lambda: self.cache.in_bucket(self.name))
        elif self.cache.bucket or not self.cache.has(self.name):
            self._folder()

    def read(self, file: str) -> np.ndarray:
        """Returns a file's bytes for a single use, and keeps no local copy."""
        if not self._is_read_from_bucket():
            return map_file(self._folder() / file)
        return np.frombuffer(self._download(file), np.uint8)

    def mapped(self, file: str) -> np.ndarray:
        """Returns a file's bytes, memory-mapped. Its local copy stays for as long as they do."""
        if not self._is_read_from_bucket():
            return map_file(self._folder() / file)
        name = f"{self.name}/{file}".replace("/", "-")
        return self.mirror.mapped(name, self._checksum(file), lambda: self._download(file))

    def _is_read_from_bucket(self) -> bool:
        return bool(self.cache.bucket) and not (self.cache.local / self.name / CHECKSUMS).exists()

    def _folder(self) -> Path:
        if self._checked_folder is None:
            self._checked_folder = self.cache.entry(self.name, self._fill, self._resumes)
        return self._checked_folder

    def _make_in_bucket(self, is_there: Callable[[], bool]) -> None:
        """Makes and uploads the entry, unless another process gets it there first."""
        assert self.cache.bucket
        folder = self.cache.local / f"uploading-{os.getuid()}" / self.name
        with writing(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with exclusive(folder.with_suffix(".turn")):
                if not is_there():
                    cached_folder(folder, self._fill, self._resumes, self.cache.private)
                    if not is_there():
                        upload(folder, self.cache.bucket / self.name)
                remove_folder(folder)

    def _checksum(self, file: str) -> str:
        if file not in self._checksums:
            assert self.cache.bucket
            self._checksums = json_object(self.cache.bucket / self.name / CHECKSUMS)
        return self._checksums.get(file, "")

    def _download_if_whole(self, shared: Path, file: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            contents = download(shared / file)
            if checksum([contents]) == self._checksum(file):
                return contents
        self._checksums = {}
        return None

    def _download(self, file: str) -> bytes:
        assert self.cache.bucket
        shared = self.cache.bucket / self.name
        if (contents := self._download_if_whole(shared, file)) is not None:
            return contents
        log.warning("%s is damaged or gone, so it is fetched or made again.", shared / file)
        # Nothing is deleted first, since other hosts may be mending it too, with the same bytes.
        self._make_in_bucket(is_there=lambda: self._download_if_whole(shared, file) is not None)
        if (contents := self._download_if_whole(shared, file)) is None:
            raise RunError(f"{shared / file} is damaged, although it has just been made again.")
        return contents


def summary_of(entries: Sequence[LargeEntry], name: str, summarise: Callable[[], Any]) -> Any:
    """Makes the entries, and returns what `summarise` reads from them, which is cached as `name`.

    That spares a later start a request to the bucket for each entry. Local ones are quick to look
    for, and one that has been deleted is then not made again in mid-run.
    """
    cache = entries[0].cache
    if cache.bucket is None or not cache.has(name):
        for entry in entries:
            entry.make()
    return cache.value(name, summarise)

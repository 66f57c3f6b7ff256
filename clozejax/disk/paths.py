"""Paths that may be local or `gs://`. A bucket has no folders, no renaming and no appending.

A bucket's paths are `etils.epath`'s, which have most of `pathlib`'s methods. The rest are here.
"""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BUCKET = "gs://"


@functools.cache
def _bucket_paths() -> Any:
    import fsspec
    from etils import epath

    # Other hosts and TensorStore write behind a cached listing's back.
    options = {"use_listings_cache": False, "cache_type": "readahead"}
    fsspec.config.conf.setdefault("gcs", {}).update(options)
    return epath.Path


def is_remote(path: str | os.PathLike[str]) -> bool:
    return str(path).startswith(_BUCKET)


def as_path(name: str | os.PathLike[str]) -> Path:
    return _bucket_paths()(name) if is_remote(name) else Path(name).expanduser()


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.absolute()


def followed(path: Path) -> Path:
    """Where its links lead, whether or not anything is there yet."""
    return path if is_remote(path) else Path(os.path.realpath(path))


def stays_inside(name: str) -> bool:
    """Whether a name that a file lists leads to something in that file's folder."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def files_in(folder: Path) -> list[str]:
    """At any depth, by their paths from it. Links to folders inside it are not followed."""
    found = []
    for entry in folder.iterdir() if folder.is_dir() else ():
        if not entry.is_dir():
            found.append(entry.name)
        elif is_remote(entry) or not entry.is_symlink():
            found += [f"{entry.name}/{name}" for name in files_in(entry)]
    return sorted(found)


def size_of(path: Path) -> int:
    status: Any = path.stat()
    return status.length if is_remote(path) else status.st_size


def remove_folder(folder: Path) -> None:
    if folder.is_dir():
        remove: Any = type(folder).rmtree if is_remote(folder) else shutil.rmtree  # type: ignore[attr-defined]
        remove(folder)


def copy(source: Path, target: Path) -> None:
    """A file or a folder, into or out of a bucket."""
    if source.is_dir():
        for entry in source.glob("*"):
            copy(entry, target / entry.name)
        return
    if not is_remote(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    _bucket_paths()(source).copy(target, overwrite=True)


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """For libraries that read only local files."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="clozejax-") as folder:
        copy(path, Path(folder, path.name))
        yield Path(folder, path.name)

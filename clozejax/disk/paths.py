"""Handles paths that may be local or `gs://`. A bucket has no folders, renaming or appending.

A bucket's paths are `etils.epath`'s, which have most of `pathlib`'s methods. The rest are here.
"""

import contextlib
import functools
import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_BUCKET = "gs://"


@functools.cache
def _bucket_paths() -> Any:
    import fsspec
    from etils import epath

    # Other hosts and TensorStore write behind a cached listing's back.
    options = {"use_listings_cache": False, "cache_type": "readahead"}
    fsspec.config.conf.setdefault("gcs", {}).update(options)
    return epath.Path


def _bucket() -> Any:
    """Returns the file system behind a bucket's paths. It needs fewer requests than they do."""
    import fsspec

    _bucket_paths()
    return fsspec.filesystem("gcs")


class FileStatus(NamedTuple):
    """What is known of a file without reading it."""

    size: int
    version: str
    """Changes whenever the file is written to or replaced."""
    changed_at: float = 0.0
    """For a local file, the time of its last change, which no program can set back."""


def _status_in_bucket(info: dict[str, Any]) -> FileStatus | None:
    return FileStatus(info["size"], str(info["generation"])) if info["type"] == "file" else None


def file_status(path: Path) -> FileStatus | None:
    """Returns a regular file's status, and None for anything else."""
    try:
        if is_remote(path):
            return _status_in_bucket(_bucket().info(str(path)))
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    version = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    is_file = stat.S_ISREG(status.st_mode)
    return FileStatus(status.st_size, version, status.st_ctime) if is_file else None


def glob_bucket(folder: Path, pattern: str) -> dict[Path, FileStatus | None]:
    """Returns what matches in a bucket's folder, sorted, with the status that the listing gives."""
    matches = _bucket().glob(f"{glob.escape(str(folder))}/{pattern}", detail=True)
    statuses = {as_path(_BUCKET + name): _status_in_bucket(x) for name, x in matches.items()}
    return {path: statuses[path] for path in sorted(statuses) if path != folder}


def download(path: Path) -> bytes:
    return _bucket().cat_file(str(path)) if is_remote(path) else path.read_bytes()


def is_remote(path: str | os.PathLike[str]) -> bool:
    return str(path).startswith(_BUCKET)


def as_path(name: str | os.PathLike[str]) -> Path:
    return _bucket_paths()(name) if is_remote(name) else Path(name).expanduser()


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.absolute()


def followed(path: Path) -> Path:
    """Resolves a path's links, whether or not anything is there yet."""
    return path if is_remote(path) else Path(os.path.realpath(path))


def stays_inside(name: str) -> bool:
    """Returns whether a relative name stays inside the folder that it is joined to."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def files_in(folder: Path) -> list[str]:
    """Lists a folder's files at any depth, as relative paths. Links to folders are not followed."""
    if not folder.is_dir():
        return []
    names = []
    for entry in folder.iterdir():
        if not entry.is_dir():
            names.append(entry.name)
        elif is_remote(entry) or not entry.is_symlink():
            names += [f"{entry.name}/{name}" for name in files_in(entry)]
    return sorted(names)


def remove_folder(folder: Path) -> None:
    if not folder.is_dir():
        return
    if is_remote(folder):
        folder.rmtree()  # type: ignore[attr-defined]
    else:
        shutil.rmtree(folder)


def copy(source: Path, target: Path) -> None:
    """Copies a file or a folder, also into or out of a bucket."""
    if source.is_dir():
        for entry in source.glob("*"):
            copy(entry, target / entry.name)
        return
    if not is_remote(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    _bucket_paths()(source).copy(target, overwrite=True)


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """Yields a local path with the same contents, for libraries that cannot read a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="clozejax-") as folder:
        copy(path, Path(folder, path.name))
        yield Path(folder, path.name)

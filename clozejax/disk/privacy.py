"""Keeps what is made from a user's files no more readable than those files are.

An output follows the umask if everyone who can reach it can also read its sources. Otherwise only
its owner can read it.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from clozejax.disk.paths import followed, is_remote

_NOT_THE_OWNER = stat.S_IRWXG | stat.S_IRWXO
_ALL_ENTER = stat.S_IXGRP | stat.S_IXOTH


def must_be_private(target: Path, sources: Iterable[object]) -> bool:
    """Returns whether someone who can reach `target` may be unable to read one of `sources`.

    That is so for all but local files: standard input, records in memory, a bucket or a data set.
    """
    above_target = set() if is_remote(target) else set(followed(target).parents)
    # A team's folder lets only its group reach the target.
    statuses = (folder.stat() for folder in above_target if folder.is_dir())
    groups = {status.st_gid for status in statuses if status.st_mode & _ALL_ENTER == stat.S_IXGRP}

    def is_open_to_all(path: Path, for_group: int, for_export: int) -> bool:
        status = path.stat()
        is_for_others = status.st_mode & for_export or status.st_gid in groups
        return bool(status.st_mode & for_group and is_for_others)

    # A closed folder that holds the target too, such as a home, guards both alike.
    checked = set(above_target)
    for source in sources:
        if not isinstance(source, Path) or not source.is_file():
            return True
        if not is_open_to_all(source, stat.S_IRGRP, stat.S_IROTH):
            return True
        for folder in set(followed(source).parents) - checked:
            if not is_open_to_all(folder, stat.S_IXGRP, stat.S_IXOTH):
                return True
            checked.add(folder)
    return False


def make_private(path: Path) -> None:
    """Closes a file, or a folder and all in it, to all but its owner. Links are not followed."""
    # Only its owner can, a cache may be read-only, and some file systems have no modes.
    with contextlib.suppress(OSError):
        mode = path.lstat().st_mode
        if mode & _NOT_THE_OWNER and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~_NOT_THE_OWNER)
        if stat.S_ISDIR(mode):
            for entry in path.iterdir():
                make_private(entry)


@contextlib.contextmanager
def private_umask() -> Iterator[None]:
    """Makes new files private from their first byte, also those that a library writes."""
    before = os.umask(_NOT_THE_OWNER)
    try:
        os.umask(before | _NOT_THE_OWNER)
        yield
    finally:
        os.umask(before)


def derived_from(
    sources: Iterable[object], target: Path
) -> contextlib.AbstractContextManager[None]:
    """Returns the context in which to write `target`: private, if its `sources` require that."""
    return private_umask() if must_be_private(target, sources) else contextlib.nullcontext()

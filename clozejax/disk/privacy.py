"""What derives from a user's files is no more readable than they are.

It follows the umask if everyone who can reach it can read them too. Otherwise it is its owner's.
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
    """Tells whether someone who can reach `target` may be unable to read one of `sources`.

    That is so for all but local files: standard input, records in memory, a bucket or a data set.
    """
    above_target = set() if is_remote(target) else set(followed(target).parents)
    # A team's folder lets only its group reach the target.
    gates = (folder.stat() for folder in above_target if folder.is_dir())
    groups = {gate.st_gid for gate in gates if gate.st_mode & _ALL_ENTER == stat.S_IXGRP}

    def lets_all(path: Path, for_group: int, for_others: int) -> bool:
        about = path.stat()
        is_for_others = about.st_mode & for_others or about.st_gid in groups
        return bool(about.st_mode & for_group and is_for_others)

    # A closed folder that holds the target too, such as a home, guards both alike.
    passed = set(above_target)
    for source in sources:
        if not isinstance(source, Path) or not source.is_file():
            return True
        if not lets_all(source, stat.S_IRGRP, stat.S_IROTH):
            return True
        for folder in set(followed(source).parents) - passed:
            if not lets_all(folder, stat.S_IXGRP, stat.S_IXOTH):
                return True
            passed.add(folder)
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
    """Gives the context in which to write `target`, which is made from `sources`."""
    return private_umask() if must_be_private(target, sources) else contextlib.nullcontext()

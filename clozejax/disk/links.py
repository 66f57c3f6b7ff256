"""Refuses links inside a folder that is written to, since a link may lead anywhere."""

import os
from collections.abc import Iterable
from pathlib import Path

from clozejax.disk.paths import is_remote
from clozejax.errors import InputError


def check_no_links(folder: Path, names: Iterable[str]) -> None:
    """Refuses a link at any of these paths in `folder`, on the way to one, or below one.

    `folder` itself may be a link, since the user named it.
    """
    if is_remote(folder):
        return
    for name in names:
        for parent in reversed(Path(name).parents[:-1]):
            _check_not_link(folder / parent, folder)
        _check_tree(folder / name, folder)


def _check_tree(path: Path, folder: Path) -> None:
    _check_not_link(path, folder)
    for parent, folders, files in os.walk(path):
        for name in [*folders, *files]:
            _check_not_link(Path(parent, name), folder)


def _check_not_link(path: Path, folder: Path) -> None:
    if path.is_symlink():
        raise InputError(
            f"{path} is a link, and writing through it could change something outside {folder}. "
            "Put a copy of what it leads to in its place, or choose a new folder."
        )

"""Lets a host see what another host has just made on a network file system.

An NFS client remembers for up to a minute that a name was absent. It forgets that once it learns
that the folder has changed, and opening the folder makes it ask the server.
"""

import contextlib
import os
import time
from pathlib import Path

from clozejax.disk.paths import followed, is_remote

# Above NFS's default `acdirmax` of 60 s.
_CACHE_SECONDS, _POLL_SECONDS = 65, 0.25


def refresh(path: Path) -> None:
    """Drops what this host has cached about whether `path`, and the names in it, exist."""
    if is_remote(path):
        return
    real = followed(path)
    for folder in (*reversed(real.parents), real):
        with contextlib.suppress(OSError):  # It is absent, a file, or closed to this user.
            os.scandir(folder).close()


def becomes_visible(path: Path) -> bool:
    """Waits for a path that another host has made, and returns whether it appeared.

    The wait is for mounts whose cache only expires, such as NFS with `nocto`.
    """
    deadline = time.monotonic() + (0 if is_remote(path) else _CACHE_SECONDS)
    while True:
        refresh(path)
        if path.exists():
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)


def wait_for(path: Path) -> None:
    """Waits for a path that another host has made. A restart may see one that this run does not."""
    if not is_remote(path) and not becomes_visible(path):
        raise TimeoutError(f"This host does not see {path}, which another host does.")

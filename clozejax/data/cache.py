"""Folders of derived data, named by a hash of all that went into them.

A changed input gives another name, so an entry is never stale. It appears whole or not at all.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_root(configured: str = "") -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "clozejax")
    return Path(configured or os.environ.get("CLOZEJAX_CACHE") or default).expanduser().absolute()


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def cached_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Returns `folder`, after `fill` has made it if need be. Other processes wait for that."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f"{folder.name}.partial")
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder

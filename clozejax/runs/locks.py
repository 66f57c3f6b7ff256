"""Keeps a second run out of a workdir, in a way that no kill can leave locked for good."""

import contextlib
import logging
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from clozejax.disk.locks import flock, lease
from clozejax.disk.paths import is_remote
from clozejax.errors import EXIT_FAILED, InputError, flag

log = logging.getLogger(__name__)

_RENEWAL_SECONDS, _EXPIRY_SECONDS = 4, 20


def _taken(folder: Path) -> InputError:
    return InputError(f"Another run is using {folder}. Choose another {flag('workdir')}.")


def _give_up(folder: Path) -> NoReturn:
    log.error("failed: this run stalled, and another has taken %s.", folder)
    os._exit(EXIT_FAILED)


@contextlib.contextmanager
def _file_lock(file: Path) -> Iterator[None]:
    """Holds a lock that the system drops when the process ends, or a lease where there is none."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as opened, contextlib.ExitStack() as stack:
        try:
            if not flock(opened, wait=False):
                stack.enter_context(lease(file, wait=False, on_lost=lambda: _give_up(file.parent)))
        except BlockingIOError:
            raise _taken(file.parent) from None
        yield


@contextlib.contextmanager
def _lease(file: Path) -> Iterator[None]:
    """Holds a lease, since a bucket has no locks. A file that nobody rewrites any more is free."""

    def held() -> str:
        with contextlib.suppress(FileNotFoundError):
            return file.read_text()
        return ""

    if before := held():
        if not re.fullmatch(r"[0-9a-f]{32}( \d+)?", before):
            raise InputError(f"{file} is not a lease that clozejax wrote. Choose another workdir.")
        log.info("Waiting %d s to see whether another run is using this workdir.", _EXPIRY_SECONDS)
        for _ in range(_EXPIRY_SECONDS):
            time.sleep(1)
            if held() not in (before, ""):
                raise _taken(file.parent)
    token, released = uuid.uuid4().hex, threading.Event()
    file.write_text(token)
    # Of two runs that start together, the later writer wins.
    time.sleep(1)
    if held() != token:
        raise _taken(file.parent)

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # The next try may get through.
                if held()[: len(token)] not in (token, ""):
                    _give_up(file.parent)
                file.write_text(f"{token} {time.time_ns()}")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        file.unlink(missing_ok=True)


def locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    if folder.is_file():
        raise InputError(f"The workdir {folder} is a file.")
    return (_lease if is_remote(folder) else _file_lock)(folder / ".lock")

"""Locks between threads, processes and hosts, which no kill can leave locked for good.

The system drops a `flock` when its process ends. Some network file systems have no `flock`, and on
others it holds within one host only. A lease works on both: it is a file that its holder keeps
touching, and that others take over once it has been still for a while, or its process is gone.
"""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

LEASE_SECONDS = 20.0
_POLL_SECONDS = 0.05
_NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)


def flock(file: IO[bytes], wait: bool) -> bool:
    """Locks a file until it is closed. Returns False if its file system has no such locks.

    Without `wait`, a file that is locked already raises `BlockingIOError`.
    """
    import filelock

    try:
        is_ours = filelock.lock_descriptor(file.fileno(), blocking=wait)
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return False
        raise
    if not is_ours:
        raise BlockingIOError(errno.EAGAIN, "It is locked", file.name)
    return True


def _blank_marker(file: Path) -> tuple[int, int] | None:
    """Identifies a lease whose holder has made it, and has not yet written its name there."""
    with contextlib.suppress(FileNotFoundError):
        if not (status := file.stat()).st_size:
            return status.st_ino, status.st_mtime_ns
    return None


@contextlib.contextmanager
def lease(
    lock_file: Path, wait: bool, on_lost: Callable[[], None] = lambda: None
) -> Iterator[Callable[[], None]]:
    """Holds the lease beside `lock_file`. Yields a function that raises if another has taken it.

    That happens only to a holder that has stalled, and then another thread calls `on_lost`.
    Without `wait`, a lease that its holder goes on renewing raises `BlockingIOError`.
    """
    import filelock

    file = lock_file.with_name(f"{lock_file.name}.lease")
    held = filelock.SoftFileLease(
        file,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 5,
        on_compromise=lambda _: on_lost(),
    )
    while not held.is_locked:
        blank = _blank_marker(file)
        try:
            held.acquire(timeout=1.2 * LEASE_SECONDS, poll_interval=_POLL_SECONDS)
        except filelock.Timeout:
            if blank and blank == _blank_marker(file):
                # Its maker was killed just then, and filelock never takes over a blank one.
                file.unlink(missing_ok=True)
            elif not wait:
                raise BlockingIOError(errno.EAGAIN, "It is locked", str(file)) from None

    def check_held() -> None:
        owner = held.owner
        if owner is None or owner.token != held.token:
            raise TimeoutError(f"This process stalled, and another has taken {lock_file}.")

    try:
        yield check_held
    finally:
        held.release()


@contextlib.contextmanager
def exclusive(lock_file: Path) -> Iterator[Callable[[], None]]:
    """Waits until no other thread, process or host holds `lock_file`, and then holds it.

    It is not reentrant. It yields a function to call before publishing a result, which raises if
    this process has stalled for so long that another host took over.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("ab") as file:
        flock(file, wait=True)
        with lease(lock_file, wait=True) as check_held:
            yield check_held

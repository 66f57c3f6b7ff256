"""Watching, and failing, each write that Python makes under a folder."""

import builtins
import contextlib
import io
import os
import shutil
import threading

import pytest

_CHANGING = ("mkdir", "rmdir", "unlink", "remove", "rename", "replace", "link", "chmod")


@contextlib.contextmanager
def each_write(folder, act):
    """Calls `act` before each change, and once a file has been opened for writing, so emptied."""
    lock, busy = threading.RLock(), threading.local()

    def watched(function, opens):
        def call(path, *arguments, **options):
            mode = (arguments[0] if arguments else options.get("mode", "r")) if opens else "w"
            named = isinstance(path, str | os.PathLike)
            inside = named and os.path.abspath(path).startswith(str(folder))
            matters = (inside or options.get("dir_fd")) and set(mode) & set("wax+")
            if not matters or getattr(busy, "now", False):
                return function(path, *arguments, **options)
            with lock, contextlib.ExitStack() as stack:
                busy.now = True
                stack.callback(setattr, busy, "now", False)
                if not opens:
                    act()
                    return function(path, *arguments, **options)
                with contextlib.ExitStack() as on_failure:
                    file = on_failure.enter_context(function(path, *arguments, **options))
                    act()
                    on_failure.pop_all()
                return file

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in _CHANGING:
            patch.setattr(os, name, watched(getattr(os, name), False))
        for module in (io, builtins):
            patch.setattr(module, "open", watched(module.open, True))
        yield


def failing(folder, at, error):
    """Raises `error` at one write, counted from 0. A signal waits for one in the main thread."""
    count = 0

    def act():
        nonlocal count
        reaches = (
            isinstance(error, OSError) or threading.current_thread() is threading.main_thread()
        )
        if count != at or reaches:
            count += 1
            if count == at + 1:
                raise error

    return each_write(folder, act)


@contextlib.contextmanager
def killed_states(folder, copies):
    """Gives a list that gains, at each write, a copy of the folder as a kill would leave it."""
    states = []

    def act():
        states.append(copies / str(len(states)))
        # TensorStore's threads go on renaming their own temporary files.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(folder, states[-1], symlinks=True)

    with each_write(folder, act):
        yield states

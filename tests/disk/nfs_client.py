"""A stand-in for an NFS client's cache of absent names. As a program, it runs clozejax with one.

A name that was absent stays so for a minute, or until this process makes it or opens the folder
that holds it. Only Python's own calls are affected.
"""

import contextlib
import errno
import io
import os
import sys
import time

import pytest


@contextlib.contextmanager
def remembering_absence(root):
    absent, stat = {}, os.stat

    def forget(*paths):
        for path in paths:
            absent.pop(path, None)

    def names(path):
        if not isinstance(path, str | os.PathLike):
            return []
        path = os.path.abspath(path)
        if not path.startswith(f"{root}/") and path != str(root):
            return []
        parts = path.removeprefix(str(root)).split("/")
        return [str(root) + "/".join(parts[: count + 1]) for count in range(len(parts))]

    def wrapped(function, kind):
        def call(path=".", *arguments, **options):
            steps = names(path)
            mode = str(arguments[0] if arguments else options.get("mode", "r"))
            if steps and (kind == "makes" or (kind == "opens" and set(mode) & set("wax"))):
                forget(steps.pop())
            if kind == "renames":
                forget(*names(arguments[0])[-1:])
            if kind == "creates" and steps and arguments[0] & os.O_CREAT:
                forget(steps.pop())
            for name in steps:
                if absent.get(name, 0) < time.time():
                    try:
                        stat(name)
                        continue
                    except OSError:
                        absent[name] = time.time() + 60
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", os.fspath(path))
            if kind == "lists" and steps:
                forget(*[x for x in [*absent] if os.path.dirname(x) == steps[-1]])
            return function(path, *arguments, **options)

        return call

    kinds = {"stat": "looks", "lstat": "looks", "scandir": "lists", "listdir": "lists"}
    kinds |= {"mkdir": "makes", "open": "creates", "rename": "renames", "replace": "renames"}
    with pytest.MonkeyPatch.context() as patch:
        for name, kind in kinds.items():
            patch.setattr(os, name, wrapped(getattr(os, name), kind))
        patch.setattr(io, "open", wrapped(io.open, "opens"))
        yield


if __name__ == "__main__":
    from clozejax.main import run

    with remembering_absence(sys.argv.pop(1)):
        run()

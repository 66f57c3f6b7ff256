"""Settings for a whole process. The command line makes them; importing the library never does."""

import atexit
import contextlib
import ctypes
import gc
import glob
import importlib.util
import logging
import os
import platform
import re
import resource
import sys
import warnings
from pathlib import Path
from typing import Any

from clozejax.disk.cache import cache_root

_UNREADABLE_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")
_OPEN_FILES = 2**15
# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def cache_compilations() -> None:
    """Call this before importing JAX. Variables that the user has set are left alone."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_root() / "compiled"))
    _replace_damaged_programs(cache_root() / "compiled")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "://" in os.environ["JAX_COMPILATION_CACHE_DIR"]:
        # XLA would put its autotuning cache there too, and writes only to local paths.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")


def _replace_damaged_programs(folder: Path) -> None:
    """Removes a cached program that JAX cannot read, since it never overwrites one."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *where: Any, **options: Any) -> None:
        match = _UNREADABLE_PROGRAM.match(str(message))
        # The warning names the function, and not which of its programs it was.
        damaged = list(folder.glob(f"{glob.escape(match[1])}-*-cache")) if match else []
        with contextlib.suppress(OSError):
            if damaged:
                for path in damaged:
                    path.unlink()
                return
        show(message, *where, **options)

    warnings.filterwarnings("always", _UNREADABLE_PROGRAM.pattern)
    warnings.showwarning = remove_or_show


def collect_less() -> None:
    """Searching JAX's modules for garbage, while they load and at exit, slows a short command."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def allow_open_files() -> None:
    """Process 0 of a large run holds a connection to each of the others."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def keep_freed_memory() -> None:
    """Speeds up steps on a CPU, at some cost to tokenising. Call it before any thread starts.

    XLA allocates a step's scratch memory anew each time, and glibc hands blocks so large straight
    back to the system, so every page faults again. Only glibc's main arena can keep them.
    """
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if platform.libc_ver()[0] == "glibc" and not accelerated:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
        # The tokenizer's threads would queue for that arena, and take longer than one does.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def quieten_orbax() -> None:
    """Orbax raises a failed write, but its threads also print a traceback for each array."""
    logging.getLogger("absl").addFilter(lambda x: not (x.exc_info and "orbax" in x.pathname))
    # asyncio names each task whose failure nobody asked for, with the file that defines it.
    logging.getLogger("asyncio").addFilter(lambda x: "orbax" not in x.getMessage())
    report = sys.unraisablehook

    def unless_abandoned(event: Any) -> None:
        # TensorStore reports the writes that were still under way to a loop that Orbax has closed.
        if event.object is not None or str(event.exc_value) != "Event loop is closed":
            report(event)

    sys.unraisablehook = unless_abandoned

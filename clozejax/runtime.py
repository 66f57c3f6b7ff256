"""Settings for a whole process. The command line makes them; importing the library never does."""

import ctypes
import os
import platform

from clozejax.data.cache import cache_root

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def tune_process() -> None:
    """Call this before importing JAX. Variables that the user has set are left alone."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_root() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates a CPU step's scratch memory anew for every step. Keeping freed memory in
        # the process saves faulting each of its pages in again. Only the main thread's heap can
        # hold blocks so large, so steps are launched from that thread.
        os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)

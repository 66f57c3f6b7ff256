"""The ways a command can end early. `main` prints each as one message, with its exit code."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input or config is at fault (exit 2)."""


class RunError(RuntimeError):
    """The run failed although its input was in order (exit 1)."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, and its progress is saved (exit 75)."""


def is_out_of_memory(error: Exception) -> bool:
    """On the host or on a device. XLA has one exception type for all that goes wrong."""
    message = str(error).lower()
    return (
        isinstance(error, MemoryError)
        or "resource_exhausted" in message
        or "out of memory" in message
    )


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""

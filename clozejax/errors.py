"""The ways a command can end early. `main` prints each as one message, with its exit code."""

import difflib
import re
from collections.abc import Iterable

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_STOPPED = 1, 2, 75

# gRPC's names, which TensorStore and the coordinator use, and the system's own words.
_PASSING = re.compile(r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED)\b|Stale file handle")
_LOST_HOST = re.compile(r"\bgloo\b|\bnccl|coordination service|CoordinationService", re.IGNORECASE)


class InputError(ValueError):
    """The user's input or config is at fault (exit 2)."""


class RunError(RuntimeError):
    """The run failed although its input was in order (exit 1)."""


class Diverged(RunError):
    """The loss or the weights became NaN or infinite."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, and its progress is saved (exit 75)."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. XLA has one exception type for all that goes wrong."""
    message = str(error).lower()
    return (
        isinstance(error, MemoryError)
        or "resource_exhausted" in message
        or "out of memory" in message
    )


def is_passing(error: BaseException) -> bool:
    """A fault of the network, or of a service, which a restart may not meet again."""
    if isinstance(error, InputError | RunError):
        return False
    library, status = type(error).__module__.partition(".")[0], getattr(error, "code", None)
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or library == "aiohttp"
        or (library == "gcsfs" and status in (408, 429, *range(500, 600)))
        or bool(_PASSING.search(str(error)))
        or bool(_LOST_HOST.search(str(error)))
    )


def explain(error: BaseException) -> tuple[int, str] | None:
    """The exit code and the message, or None for a fault of our own."""
    if isinstance(error, InputError):
        return EXIT_BAD_INPUT, f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return EXIT_STOPPED, str(error) or "Stopped."
    if is_passing(error) and not is_out_of_memory(error):
        lost = "another host" if _LOST_HOST.search(str(error)) else "a connection"
        return EXIT_STOPPED, f"Lost {lost}. Run the same command to resume. ({error!s:.200})"
    # A bucket's client has error types of its own.
    if isinstance(error, RunError | OSError) or type(error).__module__.startswith("gcsfs"):
        return EXIT_FAILED, f"failed: {error}"
    if is_out_of_memory(error):
        return EXIT_FAILED, (
            "failed: out of memory. Lower --batch-size or, in training, raise train.accumulate or "
            f"set train.remat. ({error!s:.200})"
        )
    return None


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""

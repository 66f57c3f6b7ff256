"""The ways a command can end early. `main` prints each as one message, with its exit code."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_STOPPED = 1, 2, 75

# XLA, TensorStore and the coordinator put one of gRPC's names before what went wrong.
_STATUS = re.compile(r"[A-Z][A-Z_]+: ")
_TRANSIENT = re.compile(r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED): |Stale file handle")
# NCCL and Gloo also report faults of set-up, which every restart would meet again.
_LOST_HOST = re.compile(
    r"\b(gloo|nccl)\b.*(remote (process|peer)|(closed|reset) by peer|broken pipe|timed out)"
    r"|coordination ?service",
    re.IGNORECASE | re.DOTALL,
)
_BROKEN_DEVICE = re.compile(r"(ECC|NVLINK)_UNCORRECTABLE|uncorrectable (ECC|NVLink) error")
_KERNEL = re.compile(
    r"fmha|cudnn.frontend|execution plans|mosaic|\bvmem\b|shared memory size", re.IGNORECASE
)
_CLOUD_LIBRARIES = ("aiohttp", "gcsfs", "google", "requests")
_TRANSIENT_TYPES = {
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ConnectionError", "Timeout", "ChunkedEncodingError", "ContentDecodingError"),  # requests
    *("TransportError", "TimeoutError", "RetryError", "ChecksumError"),  # Google's, and gcsfs
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_in_a_shell = False


class InputError(ValueError):
    """The user's input or config is at fault (exit 2)."""

    def __init__(self, message: object) -> None:
        super().__init__(printable(str(message)))


class RunError(RuntimeError):
    """The run failed although its input was in order (exit 1)."""


class Diverged(RunError):
    """The loss or the weights became NaN or infinite."""


class Unavailable(ConnectionError):
    """A service is busy or down, and the same command may succeed later (exit 75)."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, and its progress is saved (exit 75)."""


@contextlib.contextmanager
def in_a_shell() -> Iterator[None]:
    """Makes messages name flags, and not Python's arguments, while a command runs."""
    global _in_a_shell
    before, _in_a_shell = _in_a_shell, True
    try:
        yield
    finally:
        _in_a_shell = before


def flag(name: str, value: object = None) -> str:
    """Spells an option as the user would type it: `--top 3` in a shell, and `top=3` in Python."""
    if not _in_a_shell:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    name = name.replace("_", "-")
    if value is None or value is True:
        return f"--{name}"
    return f"--no-{name}" if value is False else f"--{name} {value}"


def config_key(name: str) -> str:
    """Spells a config key as the user would type it: in a shell, after `--config.`."""
    return f"--config.{name}" if _in_a_shell else name


def flag_or_key(name: str) -> str:
    """Spells an option for reading data, which is a `data` key of the config in training."""
    return f"{flag(name)}, or with {config_key(f'data.{name}')} in training and preview"


def printable(text: str) -> str:
    """Writes out control characters, such as `\\x1b`, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def _words(error: BaseException) -> str:
    """What an error says, without the names of files, which could say anything."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return re.sub(r"\S*/\S*", "", str(error))


def _reports(pattern: re.Pattern[str], error: BaseException) -> bool:
    words = _words(error)
    return bool(_STATUS.match(words) and pattern.search(words))


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. XLA has one exception type for all that goes wrong."""
    words = _words(error).lower()
    return (
        isinstance(error, MemoryError) or "resource_exhausted" in words or "out of memory" in words
    )


def is_from_the_cloud(error: BaseException) -> bool:
    """A bucket's client has error types of its own, and passes on those of its libraries."""
    return type(error).__module__.partition(".")[0] in _CLOUD_LIBRARIES


def is_transient(error: BaseException) -> bool:
    """A fault of the network, or of a service, which a restart may not meet again."""
    if isinstance(error, InputError | RunError):
        return False
    if is_from_the_cloud(error):
        response = getattr(error, "response", None)
        status = vars(error).get("status") or getattr(response, "status_code", None)
        if (
            any(kind.__name__ in _TRANSIENT_TYPES for kind in type(error).__mro__)
            or getattr(error, "retryable", False)
            or re.fullmatch(r"408|429|5\d\d", str(status or getattr(error, "code", "")))
        ):
            return True
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or bool(_TRANSIENT.search(_words(error)))
        or _reports(_LOST_HOST, error)
        # Orbax and Google's clients wrap the errors that they meet.
        or (error.__cause__ is not None and is_transient(error.__cause__))
    )


def explain(error: BaseException) -> tuple[int, str] | None:
    """The exit code and the message, or None for a fault of our own."""
    brief = f"({' '.join(str(error).split()):.200})"
    if isinstance(error, InputError):
        return EXIT_BAD_INPUT, f"error: {error}"
    if isinstance(error, Unavailable):
        return EXIT_STOPPED, printable(str(error))
    if isinstance(error, KeyboardInterrupt):
        return EXIT_STOPPED, str(error) or "Stopped."
    if is_transient(error) and not is_out_of_memory(error):
        lost = "another host" if _reports(_LOST_HOST, error) else "a connection"
        return EXIT_STOPPED, f"Lost {lost}. Run the same command to resume. {brief}"
    if isinstance(error, RunError | OSError) or is_from_the_cloud(error):
        return EXIT_FAILED, f"failed: {error}"
    if _reports(_BROKEN_DEVICE, error):
        return EXIT_STOPPED, f"A device broke. Run the same command on others to resume. {brief}"
    # Below its first line, a report of full memory lists the arrays of kernels too.
    if _STATUS.match(str(error)) and _KERNEL.search(_words(error).partition("\n")[0]):
        return EXIT_FAILED, (
            "failed in the attention kernel. Set train.fused_attention=false. Outside training, "
            f"use --precision float32. {brief}"
        )
    if is_out_of_memory(error):
        return EXIT_FAILED, (
            "failed: out of memory. Lower --batch-size or, in training, raise train.accumulate or "
            f"set train.remat. {brief}"
        )
    return None


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""

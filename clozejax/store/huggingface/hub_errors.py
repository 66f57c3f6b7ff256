"""Tells an outage of the hub, which a restart may outlast, from a mistake of the user's."""

import re
from collections.abc import Iterator

from clozejax.errors import InputError, Unavailable

_BUSY = r"408|429|5\d\d"
# Xet, which fetches large files, gives the status in words alone.
_BUSY_IN_WORDS = re.compile(rf"HTTP status (client|server) error \(({_BUSY})\b")
# The HTTP client's errors for a connection that was made, and then broke.
_BROKEN = ("ReadError", "ReadTimeout", "RemoteProtocolError")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


def is_outage(error: BaseException) -> bool:
    """Returns whether the hub is busy or failing. A machine with no way to reach it is neither."""
    return bool(re.fullmatch(_BUSY, str(_status(error)))) or any(
        type(cause).__name__ in _BROKEN or _BUSY_IN_WORDS.search(str(cause))
        for cause in _causes(error)
    )


def explained(error: BaseException, reference: str) -> InputError | Unavailable:
    """Returns the error to raise for one of the hub's, or of its HTTP client."""
    status, cause = _status(error), " ".join(str(error).split())
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if is_outage(error):
        reason = f"HTTP {status}" if status else f"{cause:.200}"
        advice = f" For a higher rate limit, {log_in}." if status == 429 else ""
        return Unavailable(
            f"Lost the Hugging Face hub while fetching hf:{reference} ({reason}). Run the same "
            f"command again later.{advice}"
        )
    advice = "Check the name and the network, or give a folder that holds it."
    if status in (401, 403, 404):
        advice = f"Check the name. If the model is private or gated, ask for access and {log_in}."
    return InputError(f"hf:{reference} could not be fetched. {advice} ({cause:.200})")

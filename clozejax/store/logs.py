"""Keeps Orbax from setting up the logging of a program that calls us."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def root_logger_left_alone() -> Iterator[None]:
    """Orbax logs through absl, even as it is imported, and absl gives a bare root a handler."""
    root, stand_in = logging.getLogger(), logging.NullHandler()
    root.addHandler(stand_in)
    try:
        yield
    finally:
        root.removeHandler(stand_in)

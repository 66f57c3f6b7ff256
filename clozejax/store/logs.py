"""Keeps Orbax from setting up the logging of a program that calls us."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def root_logger_left_alone() -> Iterator[None]:
    """Keeps absl from adding a handler to the root logger.

    Orbax logs through absl, even as it is imported, and absl adds one to a root logger without any.
    """
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        yield
    finally:
        root.removeHandler(placeholder)

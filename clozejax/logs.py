"""Sends our messages to stderr, and leaves the logging of a program that calls us as it was."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import TextIO

from clozejax.errors import printable


class StderrHandler(logging.StreamHandler[TextIO]):
    """Writes to whatever `sys.stderr` is at the time, with control characters written out."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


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


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Shows our messages during one call, unless the program has set logging up."""
    ours, handler = logging.getLogger("clozejax"), StderrHandler()
    with contextlib.ExitStack() as undo:
        if not ours.hasHandlers():
            ours.addHandler(handler)
            undo.callback(ours.removeHandler, handler)
            if not ours.level:
                ours.setLevel(logging.INFO)
                undo.callback(ours.setLevel, logging.NOTSET)
        with root_logger_left_alone():
            yield

"""A source is one thing to read: a file, standard input, records in memory or a TFDS split."""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path

from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import ClassNames, Record


class Source(abc.ABC):
    @property
    @abc.abstractmethod
    def name(self) -> str:
        """What messages and results call it."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """Its size in bytes, as it is stored."""

    @abc.abstractmethod
    def records(
        self, options: ReadOptions, columns: Sequence[str] = ("text",), format: Format | None = None
    ) -> Iterator[Record]:
        """Yields its records. `format` is what `detect` found, if that has been called.

        A table's header is the first row that names one of `columns`. A line of plain text becomes
        a record with the first of them as its only field.
        """

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Returns a hash of its contents, by which a cache and a restart know the same data."""

    @property
    def file(self) -> File | None:
        return None

    @property
    def is_listed(self) -> bool:
        """Whether it was found in a folder or by a glob, and not named itself."""
        return False

    @property
    def class_names(self) -> ClassNames:
        """The names of its integer labels, if they are kept apart from the contents."""
        return {}

    @property
    def path(self) -> Path | None:
        return self.file.path if self.file else None

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.file is not None and self.file.is_pipe

    def lines(self, encoding: str) -> Iterator[str]:
        assert self.file, "Only a file has lines."
        return self.file.lines(encoding)

    def shards(self) -> Sequence["Source"]:
        """Splits it into parts that processes can share, if it is large and can be split."""
        return [self]

    def __str__(self) -> str:
        return self.name


Data = str | Source
"""What the user gives: a path, a folder, a glob, `tfds:…` or a list with commas; or a source."""

"""A corpus as a stream of examples: paragraphs or lines, in bounded memory and linear time."""

import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from clozejax.disk.cache import Cache
from clozejax.disk.paths import size_of
from clozejax.errors import InputError
from clozejax.io import tfds
from clozejax.io.digests import digest
from clozejax.io.files import STDIN, Source, check_text, find_files, open_text
from clozejax.io.notes import Notes
from clozejax.io.records import (
    READER_VERSION,
    container_of,
    has_fields,
    read_texts,
    require_fields,
)
from clozejax.text.sentences import sentence_ends

LONGEST_EXAMPLE = 8192
"""In characters. Text is cut once it has grown past this, at a sentence's end if it has one."""


class Passage(NamedTuple):
    text: str
    starts_document: bool


def _cut(text: str) -> list[str]:
    """Parts an over-long text. The last part is its unfinished remainder."""
    ends = sentence_ends(text)
    # Where there are no blank lines, a line that ends with a sentence probably ends a paragraph.
    cuts = [end for end in ends if text[end] == "\n"] or ends[-1:]
    if not cuts or len(text) - cuts[-1] > LONGEST_EXAMPLE // 2:
        space = max(text.rfind(" "), text.rfind("\n"))
        cuts.append(space if len(text) - space <= LONGEST_EXAMPLE // 2 else len(text))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def split_examples(file: TextIO, by_line: bool, where: str) -> Iterator[str]:
    """Paragraphs (which blank lines separate) or lines, with their white space made plain."""

    def parts() -> Iterator[str]:
        pending, number, line_is_blank = "", 1, True
        while chunk := file.readline(LONGEST_EXAMPLE):
            check_text(chunk, f"{where}, line {number}")
            line_is_blank = line_is_blank and chunk.isspace()
            line_ends = chunk.endswith("\n")
            pending += chunk[:-1].rstrip() + "\n" if line_ends else chunk
            if len(pending) > LONGEST_EXAMPLE:
                *finished, pending = _cut(pending)
                yield from finished
            if line_ends:
                if by_line or line_is_blank:
                    yield pending
                    pending = ""
                number, line_is_blank = number + 1, True
        yield pending

    return filter(None, (" ".join(part.split()) for part in parts()))


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A document is a text file, or a record of a file that has fields."""

    source: Source
    text_column: str = "text"
    encoding: str = "utf-8"
    by_line: bool = False
    kind: str = ""
    chosen: tuple[Path, ...] = ()
    """If any, it is only these of the source's files."""
    notes: Notes = dataclasses.field(default_factory=Notes, compare=False)
    legacy: bool = False
    """Whether it is read as `READER_VERSION` 1 did, for a run that began so."""

    @classmethod
    def of(
        cls, source: Source, data: Any, notes: Notes | None = None, legacy: bool = False
    ) -> "Corpus":
        """As that section of a config says."""
        column, by_line = data.text_column or "text", data.examples == "line"
        return cls(source, column, data.encoding, by_line, notes=notes or Notes(), legacy=legacy)

    @functools.cached_property
    def files(self) -> list[Path]:
        if self.chosen:
            return list(self.chosen)
        files: list[Any] = []
        for found in find_files(self.source):
            files += found.slices() if isinstance(found, tfds.DatasetSplit) else [found]
        for file in files:
            if file == STDIN or not file.is_file():
                raise InputError(f"{file}: a corpus is read more than once, so it must be a file.")
        require_fields(files, self.text_column, self.kind)
        return files

    def only(self, files: Sequence[Path]) -> "Corpus":
        return dataclasses.replace(self, chosen=tuple(files))

    def parts(self, least: int) -> list["Corpus"]:
        """Runs of files that hold at least so many bytes, but for the last. 0 gives the whole."""
        groups: list[list[Path]] = []
        size = 0
        for file in self.files:
            if not groups or 0 < least <= size:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += size_of(file)
        return [self] if len(groups) == 1 else list(map(self.only, groups))

    def identity(self, cache: Cache) -> list[object]:
        """All that decides the examples. Paths are no part of it, so a corpus may move."""
        contents = [[has_fields(file), digest(file, cache)] for file in self.files]
        identity = [contents, self.text_column, self.encoding, self.by_line]
        # Other files are read alike by both versions, so their cached tokens still serve.
        if not self.legacy and any(container_of(file) in ("csv", "xlsx") for file in self.files):
            identity.append(READER_VERSION)
        return identity

    def _documents(self) -> Iterator[Iterator[str]]:
        for path in self.files:
            if has_fields(path, self.kind):
                how = self.encoding, self.kind, self.notes, self.legacy
                for record, text in read_texts(path, self.text_column, *how):
                    file = io.StringIO(text, newline=None)
                    yield split_examples(file, self.by_line, record.where)
            else:
                yield self._text_file(path)

    def _text_file(self, path: Path) -> Iterator[str]:
        with open_text(path, self.encoding) as file:
            yield from split_examples(file, self.by_line, str(path))

    def __iter__(self) -> Iterator[Passage]:
        empty = True
        for document in self._documents():
            for index, text in enumerate(document):
                if not index and text.startswith('<doc id="'):
                    self.notes.warn(
                        "The corpus has <doc> tags, which are learnt as text. With --json, "
                        "WikiExtractor writes records that are read without them."
                    )
                empty = False
                yield Passage(text, index == 0)
        if empty and not self.chosen:
            raise InputError(f"{self.source} holds no text.")

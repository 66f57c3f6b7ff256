"""A corpus as a stream of examples: paragraphs or lines, in bounded memory and linear time."""

import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from clozejax.disk.cache import Cache
from clozejax.errors import InputError
from clozejax.io.detect import detect
from clozejax.io.find import find_sources
from clozejax.io.formats import Format
from clozejax.io.options import READER_VERSION, ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.source import Data, Source
from clozejax.io.texts import record_texts, require_fields
from clozejax.text.sentences import sentence_ends

LONGEST_EXAMPLE = 8192
"""In characters. Text is cut once it has grown past this, at a sentence's end if it has one."""


class Passage(NamedTuple):
    text: str
    starts_document: bool


def _cut(text: str) -> list[str]:
    """Splits an over-long text. The last part is its unfinished remainder."""
    ends = sentence_ends(text)
    # Where there are no blank lines, a line that ends with a sentence probably ends a paragraph.
    cuts = [end for end in ends if text[end] == "\n"] or ends[-1:]
    if not cuts or len(text) - cuts[-1] > LONGEST_EXAMPLE // 2:
        space = max(text.rfind(" "), text.rfind("\n"))
        cuts.append(space if len(text) - space <= LONGEST_EXAMPLE // 2 else len(text))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def split_examples(file: TextIO, by_line: bool, where: str) -> Iterator[str]:
    """Yields paragraphs, which blank lines separate, or lines. Runs of white space become one."""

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
    """A document is a text file, or a record of a source that has fields."""

    name: str
    sources: Sequence[Source]
    options: ReadOptions
    by_line: bool = False
    """Whether an example is a line, and not a paragraph."""
    is_whole: bool = True
    """Whether it has all of the data's sources, and so must hold some text."""

    @classmethod
    def of(cls, data: Data, options: ReadOptions | None = None, by_line: bool = False) -> "Corpus":
        options = options or ReadOptions()
        sources = [shard for source in find_sources(data, options) for shard in source.shards()]
        if pipes := [source for source in sources if source.is_pipe]:
            raise InputError(f"{pipes[0]}: a corpus is read more than once, so it must be a file.")
        corpus = cls(str(data), sources, options, by_line)
        if options.text_column:
            require_fields(sources[0], corpus.formats, options.text_column)
        return corpus

    @functools.cached_property
    def formats(self) -> list[Format]:
        return [detect(source, self.options) for source in self.sources]

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def only(self, sources: Sequence[Source]) -> "Corpus":
        return dataclasses.replace(self, sources=sources, is_whole=False)

    def parts(self, least_bytes: int) -> list["Corpus"]:
        """Splits it into runs of files that each have at least this size. 0 gives the whole."""
        groups: list[list[Source]] = []
        size = 0
        for source in self.sources:
            if not groups or 0 < least_bytes <= size:
                groups.append([])
                size = 0
            groups[-1].append(source)
            size += source.size
        return [self] if len(groups) == 1 else list(map(self.only, groups))

    def identity(self, cache: Cache) -> list[object]:
        """Returns all that decides the examples. Paths are no part of it, so a corpus may move."""
        options, pairs = self.options, zip(self.sources, self.formats, strict=True)
        contents = [[format.has_fields, source.fingerprint(cache)] for source, format in pairs]
        identity = [contents, options.text_column or "text", options.encoding, self.by_line]
        # Other formats are read alike by both versions, so their cached tokens still serve.
        if not options.legacy and {Format.CSV, Format.SPREADSHEET} & set(self.formats):
            identity.append(READER_VERSION)
        return identity

    def __iter__(self) -> Iterator[Passage]:
        is_empty = True
        for source in self.sources:
            for _, examples in documents(source, self.options, self.by_line):
                for index, text in enumerate(examples):
                    if not index and text.startswith('<doc id="'):
                        self.options.notes.warn(
                            "The corpus has <doc> tags, which are learnt as text. With --json, "
                            "WikiExtractor writes records that are read without them."
                        )
                    is_empty = False
                    yield Passage(text, index == 0)
        if is_empty and self.is_whole:
            raise InputError(f"{self.name} holds no text.")


def documents(
    source: Source, options: ReadOptions, by_line: bool = False
) -> Iterator[tuple[Record, Iterator[str]]]:
    """Yields each document's record with its examples. A text file's record has no fields."""
    if (format := detect(source, options)).has_fields:
        for record, text in record_texts(source, format, options):
            yield record, split_examples(io.StringIO(text, newline=None), by_line, record.where)
    else:
        yield Record({}, source.name), _file_examples(source, options.encoding, by_line)


def _file_examples(source: Source, encoding: str, by_line: bool) -> Iterator[str]:
    assert source.file
    with source.file.open_text(encoding) as file:
        yield from split_examples(file, by_line, source.name)

"""A corpus as a stream of examples: paragraphs, lines or whole documents."""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from clozejax.corpus.examples import document_chunks, split_examples
from clozejax.errors import InputError
from clozejax.io.detect import detect
from clozejax.io.find import find_sources
from clozejax.io.options import READER_VERSION, ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Data, Source
from clozejax.io.texts import record_texts, require_fields


class Passage(NamedTuple):
    text: str
    starts_document: bool
    starts_example: bool = True
    """Is false for the later chunks of a document that is one example."""


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A document is a text file, or a record of a source that has fields."""

    name: str
    sources: Sequence[Source]
    options: ReadOptions
    unit: str = "paragraph"
    """What an example is: a `line`, a `document`, or else a paragraph."""
    is_whole: bool = True
    """Whether it has all of the data's sources, and so must hold some text."""

    @classmethod
    def of(
        cls, data: Data, options: ReadOptions | None = None, unit: str = "paragraph"
    ) -> "Corpus":
        options = options or ReadOptions()
        sources = [shard for source in find_sources(data, options) for shard in source.shards()]
        if pipes := [source for source in sources if source.is_pipe]:
            raise InputError(f"{pipes[0]}: a corpus is read more than once, so it must be a file.")
        require_fields(sources[0], (detect(x, options) for x in sources), options.text_column)
        return cls(str(data), sources, options, unit)

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def only(self, sources: Sequence[Source], is_whole: bool = False) -> "Corpus":
        return dataclasses.replace(self, sources=sources, is_whole=is_whole)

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

    def identity(self, digests: Sequence[object], legacy: bool = False) -> list[object]:
        """Returns all that decides the examples, given the `digests` of its sources.

        Paths are no part of it, so a corpus may move.
        """
        options = self.options
        identity = [digests, options.text_column or "text", options.encoding, self.unit == "line"]
        if legacy or options.legacy:
            return identity
        return [*identity, self.unit == "document", READER_VERSION]

    def __iter__(self) -> Iterator[Passage]:
        is_empty = True
        for source in self.sources:
            for _, texts in documents(source, self.options, self.unit):
                for index, text in enumerate(texts):
                    if not index and text.startswith('<doc id="'):
                        self.options.notes.warn(
                            "The corpus has <doc> tags, which are learnt as text. With --json, "
                            "WikiExtractor writes records that are read without them."
                        )
                    is_empty = False
                    yield Passage(text, index == 0, index == 0 or self.unit != "document")
        if is_empty and self.is_whole:
            raise InputError(f"{self.name} holds no text.")


def documents(
    source: Source, options: ReadOptions, unit: str = "paragraph"
) -> Iterator[tuple[Record, Iterator[str]]]:
    """Yields each document's record with its passages. A text file's record has no fields."""

    def passages(file: TextIO, where: str) -> Iterator[str]:
        if unit == "document":
            return document_chunks(file, where)
        return split_examples(file, unit == "line", where, options.legacy)

    def passages_of_file() -> Iterator[str]:
        assert source.file
        with source.file.open_text(options.encoding) as file:
            yield from passages(file, source.name)

    if (format := detect(source, options)).has_fields:
        for record, text in record_texts(source, format, options):
            yield record, passages(io.StringIO(text, newline=None), record.where)
    else:
        yield Record({}, source.name), passages_of_file()

"""The texts that a model is given: lines, fields, paragraphs or whole files of prose."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from clozejax.corpus.corpus import documents
from clozejax.errors import InputError, flag, require
from clozejax.io import prose_files
from clozejax.io.detect import detect
from clozejax.io.files import STDIN
from clozejax.io.find import find_sources
from clozejax.io.formats import Format
from clozejax.io.limits import check_length
from clozejax.io.memory import MemorySource
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.source import Data, Source
from clozejax.io.streams import Stream
from clozejax.io.texts import record_texts, require_fields
from clozejax.text.prose import Syntax

_DATA_EXTENSIONS = {
    *prose_files.EXTENSIONS[Format.MARKDOWN],
    *("txt", "text", "csv", "tsv", "json", "jsonl", "ndjson", "parquet", "arrow", "feather"),
    *("xlsx", "xls", "ods", "conll", "conllu", "ptb", "mrg", "gz", "bz2", "xz", "zst"),
}


class Table(Protocol):
    """A DataFrame, a `pyarrow.Table` or a `datasets.Dataset`."""

    def __len__(self) -> int: ...


Records = str | os.PathLike[str] | Iterable[str | Mapping[str, Any]] | Mapping[str, Any] | Table
"""What Python's methods read: strings, dicts, a dict of columns, a table, or a path."""


def refuse_file_name(text: object, name: str, other_way: str = ", or a list with the text") -> None:
    """Refuses a lone string that is the name of a data file, which would be taken for a text."""
    if not isinstance(text, str) or not text.strip("./ "):
        return
    extension = os.path.splitext(text)[1].lower().lstrip(".")
    is_data = extension in _DATA_EXTENSIONS or ("/" in text and not extension)
    if is_data and os.path.exists(os.path.expanduser(text)):
        raise InputError(
            f"{name}={text!r} is the name of a file, but a string is a text here. Pass "
            f"Path({text!r}) to read the file{other_way}."
        )


def as_texts(texts: Records, name: str, has_lists: bool = False) -> Data:
    """Takes a Python argument in which a string is one text, and only a `Path` is a path."""
    if isinstance(texts, os.PathLike):
        return os.fspath(texts)
    refuse_file_name(texts, name)
    return MemorySource.of(texts, name, has_lists)


def checked_text(text: object, where: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{where} is not a string: {text!r:.40}")
    return check_text(check_length(text, where), where)


class Text(NamedTuple):
    text: str
    context: str
    """What comes before it, which the model reads but does not score."""
    fields: Mapping[str, Any]
    """The other fields of its record."""

    def characters(self) -> int:
        return len(self.text) + len(self.context)


def _text(record: Record, text: str, options: ReadOptions) -> Text:
    column = record.find(options.text_column or "text")
    context = record.text(options.context_column) if options.context_column else ""
    fields = {name: value for name, value in record.fields.items() if name != column}
    return Text(check_length(text, record.where), context, fields)


def texts_in(sources: Sequence[Source], options: ReadOptions) -> Iterator[Text]:
    require(
        not (options.paragraphs and options.context_column),
        f"Give {flag('paragraphs')} or {flag('context_column')}, not both.",
    )
    formats = [detect(source, options) for source in sources]
    require_fields(sources[0], formats, options.text_column)
    for source, format in zip(sources, formats, strict=True):
        require_fields(source, [format], options.context_column)
        if options.paragraphs:
            for record, paragraphs in documents(source, options):
                yield from (_text(record, text, options) for text in paragraphs)
        else:
            yield from (_text(*pair, options) for pair in record_texts(source, format, options))


def read_texts(data: Data, options: ReadOptions) -> Stream[Text]:
    return Stream.of(data, options, lambda sources: texts_in(sources, options), Text.characters)


def read_prose(source: Source, options: ReadOptions) -> tuple[str, Syntax]:
    """Returns a file's characters with its own line ends, and whether they are Markdown."""
    format = detect(source, options, [prose_files.by_extension(Format.MARKDOWN)])
    if format.has_fields or not source.file:
        raise InputError(f"{source} holds records, not prose. Save their texts as plain text.")
    prose = prose_files.read_whole(source.file, options.encoding)
    # A pipe has no extension, and is read as a string is.
    if source.name in (str(STDIN), "/dev/stdin"):
        return prose, Syntax.PASTED
    return prose, Syntax.MARKDOWN if format == Format.MARKDOWN else Syntax.PLAIN


def read_word_list(words: Iterable[str] | os.PathLike[str], options: ReadOptions) -> list[str]:
    """Returns these strings, or the lines of this file without their comments."""
    if isinstance(words, os.PathLike):
        sources = find_sources(os.fspath(words), options)
        lines = (check_text(line, x.name) for x in sources for line in x.lines(options.encoding))
        return [line.partition("#")[0] for line in lines]
    refuse_file_name(words, "known_words")
    listed = [words] if isinstance(words, str) else words
    return [checked_text(word, "A known word") for word in listed]

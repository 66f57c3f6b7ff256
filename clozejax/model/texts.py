"""The texts to score: lines, fields or paragraphs, each with its context if it has one."""

import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.corpus.corpus import split_examples
from clozejax.errors import InputError
from clozejax.io.files import STDIN, Source, check_text, kind_of, open_text
from clozejax.io.memory import in_memory
from clozejax.io.records import Record, has_fields, require_fields
from clozejax.io.streams import LONGEST_TEXT, Stream, texts_in, texts_of
from clozejax.text.prose import Syntax

_NO_FIELDS = Record({}, "")
_MARKDOWN_EXTENSIONS = ("md", "markdown", "mdown", "mkd", "mkdn", "mdx", "qmd", "rmd")


class Text(NamedTuple):
    record: Record
    text: str
    context: str = ""

    def characters(self) -> int:
        return len(self.text) + len(self.context)


@dataclasses.dataclass(frozen=True)
class TextReading:
    text_column: str | None = None
    context_column: str | None = None
    paragraphs: bool = False
    encoding: str = "utf-8"
    input_format: str = ""

    @property
    def column(self) -> str:
        return self.text_column or "text"

    def stream(self, source: Source) -> Stream[Text]:
        if self.paragraphs and self.context_column:
            raise InputError("Give --paragraphs or --context-column, not both.")
        records = texts_in(source, self.column, self.encoding, self.input_format).read

        def lines(paths: list[Path]) -> Iterator[Text]:
            if self.context_column and not all(has_fields(p, self.input_format) for p in paths):
                raise InputError(
                    f"{source} is read as plain text, so it has no column {self.context_column!r}. "
                    "Name it .jsonl, .csv or .tsv, or give --input-format."
                )
            return (
                Text(record, text, context_of(record, self.context_column))
                for record, text in records(paths)
            )

        def paragraphs(paths: list[Path]) -> Iterator[Text]:
            require_fields(paths, self.column, self.input_format)
            for path in paths:
                if has_fields(path, self.input_format):
                    for record, text in records([path]):
                        parts = split_examples(io.StringIO(text, newline=None), False, record.where)
                        yield from (Text(record, part) for part in parts)
                else:
                    with open_text(path, self.encoding) as file:
                        parts = split_examples(file, False, str(path))
                        yield from (Text(_NO_FIELDS, part) for part in parts)

        read = paragraphs if self.paragraphs else lines
        return Stream(source, read, Text.characters)

    def listed(self, given: Any) -> list[Text]:
        """From a `Path` or from records in memory. A string is one text, never a file's name."""
        if isinstance(given, os.PathLike):
            return list(self.stream(os.fspath(given)))
        if self == TextReading():
            return [Text(_NO_FIELDS, text) for text in texts_of(given)]
        records = in_memory(given, "Texts")
        return list(self.stream(records)) if records.lines else []


def read_prose(path: Path, encoding: str) -> str:
    """A file's characters, with its own line ends, but without a byte-order mark."""
    if has_fields(path):
        raise InputError(f"{path} holds records, not prose. Save their texts as plain text.")
    with open_text(path, encoding, newline="") as file:
        prose = check_text(file.read(LONGEST_TEXT + 1), str(path))
    if len(prose) > LONGEST_TEXT:
        raise InputError(
            f"{path} has over {LONGEST_TEXT:,} characters. Part it into several files."
        )
    return prose


def syntax_of(path: Path) -> Syntax:
    """A file is Markdown by its extension. Standard input has none, and is read as a string is."""
    if path in (STDIN, Path("/dev/stdin")):
        return Syntax.PASTED
    return Syntax.MARKDOWN if kind_of(path) in _MARKDOWN_EXTENSIONS else Syntax.PLAIN


def context_of(record: Record, column: str | None) -> str:
    return record.text(column) if column else ""


def with_fields(result: dict[str, Any], record: Record, *used: str | None) -> dict[str, Any]:
    """Adds the record's other fields. One that a result would overwrite becomes `input_NAME`."""
    fields = {}
    for name, value in record.fields.items():
        if name not in used:
            while name in result or name in fields:
                name = f"input_{name}"
            fields[name] = value
    return fields | result

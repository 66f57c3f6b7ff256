"""The documents and the queries of a search, each with its id. They are streamed."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clozejax.errors import InputError, flag
from clozejax.io.cells import is_blank, whole_number
from clozejax.io.detect import FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.limits import check_length
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, column_key
from clozejax.io.source import Data, Source
from clozejax.io.streams import Stream
from clozejax.io.texts import require_fields
from clozejax.retrieval import trec
from clozejax.retrieval.collection import is_judged, role_of, with_title
from clozejax.retrieval.id_tables import ID_HEADER, id_and_text_records

_TEXT_COLUMNS = {
    "documents": ("text", "contents", "content", "document", "passage", "body"),
    "queries": ("query", "text", "question"),
}
_ID_COLUMNS = {
    "documents": ("doc_id", "_id", "id", "docid", "pid"),
    "queries": ("query_id", "_id", "id", "qid"),
}


class Entry(NamedTuple):
    """A document or a query."""

    id: str | int
    text: str


def read_entries(data: Data, role: str, options: ReadOptions) -> Stream[Entry]:
    """Returns the `documents` or the `queries`. Those without an id are numbered from 1."""
    read = functools.partial(_entries, role, options)
    return Stream.of(data, options, read, lambda entry: len(entry.text))


def _entries(role: str, options: ReadOptions, sources: Sequence[Source]) -> Iterator[Entry]:
    unnamed = ReadOptions(encoding=options.encoding, input_format=options.input_format)
    if is_judged(sources, unnamed):
        sources = [source for source in sources if role_of(source, unnamed) == role]
    seen, position = set(), 0
    for source in sources:
        for number, (where, name, text) in enumerate(_rows(source, role, options), 1):
            position += 1
            if role == "queries" and options.query_ids == "position":
                name = position
            elif name is None:
                name = f"{source}:{number}" if len(sources) > 1 else number
            elif name == "" or str(name) in seen:
                raise InputError(f"{where}: its id {name!r} is missing, or was used before.")
            else:
                seen.add(str(name))
            yield Entry(name, check_length(text, where))


def _may_be_header(rows: list[list[str]]) -> bool:
    """Tells whether the first row differs from the next ones as names of columns would."""
    (name, text), *others = rows
    if not others or re.search(r"\d", name) or ID_HEADER.fullmatch(name):
        return False
    if all(re.search(r"\d", row[0]) for row in others):
        return True
    return len(text.split()) == 1 and all(len(row[1].split()) > 1 for row in others)


def _is_id_and_text(columns: Sequence[str], start: FileStart) -> bool:
    rows = [line.rstrip("\n").split("\t") for line in start.filled_lines[:3]]
    if not rows or any(len(row) != 2 or len(row[0].split()) != 1 for row in rows):
        return False
    is_header = any(column_key(cell.strip('"')) in columns for cell in rows[0])
    return not (is_header or _may_be_header(rows))


def _rows(
    source: Source, role: str, options: ReadOptions
) -> Iterator[tuple[str, str | int | None, str]]:
    """Yields each record's place, its id if it has one, and its text."""
    option = "text_column" if role == "documents" else "query_column"
    text_column = getattr(options, option)
    id_column = options.id_column if role == "documents" else ""
    columns = (text_column,) if text_column else _TEXT_COLUMNS[role]
    guesses = []
    if not (options.input_format or text_column or id_column):
        is_table = functools.partial(_is_id_and_text, columns)
        guesses = [Guess(Format.ID_AND_TEXT, is_table, instead_of=(Format.TSV,)), *trec.TAGGED]
    format = detect(source, options, guesses)
    if format in (Format.ID_AND_TEXT, Format.TREC_DOCUMENTS, Format.TREC_TOPICS):
        if format == Format.ID_AND_TEXT:
            records = id_and_text_records(source, options)
        else:
            records = trec.tagged_records(source, options.encoding)
        yield from ((x.where, x.fields["id"].strip(), x.fields["text"].strip()) for x in records)
        return
    for column in (text_column, id_column):
        require_fields(source, [format], column)
    for record in source.records(options, columns, format):
        if not record.find(*columns):
            raise InputError(
                f"{record.where}: has no field {columns[0]!r}, only {list(record.fields)}. Name "
                f"another with {flag(option)}."
            )
        text = record.text(*columns)
        if role == "documents" and not text_column:
            text = with_title(record, text)
        yield record.where, _id_in(record, id_column or record.find(*_ID_COLUMNS[role])), text


def _id_in(record: Record, column: str) -> str | int | None:
    if not column:
        return None
    value = record.get(column)
    if isinstance(value, str):
        return value.strip()
    if is_blank(value):
        return ""
    if isinstance(value, bool) or (number := whole_number(value)) is None:
        raise InputError(f"{record.where}: an id is text or a whole number, not {value!r:.40}.")
    return number

"""The documents and the queries of a search, each with its id. They are streamed."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clozejax.errors import InputError, flag, require
from clozejax.io import prose_files
from clozejax.io.cells import is_blank, whole_number
from clozejax.io.detect import RECORD_EXTENSIONS, FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.limits import check_length
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, column_key
from clozejax.io.source import Data, Source
from clozejax.io.streams import Stream
from clozejax.io.tables import MissingColumn
from clozejax.io.texts import require_fields
from clozejax.retrieval import trec
from clozejax.retrieval.collection import is_judged, role_of, with_title
from clozejax.retrieval.id_tables import ID_HEADER, id_and_text_records
from clozejax.text.html_text import html_blocks
from clozejax.text.markdown import ProseBlock, markdown_blocks
from clozejax.text.readable import ReadableText, plain_blocks, readable_text

_TEXT_COLUMNS = {
    "documents": ("text", "contents", "content", "document", "passage", "body"),
    "queries": ("query", "text", "question"),
}
_ID_COLUMNS = {
    "documents": ("doc_id", "_id", "id", "docid", "pid"),
    "queries": ("query_id", "_id", "id", "qid"),
}
_BLOCKS_OF: dict[Format, Callable[[str], Iterable[ProseBlock]]] = {
    Format.TEXT: plain_blocks,
    Format.MARKDOWN: functools.partial(markdown_blocks, with_code=True),
    Format.HTML: html_blocks,
}
# A file with one of these extensions is looked into for TREC's tags. Its own disks number theirs.
_MAY_BE_TAGGED = re.compile(r"xml|sgml?|trec|\d+")
_PLAIN_TEXT = ("txt", "text")


class Entry(NamedTuple):
    """A document or a query."""

    id: str | int
    text: str
    file: str | None = None
    fields: Mapping[str, Any] = {}
    """The other fields of its record."""
    prose: ReadableText | None = None
    """Where its characters stand in its file, if it is the whole of that."""

    @property
    def is_whole_file(self) -> bool:
        return self.prose is not None


class _Row(NamedTuple):
    where: str
    id: str | int | None
    text: str
    fields: Mapping[str, Any] = {}
    prose: ReadableText | None = None


def read_entries(data: Data, role: str, options: ReadOptions) -> Stream[Entry]:
    """Returns the `documents` or the `queries`. Those without an id are numbered from 1."""
    read = functools.partial(_entries, role, options)
    return Stream.of(data, options, read, lambda entry: len(entry.text))


def _is_prose(source: Source) -> bool:
    """Tells whether a file's extension is one of prose, or of plain text."""
    extensions = itertools.chain(_PLAIN_TEXT, *prose_files.EXTENSIONS.values())
    return source.file is not None and source.file.extension in extensions


def _holds_documents(source: Source, options: ReadOptions, is_among_prose: bool) -> bool:
    """Tells a folder's documents from its style sheets, programs, settings and price lists."""
    if not source.file or not source.is_listed or _is_prose(source):
        return True
    extension = source.file.extension
    if extension in RECORD_EXTENSIONS and is_among_prose:
        try:
            next(_rows(source, "documents", options), None)
        except MissingColumn:
            return False
        return True
    if _MAY_BE_TAGGED.fullmatch(extension):
        return detect(source, options, trec.TAGGED) != Format.LINES
    # Beside pages, a file with no extension is a Makefile or the like.
    return extension in RECORD_EXTENSIONS or not (extension or is_among_prose)


def _is_collection(sources: Sequence[Source], options: ReadOptions) -> bool:
    """Tells whether these are a judged collection, whose files may have any extension."""
    pages = set(itertools.chain(*prose_files.EXTENSIONS.values()))
    others = [x for x in sources if not (x.file and x.file.extension in pages)]
    try:
        return is_judged(others, options) and any(role_of(x, options) == "queries" for x in others)
    except InputError:
        # Some file is no text. If it is one to search, that is refused when it is read.
        return False


def _sources_for(role: str, sources: Sequence[Source], options: ReadOptions) -> Sequence[Source]:
    if options.input_format:
        return sources
    unnamed = ReadOptions(encoding=options.encoding)
    if _is_collection(sources, unnamed):
        return [source for source in sources if role_of(source, unnamed) == role]
    if role == "queries":
        return sources
    has_prose = any(map(_is_prose, sources))
    others = {x: None for x in sources if not _holds_documents(x, options, has_prose)}
    if others:
        skipped = (
            f"{len(others):,} file(s), such as {next(iter(others))}, are neither prose nor records "
            "with a text, and are skipped. To search all files, give "
            f"{flag('input_format', 'text')}."
        )
        require(len(others) < len(sources), f"There are no documents: {skipped}")
        options.notes.warn(skipped)
    return [source for source in sources if source not in others]


def _entries(role: str, options: ReadOptions, sources: Sequence[Source]) -> Iterator[Entry]:
    sources, seen, position = _sources_for(role, sources, options), set(), 0
    for source in sources:
        file = source.name if source.file else None
        for number, row in enumerate(_rows(source, role, options), 1):
            where, name, text, fields, prose = row
            position += 1
            if role == "queries" and options.query_ids == "position":
                name = position
            elif name is None:
                name = f"{source}:{number}" if len(sources) > 1 else number
            elif name == "" or str(name) in seen:
                raise InputError(f"{where}: its id {name!r} is missing, or was used before.")
            else:
                seen.add(str(name))
            yield Entry(name, check_length(text, where), file, fields, prose)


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


def _prose_guesses(source: Source) -> list[Guess]:
    """A `.txt` is one document in a folder, and has one on each line when it is named."""
    guesses = list(map(prose_files.by_extension, prose_files.EXTENSIONS))
    return [*guesses, Guess(Format.TEXT)] if source.is_listed else guesses


def _rows(source: Source, role: str, options: ReadOptions) -> Iterator[_Row]:
    is_table = source.file is not None and source.file.extension in RECORD_EXTENSIONS
    if role == "queries" and (
        options.input_format in _BLOCKS_OF or (options.input_format == Format.LINES and is_table)
    ):
        # That was said of the documents.
        options = dataclasses.replace(options, input_format="")
    option = "text_column" if role == "documents" else "query_column"
    text_column = getattr(options, option)
    id_column = options.id_column if role == "documents" else ""
    columns = (text_column,) if text_column else _TEXT_COLUMNS[role]
    guesses = []
    if not (options.input_format or text_column or id_column):
        has_ids = functools.partial(_is_id_and_text, columns)
        guesses = [Guess(Format.ID_AND_TEXT, has_ids, instead_of=(Format.TSV,)), *trec.TAGGED]
    if role == "documents":
        guesses += _prose_guesses(source)
    format = detect(source, options, guesses)
    if format in (Format.ID_AND_TEXT, Format.TREC_DOCUMENTS, Format.TREC_TOPICS):
        if format == Format.ID_AND_TEXT:
            records = id_and_text_records(source, options)
        else:
            records = trec.tagged_records(source, options.encoding)
        yield from (
            _Row(x.where, x.fields["id"].strip(), x.fields["text"].strip()) for x in records
        )
        return
    for column in (text_column, id_column):
        require_fields(source, [format], column)
    if role == "documents" and format in _BLOCKS_OF:
        assert source.file
        contents = prose_files.read_whole(source.file, options.encoding)
        try:
            prose = readable_text(_BLOCKS_OF[format](contents))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        yield _Row(source.name, source.name, prose.text, prose=prose)
        return
    for record in source.records(options, columns, format):
        if not (text_field := record.find(*columns)):
            raise MissingColumn(
                f"{record.where}: has no field {columns[0]!r}, only {list(record.fields)}. Name "
                f"another with {flag(option)}."
            )
        text = record.text(text_field)
        if role == "documents" and not text_column:
            text = with_title(record, text)
        id_field = id_column or record.find(*_ID_COLUMNS[role])
        used = text_field, record.find(id_field)
        fields = {name: value for name, value in record.fields.items() if name not in used}
        yield _Row(record.where, _id_in(record, id_field), text, fields)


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

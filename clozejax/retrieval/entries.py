"""The documents and the queries of a search, each with its id. They are streamed."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clozejax.errors import InputError, require
from clozejax.io.cells import is_blank, whole
from clozejax.io.files import Source, first_lines
from clozejax.io.records import Record, container_of, has_fields, read_records, require_fields
from clozejax.io.streams import Stream, check_length
from clozejax.io.tables import plain
from clozejax.retrieval import collection
from clozejax.tasks.reader import Reading

_TEXTS = {
    "documents": ("text", "contents", "content", "document", "passage", "body"),
    "queries": ("query", "text", "question"),
}
_IDS = {
    "documents": ("doc_id", "_id", "id", "docid", "pid"),
    "queries": ("query_id", "_id", "id", "qid"),
}
_FLAGS = {"documents": "--text-column", "queries": "--query-column"}


class Entry(NamedTuple):
    id: str | int
    text: str


def _is_id_and_text(path: Path, encoding: str, names: tuple[str, ...]) -> bool:
    """MS MARCO's tables have no header."""
    rows = [line.rstrip("\n").split("\t") for line in first_lines(path, 3, encoding)]
    is_header = any(plain(cell) in names for row in rows[:1] for cell in row)
    return not is_header and all(len(row) == 2 and len(row[0].split()) == 1 for row in rows)


@dataclasses.dataclass(frozen=True)
class EntryReading:
    text_column: str | None = None
    query_column: str | None = None
    id_column: str | None = None
    query_ids: str = "auto"
    encoding: str = "utf-8"
    input_format: str = ""

    def stream(self, source: Source, part: str) -> Stream[Entry]:
        """`part` is `documents` or `queries`."""
        require(
            self.query_ids in ("auto", "number", "position"),
            "query_ids must be auto, number or position.",
        )
        return Stream(source, functools.partial(self._entries, part), lambda entry: len(entry.text))

    def _entries(self, part: str, paths: list[Path]) -> Iterator[Entry]:
        reading = Reading(False, encoding=self.encoding, kind=self.input_format)
        if collection.is_judged(paths, reading):
            paths = [path for path in paths if collection.part_of(path, self.encoding) == part]
        by_position = part == "queries" and self.query_ids == "position"
        seen, position = set(), 0
        for path in paths:
            for number, (where, name, text) in enumerate(self._of_file(path, part), 1):
                position += 1
                if by_position:
                    name = position
                elif name is None:
                    name = f"{path}:{number}" if paths[1:] else number
                elif name == "" or str(name) in seen:
                    raise InputError(f"{where}: its id {name!r} is missing, or was used before.")
                else:
                    seen.add(str(name))
                yield Entry(name, check_length(text, where))

    def _of_file(self, path: Path, part: str) -> Iterator[tuple[str, str | int | None, str]]:
        """Each one's place, id if it has one, and text."""
        named, kind = (
            self.text_column if part == "documents" else self.query_column,
            self.input_format,
        )
        names = (named,) if named else _TEXTS[part]
        id_column = self.id_column if part == "documents" else None
        for column in filter(None, (named, id_column)):
            require_fields([path], column, kind)
        if not (kind or named or id_column) and path.is_file():
            is_table = container_of(path) == "tsv" and _is_id_and_text(path, self.encoding, names)
            if is_table or collection.is_marked_up(path, self.encoding):
                for where, name, text in collection.texts_with_ids(path, self.encoding):
                    yield where, name.strip(), text.strip()
                return
        is_titled = part == "documents" and not named and has_fields(path, kind)
        for record in read_records(path, names, self.encoding, kind):
            if not record.find(names):
                raise InputError(
                    f"{record.where}: has no field {names[0]!r}, only {list(record.fields)}. Name "
                    f"another with {_FLAGS[part]}."
                )
            text = record.text(*names)
            if is_titled and (title := record.fields.get(record.find(["title"]) or "")):
                text = f"{title} {text}".strip()
            yield record.where, _id_of(record, id_column or record.find(_IDS[part])), text


def _id_of(record: Record, column: str | None) -> str | int | None:
    if not column:
        return None
    value = record.get(column)
    if isinstance(value, str) or is_blank(value):
        return value.strip() if isinstance(value, str) else ""
    if isinstance(value, bool) or (number := whole(value)) is None:
        raise InputError(f"{record.where}: an id is text or a whole number, not {value!r:.40}.")
    return number

"""Records with named fields, from JSON Lines, CSV, TSV or plain lines."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from clozejax.data.files import check_text, is_json_lines, json_lines, kind_of, open_text
from clozejax.errors import InputError

# A header must be among a table's first rows; the rows above it are a title.
_HEADER_ROWS = 10
_FIELD_LIMIT = 2**31 - 1
# The one GLUE table without a header.
_COLA_ROW = re.compile(r"[^\t]*\t *[01] *\t[*? ]*\t[^\t]*")


def _plain(name: object) -> str:
    return "_".join(str(name).casefold().split())


@dataclasses.dataclass(frozen=True)
class Record:
    fields: Mapping[str, Any]
    where: str

    def find(self, names: Sequence[str]) -> str | None:
        """The field called one of `names`, whatever its letter case or the spaces round it."""
        for name in names:
            if name in self.fields:
                return name
            for field in self.fields:
                if _plain(field) == _plain(name):
                    return field
        return None

    def get(self, *names: str) -> Any:
        field = self.find(names)
        if field is None:
            raise InputError(
                f"{self.where}: has no field {names[0]!r}, only {list(self.fields)}. Name another "
                "with a --*-column option, or with a --config.data.*_column key for training."
            )
        return self.fields[field]

    def text(self, *names: str) -> str:
        value = self.get(*names)
        if not isinstance(value, str):
            raise InputError(f"{self.where}: {names[0]!r} must be a string, not {value!r:.40}.")
        return check_text(value, self.where)


def has_fields(path: Path, kind: str = "") -> bool:
    return (
        kind in ("jsonl", "csv", "tsv")
        if kind
        else (is_json_lines(path) or kind_of(path) in ("csv", "tsv"))
    )


def require_fields(paths: Sequence[Path], column: str, kind: str = "") -> None:
    """A column that the user has named shows that these files are not meant as plain text."""
    if column != "text" and not any(has_fields(path, kind) for path in paths):
        raise InputError(
            f"{paths[0]} is read as plain text, so it has no column {column!r}. Name it .jsonl, "
            ".csv or .tsv, or give --input-format."
        )


def read_records(
    path: Path, text_columns: Sequence[str] = ("text",), encoding: str = "utf-8", kind: str = ""
) -> Iterator[Record]:
    """Every record of a file, read as `kind` or as its extension says.

    A table's header is the first row that names one of `text_columns`. A plain line becomes a
    record with that one field.
    """
    kind = kind or ("jsonl" if is_json_lines(path) else kind_of(path))
    if kind == "jsonl":
        yield from (Record(fields, where) for where, fields in json_lines(path, encoding))
        return
    with open_text(path, encoding) as file:
        if kind in ("csv", "tsv"):
            yield from _table(file, path, kind, text_columns)
        else:
            yield from plain_lines(file, path, text_columns[0])


def plain_lines(lines: Iterable[str], path: Path, field: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        yield Record({field: line.removesuffix("\n")}, f"{path}, line {number}")


def _cells(
    lines: Iterable[str], delimiter: str, path: Path, quoted: bool, skipped: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its first line."""
    csv.field_size_limit(_FIELD_LIMIT)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            # `""` alone is how a table of one column writes an empty text.
            if any(cell.strip() for cell in cells) or cells == [""]:
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: a quote is out of place ({error}).") from None


def _find_header(top: list[str], kind: str, names: Sequence[str]) -> tuple[int, str] | None:
    """The header's line and the table's delimiter."""
    wanted = set(map(_plain, names))
    for index, line in enumerate(top):
        splits = {
            delimiter: next(csv.reader([line], delimiter=delimiter), [])
            for delimiter in ("\t" if kind == "tsv" else ",;\t|")
        }
        fitting = [key for key, cells in splits.items() if wanted & set(map(_plain, cells))]
        if fitting:
            delimiter = max(fitting, key=lambda delimiter: len(splits[delimiter]))
            rows = (next(csv.reader([row], delimiter=delimiter), []) for row in top[: index + 1])
            *above, own = (sum(bool(cell.strip()) for cell in cells) for cells in rows)
            # Right under a row as full as itself, this is data that happens to read "text".
            is_data = above and above[-1] >= own and (own > 1 or len(above) > 1)
            return None if is_data else (index, delimiter)
    return None


def _table(file: TextIO, path: Path, kind: str, text_columns: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(_FIELD_LIMIT)
    top: list[str] = []
    for line in file:
        top.append(check_text(line, str(path)))
        if len(top) >= _HEADER_ROWS and line.strip():
            break
    if not "".join(top).strip():
        return
    found = _find_header(top, kind, text_columns)
    skipped = found[0] if found else -1
    if found is None and all(_COLA_ROW.fullmatch(line) for line in top if line.strip()):
        top, found = [f"source\tlabel\tnotation\t{text_columns[0]}\n", *top], (0, "\t")
    if found is None:
        first = next(filter(str.strip, top)).strip()
        raise InputError(
            f"{path}: no header names a column {text_columns[0]!r}; the file begins "
            f"{first[:80]!r}. Name another with --text-column, or with "
            "--config.data.text_column for training."
        )
    index, delimiter = found
    # In a TSV, quotes are text: GLUE has lone ones.
    rows = _cells(itertools.chain(top[index:], file), delimiter, path, kind == "csv", skipped)
    number, cells = next(rows)
    header = [name.strip().strip('"') for name in cells]
    named = [_plain(name) for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path}, line {number}: two columns have the same name: {header}.")
    for number, cells in rows:
        where = f"{path}, line {number}"
        if cells == [""] and len(named) > 1:
            continue
        if len(cells) < len(named) or any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(f"{where}: has {len(cells)} fields, but the header has {len(header)}.")
        pairs = enumerate(zip(header, cells, strict=False), 1)
        fields = {name or f"column {at}": cell for at, (name, cell) in pairs if name or cell}
        yield Record(fields, where)

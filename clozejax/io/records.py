"""Records with named fields, from any container: JSON, tables, Parquet, Arrow or plain lines."""

import dataclasses
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from clozejax.disk.paths import is_remote
from clozejax.errors import InputError
from clozejax.io import tables as grids
from clozejax.io.files import check_text, first_lines, kind_of, open_bytes, open_text
from clozejax.io.json_files import json_objects
from clozejax.io.memory import Classes, as_json, classes_in
from clozejax.io.notes import Notes
from clozejax.io.tables import plain
from clozejax.io.workbooks import workbook_rows

READER_VERSION = 2
"""Of the rules that turn files into examples and hold some out. A run keeps those it began with.

Version 1 is that of the releases up to 0.2. The readers call it `legacy`.
"""

_CONTAINERS = {
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "xlsx"),
    "csv": "csv",
    "tsv": "tsv",
}
# A line that is a JSON object, or the start of a long one.
_OBJECT = re.compile(r"""(ï»¿)?\s*\{\s*"[^"]*"\s*:(.*\}\s*|.{60000,})""")
_ARRAY = re.compile(r"""(ï»¿)?\s*\[\s*\{\s*"[^"]*"\s*:""")
_ROWS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Record:
    fields: Mapping[str, Any]
    where: str
    classes: Classes = dataclasses.field(default_factory=dict, kw_only=True, compare=False)

    def find(self, names: Sequence[str]) -> str | None:
        """The field called one of `names`, whatever its letter case or the spaces round it."""
        for name in names:
            if name in self.fields:
                return name
            for field in self.fields:
                if plain(field) == plain(name):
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
        """A missing value is an empty text, as it is in a CSV. Python's `json` writes it as NaN."""
        value = self.get(*names)
        if value is None or value != value:
            return ""
        if not isinstance(value, str):
            raise InputError(f"{self.where}: {names[0]!r} must be a string, not {value!r:.40}.")
        return check_text(value, self.where)


def all_fields(records: Sequence[Record]) -> Record:
    """A record with every field that any of them has, to look columns up in."""
    return Record({name: None for x in records for name in x.fields}, records[0].where)


def container_of(path: Path, kind: str = "") -> str:
    """`kind`, if the user gave one; or what its name says; or empty, for a file of plain text.

    JSON is known under any name, since WikiExtractor and Spark give it no extension.
    """
    if kind or kind_of(path) in _CONTAINERS:
        return _CONTAINERS.get(kind or kind_of(path), "")
    # Looking into each of a bucket's texts would double the requests.
    top = [] if is_remote(path) and kind_of(path) == "txt" else first_lines(path, 3, "latin-1")
    is_json = all(map(_OBJECT.fullmatch, top)) or _ARRAY.match("".join(top))
    return "jsonl" if top and is_json else ""


def has_fields(path: Path, kind: str = "") -> bool:
    return bool(container_of(path, kind))


def require_fields(paths: Sequence[Path], column: str, kind: str = "") -> None:
    """A column that the user has named shows that these files are not meant as plain text."""
    if column != "text" and not any(has_fields(path, kind) for path in paths):
        raise InputError(
            f"{paths[0]} is read as plain text, so it has no column {column!r}. Name it .jsonl, "
            ".csv or .tsv, or give --input-format."
        )


def read_records(
    path: Path,
    text_columns: Sequence[str] = ("text",),
    encoding: str = "utf-8",
    kind: str = "",
    notes: Notes | None = None,
    legacy: bool = False,
) -> Iterator[Record]:
    """Every record of a file, read as `kind` or as `container_of` says.

    A table's header is the first row that names one of `text_columns`. A plain line becomes a
    record with that one field. `legacy` reads as `READER_VERSION` 1 did.
    """
    container, notes = container_of(path, kind), notes or Notes(logged=False)
    if container in ("parquet", "arrow"):
        yield from _columnar(path, container)
    elif container:
        if container == "jsonl":
            rows = json_objects(path, encoding)
        elif container == "xlsx":
            rows = workbook_rows(path, text_columns, notes, legacy)
        else:
            rows = grids.delimited(path, container, text_columns, encoding, notes, legacy)
        classes = getattr(path, "classes", {})
        yield from (Record(fields, where, classes=classes) for where, fields in rows)
    else:
        with open_text(path, encoding) as file:
            yield from plain_lines(file, path, text_columns[0])


def read_texts(
    path: Path, column: str, encoding: str, kind: str, notes: Notes, legacy: bool = False
) -> Iterator[tuple[Record, str]]:
    """Every record with its text. Those whose text is null are counted."""
    nulls = 0
    for record in read_records(path, [column], encoding, kind, notes, legacy):
        text = record.text(column)
        if not text and record.get(column) != "":
            nulls += 1
            notes.skip("have a null text")
        yield record, text
    if nulls:
        notes.warn(f"{path}: {column!r} is null in {nulls:,} record(s), and read as an empty text.")


def plain_lines(lines: Iterable[str], path: Path, field: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        yield Record({field: line.removesuffix("\n")}, f"{path}, line {number}")


def _columnar(path: Path, container: str) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with open_bytes(path) as raw:
            file = raw if raw.seekable() else io.BytesIO(raw.read())
            if container == "parquet":
                table = pyarrow.parquet.ParquetFile(file)
                schema, batches = table.schema_arrow, table.iter_batches(_ROWS_AT_ONCE)
            elif (file.read(6), file.seek(0))[0] == b"ARROW1":
                table = pyarrow.ipc.open_file(file)
                schema, batches = (
                    table.schema,
                    map(table.get_batch, range(table.num_record_batches)),
                )
            else:
                batches = pyarrow.ipc.open_stream(file)
                schema = batches.schema
            described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            classes = classes_in(described.get("info", {}).get("features"))
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield Record(as_json(row), f"{path}, row {number}", classes=classes)
    except (pyarrow.ArrowException, json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read as {container.title()}: {error}") from None

"""The rows of a Parquet or an Arrow file."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from clozejax.errors import InputError
from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.limits import RECORD_BYTES
from clozejax.io.memory import as_json, class_names_in
from clozejax.io.record import Record

if TYPE_CHECKING:
    from pyarrow import Array, DataType, RecordBatch, Schema

_ROWS_AT_ONCE = 256
# A file that is compressed by more than this may repeat a huge value, so it is read row by row.
_USUAL_COMPRESSION = 30


def _parquet_batches(stream: BinaryIO, file: File) -> tuple["Schema", Iterable["RecordBatch"]]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(stream)
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    file.check_expansion(size + RECORD_BYTES * table.metadata.num_rows)
    rows = 1 if size > max(_USUAL_COMPRESSION * file.size, 2**20) else _ROWS_AT_ONCE
    return table.schema_arrow, table.iter_batches(rows)


def _arrow_batches(stream: BinaryIO) -> tuple["Schema", Iterable["RecordBatch"]]:
    """Reads Arrow's format for files, or that for streams, which `datasets` writes."""
    import pyarrow

    is_stream = stream.read(6) != b"ARROW1"
    stream.seek(0)
    if is_stream:
        batches = pyarrow.ipc.open_stream(stream)
        return batches.schema, batches
    table = pyarrow.ipc.open_file(stream)
    return table.schema, map(table.get_batch, range(table.num_record_batches))


def _expanded_bytes(column: "Array") -> int:
    """Returns a column's size once each row has its own copy of a dictionary's value."""
    import pyarrow.compute

    if pyarrow.types.is_dictionary(column.type) and "string" in str(column.type.value_type):
        return pyarrow.compute.binary_length(column.dictionary).take(column.indices).sum().as_py()
    return column.nbytes


def _in_microseconds(kind: "DataType") -> "DataType":
    """Replaces nanoseconds in a type, since Python's own times have none."""
    import pyarrow

    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        values = _in_microseconds(kind.value_type)
        return kind if values == kind.value_type else pyarrow.large_list(values)
    if getattr(kind, "unit", "") != "ns":
        return kind
    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.time64("us") if pyarrow.types.is_time(kind) else pyarrow.duration("us")


def arrow_records(file: File, format: Format) -> Iterator[Record]:
    import pyarrow

    try:
        with file.open_bytes() as raw:
            stream = raw if raw.seekable() else io.BytesIO(raw.read())
            is_parquet = format == Format.PARQUET
            schema, batches = (
                _parquet_batches(stream, file) if is_parquet else _arrow_batches(stream)
            )
            description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            classes = class_names_in(description.get("info", {}).get("features"))
            readable = pyarrow.schema([x.with_type(_in_microseconds(x.type)) for x in schema])
            number = size = 0
            for batch in batches:
                size += RECORD_BYTES * len(batch) + sum(
                    _expanded_bytes(x) or 0 for x in batch.columns
                )
                file.check_expansion(size)
                if readable != schema:
                    batch = batch.cast(readable, safe=False)
                for row in batch.to_pylist():
                    number += 1
                    yield Record(as_json(row), f"{file}, row {number}", classes=classes)
    except (pyarrow.ArrowException, json.JSONDecodeError, UnicodeError, OverflowError) as error:
        raise InputError(f"{file}: cannot be read as {format.title()}: {error}") from None

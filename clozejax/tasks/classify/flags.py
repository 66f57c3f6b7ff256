"""Labels that are written as flags: a 0 or 1 for each label, in one cell or in a column each."""

import dataclasses
from collections.abc import Iterator, Sequence

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, whole_number
from clozejax.io.record import Record, all_fields
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.settings import Label

_FLAGS = dict.fromkeys(["1", "true", "yes", "y", "x"], 1)
_FLAGS |= dict.fromkeys(["0", "false", "no", "n"], 0)
_ON_AND_OFF = ({"1", "0", "true", "false"}, {"1", "-1"}, {"yes", "no"})


def as_flag(cell: object) -> int | None:
    """Returns 1 or 0 for a cell that says yes or no, and None for any other."""
    return _FLAGS.get(spelling_key(cell))


def are_flags(rows: Sequence[list[Label]], keys: set[str]) -> bool:
    """Tells flags from lists of the labels 0 and 1, which differ in length and repeat neither."""
    if not any({key.casefold() for key in keys} <= pair for pair in _ON_AND_OFF):
        return False
    return all(len(row) > 1 for row in rows) or any(len(set(row)) < len(row) for row in rows)


def flag_columns(records: Sequence[Record]) -> list[str]:
    """Lists the columns that hold nothing but yes and no."""
    sample, columns = records[:100], []
    for name in all_fields(sample).fields:
        cells = (record.fields.get(name) for record in sample)
        flags = {as_flag(cell) for cell in cells if not is_blank(cell)}
        if flags and None not in flags:
            columns.append(name)
    return columns


def join_flag_columns(records: list[Record], reader: AnyReader) -> Iterator[Record]:
    """Gives each record one field with its flags, if the label's column is a list of columns."""
    listed, fields = "".join(reader.column_names("label")), all_fields(records)
    labels = tuple(name.strip() for name in listed.split(","))
    is_there = reader.options.label_column or all(map(fields.find, labels))
    if len(labels) < 2 or fields.find(listed) or not is_there:
        yield from records
        return
    for name in labels:
        fields.get(name)
    columns = list(map(fields.find, labels))
    rows = [[record.fields.get(name) for name in columns] for record in records]
    blank_is_no = reader.legacy and not any(as_flag(cell) == 0 for row in rows for cell in row)
    for record, row in zip(records, rows, strict=True):
        flags = [0 if is_blank(cell) else as_flag(cell) for cell in row]
        is_unset = all(whole_number(x) == -1 or (is_blank(x) and not blank_is_no) for x in row)
        if None in flags and not is_unset:
            at = flags.index(None)
            raise InputError(
                f"{record.where}: {columns[at]!r} must be 0 or 1, not {row[at]!r:.40}."
            )
        joined = record.with_fields({listed: None if is_unset else flags})
        yield dataclasses.replace(joined, classes={listed: labels})

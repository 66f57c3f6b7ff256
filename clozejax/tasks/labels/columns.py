"""Refusing a table in which more than one column could be the one that holds the labels."""

from collections.abc import Callable, Sequence

from clozejax.errors import InputError, flag_or_key
from clozejax.io.cells import is_blank
from clozejax.io.record import Record, all_fields
from clozejax.tasks.reader import AnyReader

LabelIn = Callable[[Record, str], object]
"""Returns the label in a record's column. It raises `InputError` if the cell cannot be one."""


def _label(record: Record, column: str, label_in: LabelIn) -> object:
    if is_blank(record.fields.get(column)):
        return None
    try:
        return label_in(record, column)
    except InputError:
        return None


def check_one_label_column(
    records: Sequence[Record], usual: Sequence[str], reader: AnyReader, label_in: LabelIn
) -> None:
    """Refuses records that have two of the `usual` columns, with labels that differ.

    There is no doubt once the user has named the column, or the model's own column is there.
    """
    if reader.legacy or not records:
        return
    fields = all_fields(records)
    if reader.options.label_column or fields.find(*reader.column_names("label")):
        return
    columns = list(dict.fromkeys(filter(None, map(fields.find, usual))))
    for other in columns[1:]:
        filled = [record for record in records if not is_blank(record.fields.get(other))]
        labels = [(record, _label(record, other, label_in)) for record in filled]
        labels = [(record, label) for record, label in labels if label is not None]
        if 2 * len(labels) <= len(filled):
            continue  # It holds something else, such as a confidence beside a class.
        for record, label in labels:
            is_labelled = not is_blank(record.fields.get(columns[0]))
            if is_labelled and label != _label(record, columns[0], label_in):
                raise InputError(
                    f"{record.where}: both {columns[0]!r} and {other!r} could be the label. Name "
                    f"one with {flag_or_key('label_column')}."
                )

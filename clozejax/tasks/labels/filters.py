"""Leaving out the records that have no label, or whose annotation was not accepted."""

import dataclasses

from clozejax.io.cells import is_blank
from clozejax.io.record import Record, all_fields, column_key
from clozejax.tasks.reader import AnyReader

NO_LABEL = "have no label"
NOT_ACCEPTED = "were rejected or ignored"
NOT_ACCEPTED_NOTE = "Annotations whose 'answer' is 'reject' or 'ignore' are not read."
_ACCEPTED, _IGNORED = {"accept", "accepted"}, {"ignore", "ignored"}
_REFUSED = {"reject", "rejected", *_IGNORED}


@dataclasses.dataclass(frozen=True)
class Rejected(Record):
    """A record whose annotator has said that its label does not apply."""


def _verdict(record: Record) -> str:
    answer = record.optional("answer")
    return "" if is_blank(answer) else column_key(answer)


def is_refused(record: Record) -> bool:
    return _verdict(record) in _REFUSED


def _has_verdicts(records: list[Record], reader: AnyReader) -> bool:
    is_label = "answer" in map(column_key, reader.column_names("label"))
    if is_label or not records or not all_fields(records).find("answer"):
        return False
    verdicts = set(map(_verdict, records)) - {""}
    return bool(verdicts) and verdicts <= _ACCEPTED | _REFUSED


def keep_accepted(records: list[Record], reader: AnyReader) -> list[Record]:
    """Drops the annotations that were rejected or ignored, which Prodigy keeps with the others."""
    if not _has_verdicts(records, reader):
        return records
    reader.notes.add(NOT_ACCEPTED_NOTE)
    return reader.notes.keep(records, lambda x: not is_refused(x), NOT_ACCEPTED)


def mark_rejected(records: list[Record], reader: AnyReader) -> list[Record]:
    """Drops the ignored annotations, and marks the rejected ones, which may be answers of "no"."""
    if reader.legacy or not _has_verdicts(records, reader):
        return keep_accepted(records, reader)
    records = reader.notes.keep(records, lambda x: _verdict(x) not in _IGNORED, NOT_ACCEPTED)
    return [Rejected(x.fields, x.where, classes=x.classes) if is_refused(x) else x for x in records]


def keep_labelled(records: list[Record], reader: AnyReader, *usual: str) -> list[Record]:
    """Drops the records whose label is blank or missing. Some record must have the column."""
    if not records:
        return []
    fields, names = all_fields(records), reader.column_names("label", *usual)
    fields.get(*names)
    if column_key(column := fields.find(*names)) != "answer":
        records = keep_accepted(records, reader)
    return reader.notes.keep(records, lambda x: not is_blank(x.optional(column)), NO_LABEL)

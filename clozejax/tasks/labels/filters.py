"""What all tasks' labels share: rows that have none, and numbers that stand for names."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, whole
from clozejax.io.records import Record, all_fields
from clozejax.io.tables import plain
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import Label, Reading, Records, as_label

NO_LABEL = "have no label"
REFUSED = "were rejected or ignored"
_ACCEPTED, _IGNORED = {"accept", "accepted"}, {"ignore", "ignored"}
_REFUSED = {"reject", "rejected", *_IGNORED}


@dataclasses.dataclass(frozen=True)
class Rejected(Record):
    """A record whose annotator has said that its label does not apply."""


def _verdict(record: Record) -> str:
    answer = record.fields.get(record.find(["answer"]) or "")
    return "" if is_blank(answer) else plain(answer)


def is_refused(record: Record) -> bool:
    return _verdict(record) in _REFUSED


def _has_verdicts(records: list[Record], reading: Reading) -> bool:
    is_label = "answer" in map(plain, reading.names("label"))
    if is_label or not records or not all_fields(records).find(["answer"]):
        return False
    verdicts = set(map(_verdict, records)) - {""}
    return bool(verdicts) and verdicts <= _ACCEPTED | _REFUSED


def accepted(records: list[Record], reading: Reading) -> list[Record]:
    """Prodigy keeps the annotations that were rejected or ignored beside the accepted ones."""
    if not _has_verdicts(records, reading):
        return records
    reading.notes.add("Annotations whose 'answer' is 'reject' or 'ignore' are not read.")
    return reading.notes.keep(records, lambda x: not is_refused(x), REFUSED)


def with_rejections(records: list[Record], reading: Reading) -> list[Record]:
    """Drops the ignored annotations, and marks the rejected ones, which may be answers of "no"."""
    if reading.legacy or not _has_verdicts(records, reading):
        return accepted(records, reading)
    records = reading.notes.keep(records, lambda x: _verdict(x) not in _IGNORED, REFUSED)
    return [Rejected(x.fields, x.where, classes=x.classes) if is_refused(x) else x for x in records]


def with_labels(records: list[Record], reading: Reading, *usual: str) -> list[Record]:
    """Without those whose label is blank or missing. Some record must have the column."""
    if not records:
        return []
    columns, names = all_fields(records), reading.names("label", *usual)
    columns.get(*names)
    column = [columns.find(names) or ""]
    records = records if plain(column[0]) == "answer" else accepted(records, reading)
    return reading.notes.keep(
        records, lambda x: not is_blank(x.fields.get(x.find(column) or "")), NO_LABEL
    )


def labelled_rows(records: Callable[[Path, Reading], Iterable[Record]], *usual: str) -> Records:
    """Each file's records. Where labels are wanted, only those that have one."""

    def read(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
        for path in paths:
            found = records(path, reading)
            yield from with_labels(list(found), reading, *usual) if reading.labelled else found

    return read


def names_of(record: Record, column: str, reading: Reading) -> tuple[str, ...]:
    """What the column's numbers stand for: by `data.labels`, by the data, or as in training."""
    own = record.classes.get(column, ())
    if own and reading.known and not _folded(own) & _folded(reading.known):
        own = ()  # The model knows its labels by other names, so the numbers say more.
    named = () if set(reading.named.labels) == set(own) else reading.named.labels
    return named or own or reading.columns.labels


def _folded(labels: Iterable[Label]) -> set[str]:
    return {str(label).casefold() for label in labels}


def are_names(keys: set[str], record: Record, column: str, names: Sequence[str]) -> bool:
    """Whether labels such as 1 to 5 are the names themselves, and no numbers of names."""
    are_listed = set(map(spelling_key, keys)) <= set(map(spelling_key, names))
    return column not in record.classes and are_listed


def by_name(label: Any, names: Sequence[str], where: str) -> Label:
    number = whole(label)
    if number is None or not names:
        return as_label(label, where)
    if not 0 <= number < len(names):
        raise InputError(
            f"{where}: has the label {number}, but data.labels names 0 to {len(names) - 1}: "
            f"{', '.join(names):.200}. Name them all, counting from 0, or list them as written."
        )
    return names[number]

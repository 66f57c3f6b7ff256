"""What every task's reader is told, and what it gives."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.data.files import check_text
from clozejax.data.json_files import json_document
from clozejax.data.memory import records_in
from clozejax.data.notes import Notes
from clozejax.data.records import Record
from clozejax.data.streams import check_length
from clozejax.errors import InputError
from clozejax.text.parting import FINEST, Parting

Label = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of an example's fields. An empty one is looked for under the usual names."""

    text: str = ""
    pair: str = ""
    label: str = ""
    texts: int = 0
    """1 for single texts, 2 for pairs, and 0 for whichever a record has."""
    labels: tuple[str, ...] = ()
    """The names of labels that are given by number or as a row of flags, in order."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels))


@dataclasses.dataclass(frozen=True)
class Reading:
    labelled: bool
    columns: Columns = dataclasses.field(default_factory=Columns)
    named: Columns = dataclasses.field(default_factory=Columns)
    """Columns that the user has just named. They must exist; `columns` are only tried first."""
    encoding: str = "utf-8"
    kind: str = ""
    depth: int = 100
    """Ranking: how many of the first stage's documents to take for each query."""
    query_ids: str = "auto"
    """Ranking: whether judgments name a topic by its `number` or by its `position`."""
    split: str = "test"
    """Ranking: whose judgments to take where there are several: `train`, `dev` or `test`."""
    multi_label: bool = False
    known: tuple[Label, ...] = ()
    """The labels of the model that the data is for, if it has been trained."""
    parting: Parting = FINEST
    """How a tagger's raw text is parted into words."""
    notes: Notes = dataclasses.field(default_factory=Notes, compare=False)

    def names(self, role: str, *usual: str) -> list[str]:
        """What to look for as the `text`, `pair` or `label` field."""
        if named := getattr(self.named, role):
            return [named]
        return list(filter(None, [getattr(self.columns, role), *usual]))


@dataclasses.dataclass(frozen=True)
class Item:
    """One example of a task."""

    record: Record
    texts: tuple[str, ...]
    """One text or two; a sentence's words; or a context and its options."""
    gold: Any = None
    detail: Any = None
    """Whatever else the task needs of it."""
    names: tuple[str, ...] = ()
    """All the labels in order, where they were given by number or as flags."""
    entities: tuple[tuple[int, int, str], ...] | None = None
    """Start, end and type in the original text, where the gold was given so."""


Records = Callable[[Sequence[Path], Reading], Iterator[Record]]
Parts = dict[str, list[Path]]


def each_file(records: Callable[[Path, Reading], Iterator[Record]]) -> Records:
    return lambda paths, reading: (record for path in paths for record in records(path, reading))


def by_file(paths: Sequence[Path], reading: Reading) -> Parts:
    return {str(path): [path] for path in paths}


class Format(NamedTuple):
    records: Records
    item: Callable[[Record, Reading], Item]
    parts: Callable[[Sequence[Path], Reading], Parts] = by_file
    """The groups of files that are measured apart."""
    words: bool = False
    """A record holds lists, so that a dict of lists may be one record."""

    def items(self, paths: Sequence[Path], reading: Reading) -> Iterator[Item]:
        return (self._checked(record, reading) for record in self.records(paths, reading))

    def items_in(self, given: Any, reading: Reading) -> list[Item]:
        """One for each of the records in memory, which need no labels."""
        rows = enumerate(records_in(given, "Record", self.words))
        return [self._checked(Record(fields, f"Record {at}"), reading) for at, fields in rows]

    def _checked(self, record: Record, reading: Reading) -> Item:
        for value in record.fields.values():
            check_length(value if isinstance(value, str) else "", record.where)
        return self.item(record, reading)

    def read(self, paths: Sequence[Path], reading: Reading) -> dict[str, list[Item]]:
        """The items of each part."""
        parts = self.parts(paths, reading)
        items = {name: list(self.items(files, reading)) for name, files in parts.items()}
        if empty := [name for name in items if not items[name]]:
            raise InputError(f"{empty[0]} holds no examples.")
        return items


def as_label(value: Any, where: str) -> Label:
    if isinstance(value, str) and value.strip():
        return check_text(value.strip(), where)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"{where}: expected a label, found {value!r:.40}.")


def strings(record: Record, *names: str) -> tuple[str, ...]:
    values = record.get(*names)
    if not isinstance(values, list | tuple) or not all(isinstance(v, str) for v in values):
        raise InputError(
            f"{record.where}: {names[0]!r} must be a list of strings, not {values!r:.40}."
        )
    return tuple(check_text(value, record.where) for value in values)


def json_objects(path: Path, encoding: str) -> Iterator[Record]:
    """The objects of a JSON file of any layout: indented, one a line, or in one array."""
    return (Record(fields, where) for where, fields in json_document(path, encoding))

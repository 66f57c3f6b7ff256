"""What every task's reader is told, and what it gives."""

import dataclasses
import math
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.io.cells import spelt
from clozejax.io.files import check_text, first_lines
from clozejax.io.json_files import json_document
from clozejax.io.memory import InMemory, records_in
from clozejax.io.notes import Notes
from clozejax.io.records import Record, container_of, read_records
from clozejax.io.streams import check_length
from clozejax.io.tfds import DatasetSplit
from clozejax.tasks.settings import Columns, Label
from clozejax.text.word_splitter import FINEST, WordSplitter

EVERY_LEVEL = sys.maxsize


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
    """Which to take where a folder holds several splits: `train`, `dev` or `test`."""
    multi_label: bool = False
    known: tuple[Label, ...] = ()
    """The labels of the model that the data is for, if it has been trained."""
    parting: WordSplitter = FINEST
    markers: tuple[str, ...] = ()
    """How a tagger's raw text is parted into words."""
    notes: Notes = dataclasses.field(default_factory=Notes, compare=False)
    legacy: bool = False
    """Read as `READER_VERSION` 1 did, with none of the later refusals, for a run that began so."""

    def records(self, path: Path, names: Sequence[str], kind: str) -> Iterator[Record]:
        """Reads a file as `kind`. A table's header is the first row with one of `names`."""
        return read_records(path, names, self.encoding, kind, self.notes, self.legacy)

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


def input_key(*texts: str) -> str:
    """Gives what copies of an input share, whatever their letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", " ".join(texts)).casefold().split())


def each_file(records: Callable[[Path, Reading], Iterable[Record]]) -> Records:
    return lambda paths, reading: (record for path in paths for record in records(path, reading))


def by_file(paths: Sequence[Path], reading: Reading) -> Parts:
    return {str(path): [path] for path in paths}


class Format(NamedTuple):
    records: Records
    item: Callable[[Record, Reading], Item]
    shown: Callable[[Item], dict[str, Any]] = lambda item: dict(item.record.fields)
    """An item as the task's own record."""
    parts: Callable[[Sequence[Path], Reading], Parts] = by_file
    """The groups of files that are measured apart."""
    settle: Callable[[list[Item], Reading], list[Item]] = lambda items, reading: items
    """Decides what no single record shows, such as whether -1 is a label. It may drop items."""
    check: Callable[[Sequence[Item], Reading], None] = lambda items, reading: None
    """Refuses training data that cannot be what was meant."""
    has_labels: bool = True
    """Its gold is a choice among labels, which can be counted."""
    words: bool = False
    """A record holds lists, so that a dict of lists may be one record."""
    split_levels: Callable[[Sequence[Path], Reading], int] = lambda paths, reading: EVERY_LEVEL
    """How many levels of names below the files' common folder may be those of splits."""

    def items(self, paths: Sequence[Path], reading: Reading) -> Iterator[Item]:
        """Without labels they are streamed, and each record gives one."""
        if reading.labelled:
            return (item for items in self.read(paths, reading).values() for item in items)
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
        paths = [path for path in paths if path.name != "_SUCCESS"] or paths  # Spark leaves it.
        parts, part_of, items = self.parts(paths, reading), {}, []
        for name, files in parts.items():
            for record in self.records(files, reading):
                part_of[id(record)] = name
                items.append(self._checked(record, reading))
        found: dict[str, list[Item]] = {name: [] for name in parts}
        for item in self.settle(items, reading) if items and reading.labelled else items:
            found[part_of[id(item.record)]].append(item)
        skipped = reading.notes.why_skipped and f"Rows were skipped: {reading.notes.why_skipped}."
        if empty := [name for name in found if not found[name]]:
            raise InputError(f"{empty[0]} holds no examples. {skipped}".strip())
        if skipped:
            reading.notes.warn(f"{', '.join(parts):.200}: {skipped}")
        return found


def as_label(value: Any, where: str) -> Label:
    if isinstance(value, str) and value.strip():
        return check_text(value.strip(), where)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"{where}: expected a label, found {value!r:.40}.")


def strings(record: Record, *names: str) -> tuple[str, ...]:
    values = spelt(record.get(*names))
    if not isinstance(values, list | tuple) or not all(isinstance(v, str) for v in values):
        raise InputError(
            f"{record.where}: {names[0]!r} must be a list of strings, not {values!r:.40}."
        )
    return tuple(check_text(value, record.where) for value in values)


def rows_or_objects(path: Path, names: Sequence[str], reading: Reading) -> Iterator[Record]:
    """A table's rows, or the objects of a file in JSON of any layout, whatever its name."""
    kind = container_of(path, reading.kind)
    if not kind and "".join(first_lines(path, 1, reading.encoding)).lstrip()[:1] not in "{[":
        kind = "tsv"
    if kind in ("", "jsonl") and not isinstance(path, InMemory | DatasetSplit):
        return (Record(fields, where) for where, fields in json_document(path, reading.encoding))
    return reading.records(path, names, kind)

"""What every task's reader is told, and what it gives."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.data.files import check_text, open_text
from clozejax.data.records import Record
from clozejax.errors import InputError

Label = str | int | float | bool

_SPACE = re.compile(r"\s*")


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of an example's fields. An empty one is looked for under the usual names."""

    text: str = ""
    pair: str = ""
    label: str = ""
    texts: int = 0
    """1 for single texts, 2 for pairs, and 0 for whichever a record has."""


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

    def items(self, paths: Sequence[Path], reading: Reading) -> Iterator[Item]:
        return (self.item(record, reading) for record in self.records(paths, reading))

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
    with open_text(path, encoding) as file:
        text = check_text(file.read(), str(path))
    decoder, at, line = json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: nested too deeply.") from None
        for number, fields in enumerate(value if isinstance(value, list) else [value], 1):
            where = f"{path}, record {number}" if fields is not value else f"{path}, line {line}"
            if not isinstance(fields, dict):
                raise InputError(f"{where}: expected a JSON object, found {fields!r:.40}.")
            yield Record(fields, where)
        line += text.count("\n", start, at)

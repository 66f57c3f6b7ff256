"""Records in memory: strings, dicts, a dict of columns, a DataFrame or a `datasets.Dataset`.

Tables are recognised by their methods, so none of their libraries is imported.
"""

import dataclasses
import datetime
import decimal
import functools
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clozejax.errors import InputError
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import ClassNames, Record
from clozejax.io.source import Source


@dataclasses.dataclass(frozen=True, eq=False)
class MemorySource(Source):
    """Its size and fingerprint are those of a JSON Lines file of the same records."""

    _name: str
    rows: Sequence[dict[str, Any]] = dataclasses.field(repr=False)
    _class_names: ClassNames = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, data: object, name: str, has_lists: bool = False) -> "MemorySource":
        """Copies the records. See `rows_in` for `has_lists`."""
        features = getattr(data, "features", None) if hasattr(data, "with_format") else None
        names = class_names_in(features and features.to_dict())
        return cls(name, rows_in(data, name, has_lists), names)

    @property
    def name(self) -> str:
        return self._name

    @property
    def class_names(self) -> ClassNames:
        return self._class_names

    @functools.cached_property
    def size(self) -> int:
        return sum(map(len, map(json_line, self.rows)))

    def records(
        self, options: ReadOptions, columns: Sequence[str] = ("text",), format: Format | None = None
    ) -> Iterator[Record]:
        for index, row in enumerate(self.rows):
            yield Record(row, f"{self.name}[{index}]", classes=self.class_names)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for row in self.rows:
            digest.update(json_line(row))
        return digest.hexdigest()


def json_line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def as_json(value: Any) -> Any:
    """Returns what a JSON file would hold for a value. Every library's missing value is None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Mapping):
        return {str(name): as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(as_json, value))
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value), key=str)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, float | decimal.Decimal):
        return None if math.isnan(value) else float(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    # Anything else, such as an image, may lie in a column that is never read. It is not a text.
    return {"type": type(value).__name__}


def class_names_in(features: Any) -> ClassNames:
    """Finds the `ClassLabel`s in the description that `datasets` keeps of its columns."""

    def names(feature: Any) -> tuple[str, ...]:
        if isinstance(feature, list):
            return next(filter(None, map(names, feature)), ())
        if not isinstance(feature, dict):
            return ()
        if feature.get("_type") == "ClassLabel":
            return tuple(map(str, feature.get("names") or ()))
        return names(list(feature.values()))

    by_column = {column: names(feature) for column, feature in (features or {}).items()}
    return {column: classes for column, classes in by_column.items() if classes}


def _is_series(value: Any) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return sized and not isinstance(value, str | bytes | Mapping)


def _iterate(data: Any, name: str, has_lists: bool) -> Iterable[Any]:
    if isinstance(data, Mapping):
        columns = list(data.values())
        if any(hasattr(part, "features") or hasattr(part, "columns") for part in columns):
            raise InputError(
                f"{name} holds several splits: {list(data)}. Give one, such as "
                f"data[{next(iter(data))!r}]."
            )
        if not columns or not all(map(_is_series, columns)):
            return [data]
        if has_lists and not any(_is_series(cell) for column in columns for cell in column):
            return [data]
        if len(set(map(len, columns))) > 1:
            lengths = {key: len(column) for key, column in data.items()}
            raise InputError(f"{name} is a dict of columns of unequal lengths: {lengths}.")
        return (dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True))
    if hasattr(data, "with_format"):  # datasets
        return data.with_format(None)
    for method in ("to_pylist", "to_dicts"):  # Arrow and Polars
        if hasattr(type(data), method):
            return getattr(data, method)()
    if hasattr(data, "itertuples"):  # pandas
        names = list(data.columns)
        if len(set(names)) < len(names):
            raise InputError(f"{name} has two columns of the same name: {names}.")
        rows = data.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in rows)
    return data if isinstance(data, Iterable) and not isinstance(data, str | bytes) else [data]


def rows_in(data: Any, name: str, has_lists: bool = False) -> list[dict[str, Any]]:
    """Turns any form of records into dicts. A string or a missing value is a record's `text`.

    A dict that holds only lists is a table's columns. But if a record `has_lists` itself, as a
    sentence has words and tags, a dict of flat lists is one record.
    """
    records = []
    for index, row in enumerate(_iterate(data, name, has_lists)):
        record = as_json(row)
        if record is None or isinstance(record, str):
            record = {"text": record}
        elif not isinstance(row, Mapping):
            raise InputError(f"{name}[{index}] is not a string or a dict: {row!r:.40}")
        records.append(record)
    return records

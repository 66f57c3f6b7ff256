"""Records in memory, which every reader takes for a JSON Lines file.

Tables are known by their methods, so none of their libraries is imported.
"""

import dataclasses
import datetime
import decimal
import io
import json
import math
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from clozejax.errors import InputError

Classes = Mapping[str, tuple[str, ...]]
"""For each column whose integers stand for names, those names in order."""


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """It has as much of a path's interface as the readers use."""

    title: str
    lines: bytes = dataclasses.field(repr=False)
    classes: Classes = dataclasses.field(default_factory=dict)

    name = "records.jsonl"
    suffix = ".jsonl"

    def __str__(self) -> str:
        return self.title

    def is_file(self) -> bool:
        return True

    def stat(self) -> Any:
        return types.SimpleNamespace(st_size=len(self.lines))

    def open(self, mode: str = "rb") -> io.BytesIO:
        return io.BytesIO(self.lines)


def as_json(value: Any) -> Any:
    """What a JSON file would hold in its place. Every library's missing value is None."""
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


def classes_in(features: Any) -> Classes:
    """From the description that `datasets` keeps of its columns, as plain dicts."""

    def names(feature: Any) -> tuple[str, ...]:
        if isinstance(feature, list):
            return next(filter(None, map(names, feature)), ())
        if not isinstance(feature, dict):
            return ()
        if feature.get("_type") == "ClassLabel":
            return tuple(map(str, feature.get("names") or ()))
        return names(list(feature.values()))

    return {column: found for column, own in (features or {}).items() if (found := names(own))}


def _is_series(value: Any) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return sized and not isinstance(value, str | bytes | Mapping)


def _rows(given: Any, title: str, one_record: bool) -> Iterable[Any]:
    if isinstance(given, Mapping):
        columns = list(given.values())
        if any(hasattr(part, "features") or hasattr(part, "columns") for part in columns):
            raise InputError(
                f"{title} holds several splits: {list(given)}. Give one, such as "
                f"data[{next(iter(given))!r}]."
            )
        if not columns or not all(map(_is_series, columns)):
            return [given]
        if one_record and not any(_is_series(cell) for column in columns for cell in column):
            return [given]
        if len(set(map(len, columns))) > 1:
            lengths = {name: len(column) for name, column in given.items()}
            raise InputError(f"{title} is a dict of columns of unequal lengths: {lengths}.")
        return (dict(zip(given, row, strict=True)) for row in zip(*columns, strict=True))
    if hasattr(given, "with_format"):  # datasets
        return given.with_format(None)
    for method in ("to_pylist", "to_dicts"):  # Arrow and Polars
        if hasattr(type(given), method):
            return getattr(given, method)()
    if hasattr(given, "itertuples"):  # pandas
        names = list(given.columns)
        if len(set(names)) < len(names):
            raise InputError(f"{title} has two columns of the same name: {names}.")
        rows = given.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in rows)
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def records_in(given: Any, title: str, one_record: bool = False) -> list[dict[str, Any]]:
    """From strings, dicts, a dict of columns, a DataFrame, a Series or a `datasets.Dataset`.

    A string is a record's `text`, and so is a missing value. A dict that holds only lists is a
    table's columns. With `one_record`, it is so only if they are lists of lists, since flat ones
    are then a sentence's words and tags.
    """
    records = []
    for index, row in enumerate(_rows(given, title, one_record)):
        record = as_json(row)
        if record is None or isinstance(record, str):
            record = {"text": record}
        elif not isinstance(row, Mapping):
            raise InputError(f"{title} {index} is not a string or a dict: {row!r:.40}")
        records.append(record)
    return records


def in_memory(given: Any, title: str, one_record: bool = False) -> InMemory:
    lines = (json.dumps(record) + "\n" for record in records_in(given, title, one_record))
    features: Any = given.features if hasattr(given, "with_format") else None
    return InMemory(title, "".join(lines).encode(), classes_in(features and features.to_dict()))

"""Records in memory, which every reader takes for a JSON Lines file."""

import dataclasses
import io
import json
import types
from collections.abc import Iterable, Mapping
from typing import Any

from clozejax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """It has as much of a path's interface as the readers use."""

    title: str
    lines: bytes = dataclasses.field(repr=False)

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


def records_in(given: Any, title: str) -> list[Mapping[str, Any]]:
    """From strings, dicts, a DataFrame or a `datasets.Dataset`. A string is a record's `text`."""
    if hasattr(given, "columns") and hasattr(given, "to_dict"):
        given = given.to_dict("records")
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        given = [given]
    records = [{"text": one} if isinstance(one, str) else one for one in given]
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"{title} {index} is neither a string nor a dict: {record!r:.40}")
    return records


def in_memory(given: Any, title: str) -> InMemory:
    lines = (json.dumps(record) + "\n" for record in records_in(given, title))
    return InMemory(title, "".join(lines).encode())

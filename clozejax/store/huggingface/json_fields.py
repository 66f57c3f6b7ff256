"""Checks the types of a published JSON file's fields, so that a wrong one is refused by name."""

import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.store.saved import optional_json


def _has_type(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, part) for part in parts)
    if origin is typing.Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin is list:
        return isinstance(value, list) and all(_has_type(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_has_type(x, parts[1]) for x in value.values())
    return type(value) is kind or (kind is float and type(value) is int)


def check_types(values: Mapping[str, Any], kinds: Mapping[str, Any], where: object) -> None:
    """Refuses a field that is not of its type in `kinds`, such as `list[str] | None`."""
    for key, kind in kinds.items():
        if key in values and not _has_type(values[key], kind):
            name = kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
            raise InputError(f"{where} has {key}={values[key]!r:.60}, which must be {name}.")


def typed_json(path: Path, kinds: Mapping[str, Any]) -> dict[str, Any]:
    """Reads a JSON object and checks its fields' types. A file that is absent has no fields."""
    values = optional_json(path)
    check_types(values, kinds, path)
    return values

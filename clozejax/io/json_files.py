"""The objects in a JSON file, each with its place for messages."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.files import STDIN, check_text, json_lines, kind_of, open_text
from clozejax.io.memory import InMemory, records_in
from clozejax.io.tfds import DatasetSplit

Objects = Iterator[tuple[str, dict[str, Any]]]

_ROWS = ("data", "examples", "records", "rows")
_SPACE = re.compile(r"\s*")


def _is_document(path: Path, encoding: str) -> bool:
    """An array; an indented object; or, under a `.json` name, a single object."""
    if isinstance(path, InMemory | DatasetSplit) or path == STDIN or not path.is_file():
        return False
    with open_text(path, encoding) as file:
        pieces = iter(lambda: file.readline(2**16), "")
        first = next(filter(str.strip, pieces), "")
        if first.lstrip().startswith("[") or re.fullmatch(r"\s*\{\s*", first):
            return True
        if kind_of(path) != "json":
            return False
        last = first
        while last and not last.endswith("\n"):
            last = next(pieces, "")
        return not (last.rstrip(" \t\n")[-1:] in "}" and any(map(str.strip, pieces)))


def _table_in(value: dict[str, Any], where: str) -> Any:
    """The rows of an object that is a whole table, as pandas writes one; or else that object."""
    rows = next((value[name] for name in _ROWS if name in value), None)
    columns = list(value.values())
    if isinstance(rows, list) and "text" not in value:
        names = value.get("columns")
        if not isinstance(names, list) or not all(isinstance(row, list) for row in rows):
            return rows
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if columns and all(isinstance(x, dict) and x.keys() == columns[0].keys() for x in columns):
        if all(map(str.isdecimal, value)):
            return columns
        return [{name: own[key] for name, own in value.items()} for key in columns[0]]
    is_sentence = "words" in value or "tokens" in value or "tags" in value
    rows = records_in(value, where, is_sentence) if "text" in value or is_sentence else []
    return rows if len(rows) > 1 else value


def json_document(path: Path, encoding: str = "utf-8") -> Objects:
    """Of any layout, held whole: indented, one a line, or in an array."""
    with open_text(path, encoding) as file:
        text = check_text(file.read(), str(path))
    decoder, at, line = json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
        except (ValueError, RecursionError):
            raise InputError(f"{path}, line {line}: too deep or too large.") from None
        is_whole = not at and not text[end:].strip()
        if is_whole and isinstance(value, dict):
            value = _table_in(value, str(path))
        places = (f"{path}, record {number}" for number in itertools.count(1))
        listed = zip(places, value, strict=False) if isinstance(value, list) else None
        for where, fields in listed or [(f"{path}, line {line}", value)]:
            if is_whole and listed and isinstance(fields, str):
                fields = {"text": fields}
            if not isinstance(fields, dict):
                raise InputError(f"{where}: expected a JSON object, found {fields!r:.40}.")
            yield where, fields
        line, at = line + text.count("\n", start, end), end


def json_objects(path: Path, encoding: str = "utf-8") -> Objects:
    return (json_document if _is_document(path, encoding) else json_lines)(path, encoding)

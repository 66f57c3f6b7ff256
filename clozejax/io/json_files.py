"""The objects in a JSON Lines file, or in a JSON file of any layout."""

import json
import re
from collections.abc import Iterator
from typing import Any

from clozejax.errors import InputError
from clozejax.io.files import File, without_byte_order_mark
from clozejax.io.limits import LONGEST_JSON, RECORD_BYTES
from clozejax.io.memory import rows_in
from clozejax.io.record import Record, check_text

_ROWS = ("data", "examples", "records", "rows")
_NOT_SPACE = re.compile(r"\S")


def json_lines(file: File, encoding: str) -> Iterator[Record]:
    """Yields a record for each line that is not blank."""
    for number, line in enumerate(file.lines(encoding), 1):
        if not line.strip():
            continue
        where = f"{file}, line {number}"
        check_text(line, where)
        try:
            fields = json.loads(without_byte_order_mark(line))
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too large")
            raise InputError(f"{where}: not one JSON object on a line ({cause}).") from None
        if not isinstance(fields, dict):
            raise InputError(f"{where}: expected a JSON object, found {line.strip()[:40]}")
        yield Record(fields, where)


def _read_whole(file: File, encoding: str) -> str:
    parts, length, size = [], 0, 0
    with file.open_text(encoding) as text:
        while part := text.read(2**22):
            parts.append(part)
            length += len(part)
            size += len(part) + RECORD_BYTES * part.count(",")
            file.check_expansion(size)
            if length > LONGEST_JSON:
                raise InputError(
                    f"{file}: has over {LONGEST_JSON:,} characters, which is the limit for JSON "
                    "that is held whole. Save it as JSON Lines, or as several files."
                )
    return check_text("".join(parts), str(file))


def _unwrap_table(value: dict[str, Any], where: str) -> Any:
    """Returns the rows of an object that is a whole table, as pandas writes one, or the object."""
    rows = next((value[name] for name in _ROWS if name in value), None)
    if isinstance(rows, list) and "text" not in value:
        names = value.get("columns")
        if not isinstance(names, list) or not all(isinstance(row, list) for row in rows):
            return rows
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    columns = list(value.values())
    if columns and all(isinstance(x, dict) and x.keys() == columns[0].keys() for x in columns):
        if all(map(str.isdecimal, value)):
            return columns
        return [{name: column[key] for name, column in value.items()} for key in columns[0]]
    is_sentence = "words" in value or "tokens" in value or "tags" in value
    rows = rows_in(value, where, is_sentence) if "text" in value or is_sentence else []
    return rows if len(rows) > 1 else value


def _record(fields: object, where: str) -> Record:
    if not isinstance(fields, dict):
        raise InputError(f"{where}: expected a JSON object, found {fields!r:.40}.")
    return Record(fields, where)


def json_document(file: File, encoding: str) -> Iterator[Record]:
    """Yields the objects of a file that is held whole: indented, one to a line, or in an array."""
    text, decoder, end, line = _read_whole(file, encoding), json.JSONDecoder(), 0, 1
    while match := _NOT_SPACE.search(text, end):
        is_first, start = end == 0, match.start()
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{file}, line {error.lineno}: not JSON ({error.msg}).") from None
        except (ValueError, RecursionError):
            raise InputError(f"{file}, line {line}: too deep or too large.") from None
        is_whole_file = is_first and not _NOT_SPACE.search(text, end)
        if is_whole_file and isinstance(value, dict):
            value = _unwrap_table(value, str(file))
        if isinstance(value, list):
            for number, fields in enumerate(value, 1):
                if is_whole_file and isinstance(fields, str):
                    fields = {"text": fields}
                yield _record(fields, f"{file}, record {number}")
        else:
            yield _record(value, f"{file}, line {line}")
        line += text.count("\n", start, end)

"""CSV that a spreadsheet opens with its accents, and in which text can only ever be text."""

import csv
import io
import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Some spreadsheets skip white space before a formula, and some take the full-width signs for these.
_FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _line(cells: Iterable[str]) -> str:
    safe = ("'" * bool(_FORMULA.match(x) and not _NEGATIVE.fullmatch(x)) + x for x in cells)
    # The writer quotes a cell for the line breaks that its own terminator has.
    csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(safe)
    return line.getvalue().removesuffix("\r\n")


def csv_lines(rows: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> Iterator[str]:
    """Each row has an input's fields and its results. As in JSON, a clash gives `input_NAME`.

    The last row may bring a new column, so the rows wait on disk until all have come.
    """
    given: dict[str, None] = {}
    added: dict[str, None] = {}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for row in rows:
            texts = [{str(name): _text(value) for name, value in part.items()} for part in row]
            given |= dict.fromkeys(texts[0])
            added |= dict.fromkeys(texts[1])
            print(json.dumps(texts), file=waiting)
        # Readers of tables, ours among them, ignore the letter case of a column's name.
        header, results = [], {name.casefold() for name in added}
        for name in given:
            clashes = name.casefold() in results
            while clashes:
                name = f"input_{name}"
                clashes = name in given or name in header
            header.append(name)
        # Without the byte-order mark, Excel takes UTF-8 for the system's own encoding.
        yield "\ufeff" + _line([*header, *added])
        waiting.seek(0)
        for fields, result in map(json.loads, waiting):
            yield _line([*(fields.get(x, "") for x in given), *(result.get(x, "") for x in added)])

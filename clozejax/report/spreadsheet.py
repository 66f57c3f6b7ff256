"""CSV that a spreadsheet opens with its accents, and in which text can only ever be text."""

import csv
import io
import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from clozejax.io.formulas import guarded


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _line(cells: Iterable[str]) -> str:
    # The writer quotes a cell for the line breaks that its own terminator has.
    csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(map(guarded, cells))
    return line.getvalue().removesuffix("\r\n")


def csv_lines(
    rows: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]],
    columns: Iterable[Any] = (),
    with_header: bool = True,
) -> Iterator[str]:
    """Each row has an input's fields and its results. As in JSON, a clash gives `input_NAME`.

    The last row may bring a new column, so the rows wait on disk until all have come. The input's
    `columns` are written even if no row has them.
    """
    given = dict.fromkeys(map(str, columns))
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
        if with_header:
            # Without the byte-order mark, Excel takes UTF-8 for the system's own encoding.
            yield "\ufeff" + _line([*header, *added])
        waiting.seek(0)
        for fields, result in map(json.loads, waiting):
            yield _line([*(fields.get(x, "") for x in given), *(result.get(x, "") for x in added)])

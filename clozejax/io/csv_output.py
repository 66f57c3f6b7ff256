"""Writes CSV that a spreadsheet opens with its accents, and never reads as formulas."""

import csv
import io
import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping

from clozejax.io.formulas import guarded


def _text(value: object) -> str:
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
    rows: Iterable[tuple[Mapping[str, object], Mapping[str, object]]],
    columns: Iterable[object] = (),
    with_header: bool = True,
    results: Iterable[str] = (),
) -> Iterator[str]:
    """Yields the lines of a CSV file, given each row as an input's fields and its results.

    As in JSON output, an input's field that has a result's name becomes `input_NAME`. The last row
    may bring a new column, so the rows wait on disk until all have come. The input's `columns` and
    the columns of `results` are written even if no row has them.
    """
    input_columns = dict.fromkeys(map(str, columns))
    result_columns = dict.fromkeys(results)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spooled:
        for row in rows:
            texts = [{str(name): _text(value) for name, value in part.items()} for part in row]
            input_columns |= dict.fromkeys(texts[0])
            result_columns |= dict.fromkeys(texts[1])
            print(json.dumps(texts), file=spooled)
        # Readers of tables, ours among them, ignore the letter case of a column's name.
        header, taken = [], {name.casefold() for name in result_columns}
        for name in input_columns:
            clashes = name.casefold() in taken
            while clashes:
                name = f"input_{name}"
                clashes = name in input_columns or name in header
            header.append(name)
        if with_header:
            # Without the byte-order mark, Excel takes UTF-8 for the system's own encoding.
            yield "\ufeff" + _line([*header, *result_columns])
        spooled.seek(0)
        for fields, result in map(json.loads, spooled):
            yield _line(
                [
                    *(fields.get(x, "") for x in input_columns),
                    *(result.get(x, "") for x in result_columns),
                ]
            )

"""The rows of a spreadsheet: those of each visible sheet that has the header."""

import datetime
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.io import tables as grids
from clozejax.io.files import open_bytes
from clozejax.io.notes import Notes
from clozejax.io.split_names import split_named


class _Sheet(NamedTuple):
    name: str
    rows: list[list[str]]
    header: int | None
    """The index of the row that names the columns, if one does."""


def _as_saved(value: Any) -> str:
    """A spreadsheet's cell, as it would be in a CSV."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, bool):
        return str(value).upper()
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _fill_merged(sheet: _Sheet, ranges: Any) -> None:
    """Gives each row the value of a cell that is merged down over it, as the sheet shows it."""
    first_row = 0 if sheet.header is None else sheet.header + 1
    for (top, column), (bottom, _) in ranges:
        if first_row <= top < len(sheet.rows) and column < len(sheet.rows[top]):
            for row in sheet.rows[top + 1 : bottom + 1]:
                row[column] = sheet.rows[top][column]


def _sheets(path: Path, names: Sequence[str], notes: Notes, legacy: bool) -> list[_Sheet]:
    """Reads the visible sheets that are not empty."""
    import python_calamine

    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
    sheets = []
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(content)
        for about in book.sheets_metadata:
            if about.visible != python_calamine.SheetVisibleEnum.Visible and not legacy:
                notes.add(f"The sheet {about.name!r} in {path} is hidden, so it is not read.")
                continue
            stored = book.get_sheet_by_name(about.name)
            rows = [list(map(_as_saved, row)) for row in stored.to_python(skip_empty_area=False)]
            if rows:
                header = grids.header_at(rows[: grids.HEADER_ROWS], names)
                sheets.append(_Sheet(about.name, rows, header))
                if not legacy:
                    _fill_merged(sheets[-1], stored.merged_cell_ranges or [])
    except python_calamine.CalamineError as error:
        raise InputError(f"{path}: cannot be read as a spreadsheet: {error}") from None
    return sheets


def _check_one_table(path: Path, sheets: Sequence[_Sheet]) -> None:
    """Refuses several sheets unless their headers and names show them to be parts of one table."""
    names = [sheet.name for sheet in sheets]
    way_out = "Hide the sheets that should not be read, or save each as a file of its own."
    if sheets[0].header is None:
        raise InputError(f"{path}: no header shows which of {names} hold the data. {way_out}")
    headers = [{grids.plain(name) for name in x.rows[x.header or 0] if name} for x in sheets]
    if any(not (a <= b or b <= a) for a, b in itertools.combinations(headers, 2)):
        raise InputError(f"{path}: its sheets {names} have different columns. {way_out}")
    splits = set(map(split_named, names))
    if len(splits) > 1 and splits & {"dev", "test"}:
        raise InputError(f"{path}: its sheets {names} are different splits. {way_out}")


def _check_none_continues(path: Path, table: _Sheet, others: Sequence[_Sheet]) -> None:
    """Refuses a sheet without a header that repeats a column's values, as more rows would."""
    known = {(at, cell) for row in table.rows for at, cell in enumerate(row) if cell}
    for sheet in others:
        rows = [row for row in sheet.rows if any(row)]
        if 2 * sum(not known.isdisjoint(enumerate(row)) for row in rows) > len(rows):
            raise InputError(
                f"{path}: the sheet {sheet.name!r} has rows like those of {table.name!r}, but not "
                "its header. Copy the header into it, or hide it if it should not be read."
            )


def workbook_rows(path: Path, names: Sequence[str], notes: Notes, legacy: bool) -> grids.Named:
    """Gives each row's place and cells. With `legacy`, only one sheet is read, hidden or not."""
    if not (sheets := _sheets(path, names, notes, legacy)):
        return
    chosen = [sheet for sheet in sheets if sheet.header is not None] or sheets
    top = chosen[0].rows[: grids.HEADER_ROWS]
    if chosen[0].header is None and not grids.is_numbered(top, names):
        raise grids.no_header(str(path), top, names)
    if legacy:
        chosen = chosen[:1]
    elif len(chosen) > 1:
        _check_one_table(path, chosen)
        notes.add(f"The sheets {[sheet.name for sheet in chosen]} in {path} are one table.")
    others = [sheet for sheet in sheets if sheet.header is None and sheet not in chosen]
    if others and not legacy:
        _check_none_continues(path, chosen[0], others)
    if others:
        unread = [sheet.name for sheet in others]
        notes.warn(f"The sheets {unread} in {path} are not read: they lack the header.")
    for name, rows, header in chosen:
        place = f"{path}, sheet {name!r}, row" if len(chosen) > 1 else f"{path}, row"
        numbered: grids.Rows = itertools.islice(enumerate(rows, 1), header, None)
        if not legacy:
            numbered = grids.without_guards(numbered, path, notes)
        yield from grids.table(numbered, header is not None, place, notes)

"""The rows of a spreadsheet: those of each visible sheet that has the header."""

import datetime
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clozejax.errors import InputError
from clozejax.io import tables
from clozejax.io.files import File
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, column_key
from clozejax.io.split_names import split_named
from clozejax.io.stray_cells import compact_workbook


class _Sheet(NamedTuple):
    name: str
    rows: list[list[str]]
    header: int | None
    """The index of the row that names the columns, if one does."""


def _as_text(value: object) -> str:
    """Returns a spreadsheet's cell as it would be in a CSV."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, bool):
        return str(value).upper()
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _fill_merged(sheet: _Sheet, ranges: Iterable[Sequence[tuple[int, int]]]) -> None:
    """Gives each row the value of a cell that is merged down over it, as the sheet shows it."""
    first_row = 0 if sheet.header is None else sheet.header + 1
    for (top, column), (bottom, _) in ranges:
        if first_row <= top < len(sheet.rows) and column < len(sheet.rows[top]):
            for row in sheet.rows[top + 1 : bottom + 1]:
                row[column] = sheet.rows[top][column]


def _read_sheets(file: File, columns: Sequence[str], options: ReadOptions) -> list[_Sheet]:
    """Reads the visible sheets that are not empty."""
    import python_calamine

    sheets, notes, legacy = [], options.notes, options.legacy
    try:
        with file.open_bytes() as stream:
            content = io.BytesIO(compact_workbook(stream.read(), file))
        book = python_calamine.CalamineWorkbook.from_filelike(content)
        for about in book.sheets_metadata:
            if about.visible != python_calamine.SheetVisibleEnum.Visible and not legacy:
                notes.add(f"The sheet {about.name!r} in {file} is hidden, so it is not read.")
                continue
            stored = book.get_sheet_by_name(about.name)
            rows = [list(map(_as_text, row)) for row in stored.to_python(skip_empty_area=False)]
            if rows:
                header = tables.find_header(rows[: tables.HEADER_ROWS], columns)
                sheets.append(_Sheet(about.name, rows, header))
                if not legacy:
                    _fill_merged(sheets[-1], stored.merged_cell_ranges or [])
    except (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file}: cannot be read as a spreadsheet: {error}") from None
    except BaseException as error:
        # The class of the library's panics cannot be imported.
        if isinstance(error, OverflowError) or type(error).__name__ == "PanicException":
            raise InputError(
                f"{file}: cannot be read as a spreadsheet: {error}. Most likely a cell is "
                "formatted as a date or a time, and its number is too large for one. Format it as "
                "a number."
            ) from None
        raise
    return sheets


def _check_one_table(file: File, sheets: Sequence[_Sheet]) -> None:
    """Refuses several sheets unless their headers and names show them to be parts of one table."""
    names = [sheet.name for sheet in sheets]
    way_out = "Hide the sheets that should not be read, or save each as a file of its own."
    if sheets[0].header is None:
        raise InputError(f"{file}: no header shows which of {names} hold the data. {way_out}")
    headers = [{column_key(name) for name in x.rows[x.header or 0] if name} for x in sheets]
    if any(not (a <= b or b <= a) for a, b in itertools.combinations(headers, 2)):
        raise InputError(f"{file}: its sheets {names} have different columns. {way_out}")
    splits = set(map(split_named, names))
    if len(splits) > 1 and splits & {"dev", "test"}:
        raise InputError(f"{file}: its sheets {names} are different splits. {way_out}")


def _check_none_continues(file: File, table: _Sheet, others: Sequence[_Sheet]) -> None:
    """Refuses a sheet without a header that repeats a column's values, as more rows would."""
    known = {(at, cell) for row in table.rows for at, cell in enumerate(row) if cell}
    for sheet in others:
        rows = [row for row in sheet.rows if any(row)]
        if 2 * sum(not known.isdisjoint(enumerate(row)) for row in rows) > len(rows):
            raise InputError(
                f"{file}: the sheet {sheet.name!r} has rows like those of {table.name!r}, but not "
                "its header. Copy the header into it, or hide it if it should not be read."
            )


def workbook_records(file: File, columns: Sequence[str], options: ReadOptions) -> Iterator[Record]:
    """Yields each row's record. Reader version 1 reads only one sheet, hidden or not."""
    notes, legacy = options.notes, options.legacy
    if not (sheets := _read_sheets(file, columns, options)):
        return
    chosen = [sheet for sheet in sheets if sheet.header is not None] or sheets
    top = chosen[0].rows[: tables.HEADER_ROWS]
    if chosen[0].header is None and not tables.has_numbered_column(top, columns):
        raise tables.no_header(str(file), top, columns)
    if legacy:
        chosen = chosen[:1]
    elif len(chosen) > 1:
        _check_one_table(file, chosen)
        notes.add(f"The sheets {[sheet.name for sheet in chosen]} in {file} are one table.")
    others = [sheet for sheet in sheets if sheet.header is None and sheet not in chosen]
    if others and not legacy:
        _check_none_continues(file, chosen[0], others)
    if others:
        unread = [sheet.name for sheet in others]
        notes.warn(f"The sheets {unread} in {file} are not read: they lack the header.")
    for name, rows, header in chosen:
        place = f"{file}, sheet {name!r}, row" if len(chosen) > 1 else f"{file}, row"
        numbered: tables.Rows = itertools.islice(enumerate(rows, 1), header, None)
        if not legacy:
            numbered = tables.unescape_formulas(numbered, str(file), notes)
        yield from tables.table_records(numbered, header is not None, place, notes)

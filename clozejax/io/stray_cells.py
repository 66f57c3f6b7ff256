"""Keeping a stray cell from filling the memory. calamine holds all of a sheet's rectangle."""

import io
import re
import zipfile
from collections.abc import Iterable

from clozejax.errors import InputError
from clozejax.io.files import File
from clozejax.io.limits import LARGEST_SHEET

# The address of a cell that holds something, in a worksheet's XML.
_FILLED_CELL = re.compile(rb'(<(?:\w+:)?c\b[^<>]*? r=")([A-Z]+)([0-9]+)(?="[^<>]*(?<!/)>)')
_WIDEST_GAP, _LEAST_SHARE_FILLED = 20, 1 / 20


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""


def _close_gaps(numbers: Iterable[int]) -> dict[int, int]:
    """Gives rows or columns new numbers, with no wide gap between them."""
    renumbered, last = {0: 0}, 0
    for number in sorted(numbers):
        renumbered[number] = renumbered[last] + min(number - last, _WIDEST_GAP)
        last = number
    return renumbered


def _compact_sheet(xml: bytes, file: File) -> bytes:
    cells = _FILLED_CELL.findall(xml)
    columns = {letters: _column_number(letters) for letters in {cell[1] for cell in cells}}
    rows = {int(cell[2]) for cell in cells}
    limit = max(LARGEST_SHEET, len(cells) / _LEAST_SHARE_FILLED)
    if not cells or max(rows) * max(columns.values()) <= limit:
        return xml
    new_rows, new_columns = _close_gaps(rows), _close_gaps(columns.values())
    if max(new_rows.values()) * max(new_columns.values()) > limit:
        last = f"{_column_letters(max(columns.values())).decode()}{max(rows)}"
        raise InputError(
            f"{file}: a sheet's {len(cells):,} cells are scattered as far as {last}, over more "
            f"than {LARGEST_SHEET:,} places, which is the limit. Delete those outside the table."
        )
    letters = {old: _column_letters(new_columns[number]) for old, number in columns.items()}
    return _FILLED_CELL.sub(lambda x: b"%b%b%d" % (x[1], letters[x[2]], new_rows[int(x[3])]), xml)


def compact_workbook(contents: bytes, file: File) -> bytes:
    """Returns the workbook with far-off cells moved up to the rest, in sheets that need it."""
    if not zipfile.is_zipfile(io.BytesIO(contents)):
        return contents
    with zipfile.ZipFile(io.BytesIO(contents)) as book:
        file.check_expansion(sum(part.file_size for part in book.infolist()))
        parts = {name: book.read(name) for name in book.namelist()}
    sheets = (name for name in parts if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name))
    compacted = parts | {name: _compact_sheet(parts[name], file) for name in sheets}
    if compacted == parts:
        return contents
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as book:
        for name, part in compacted.items():
            book.writestr(name, part)
    return copy.getvalue()

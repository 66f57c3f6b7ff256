"""Labels that are measurements, which may be written with a decimal comma."""

import math
import re
from collections.abc import Iterable

from clozejax.errors import InputError
from clozejax.io.record import Record

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_MAY_HAVE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def as_number(value: object, where: str) -> float:
    text = str(value).strip().replace("−", "-")
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{where}: expected a plain number, such as 1234.5 or 1234,5, found {value!r:.40}."
        )
    return number


def number_in(record: Record, column: str) -> float:
    """Returns the number in a column, where true and false are 1 and 0."""
    value = record.get(column)
    return as_number(int(value) if isinstance(value, bool) else value, record.where)


def check_decimal_marks(cells: Iterable[tuple[str, object]], is_spreadsheet: bool) -> None:
    """Refuses a column in which `1,234` or `1.234` could be a thousand or one.

    Each cell comes after its place. A spreadsheet's own numbers always have a decimal point.
    """
    first_with: dict[str, tuple[str, str]] = {}
    decimal_marks, has_hundreds = set(), False
    for where, cell in cells:
        has_hundreds |= bool(re.fullmatch(r"\s*-?[1-9][0-9]{2}\s*", str(cell)))
        for mark in ".,":
            if isinstance(cell, str) and mark in cell:
                first_with.setdefault(mark, (where, cell))
                if not _MAY_HAVE_THOUSANDS.fullmatch(cell.strip()):
                    decimal_marks.add(mark)
    is_unclear = {
        ",": "," not in decimal_marks or "." in first_with,
        ".": "." not in decimal_marks and has_hundreds and not is_spreadsheet,
    }
    for mark, (where, cell) in first_with.items():
        if is_unclear[mark]:
            raise InputError(
                f"{where}: it is not clear whether {cell!r} has decimals or thousands. Write the "
                "column with no separators, and with a decimal point as in 950.0."
            )

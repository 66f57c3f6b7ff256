"""Reading the values in a table's cells: lists, objects, whole numbers and blanks."""

import ast
import contextlib
import json
import re
import warnings

from clozejax.errors import InputError
from clozejax.io.memory import as_json
from clozejax.io.record import Record, check_text

_TOKEN = re.compile(
    r"""(?P<value>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?P<dtype>,\s*dtype=[^)]*)"""
    r"""|(?P<call>[\w.]+\()|(?P<word>[-+\w.]+)|\S""",
    re.DOTALL,
)
# As NumPy, PyTorch, Python and R print a list. R's `c` takes the items themselves.
_CALL = re.compile(r"(?:(?:np\.)?array|tensor|list|frozenset|set|(c))\((.*)\)", re.DOTALL)
_WHOLE = re.compile(r"\s*(-?[0-9]{1,15})(\.0*)?\s*")


def _as_python(text: str) -> str:
    """Rewrites NumPy's `array([1], dtype=int32)` and `['a' 'b']` as Python literals."""
    tokens: list[str] = []
    for match in _TOKEN.finditer(text):
        token = "(" if match["call"] else match[0]
        if tokens and tokens[-1] not in "[({,:" and token not in "])},:" and not match["dtype"]:
            tokens.append(",")
        if not match["dtype"]:
            tokens.append(token)
    return "".join(tokens)


def parse_cell(cell: object) -> object:
    """Returns the list or object that JSON, Python, NumPy or R wrote in a cell, or the cell."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text in ("set()", "character(0)"):
        return []
    if call := _CALL.fullmatch(text):
        text = f"[{call[2]}]" if call[1] and "," in text else f"({call[2]})"
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    faults = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with contextlib.suppress(*faults), warnings.catch_warnings(action="ignore"):
        value = as_json(ast.literal_eval(_as_python(text)))
        return value if isinstance(value, list | dict) else cell
    return cell


def is_blank(cell: object) -> bool:
    """Tells whether a cell is empty, null or NaN, which alone differs from itself."""
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def whole_number(cell: object) -> int | None:
    """Returns the integer in a cell, which may be written as `1` or `1.0`."""
    if isinstance(cell, int):
        return int(cell)
    match = _WHOLE.fullmatch(str(cell)) if isinstance(cell, str | float) else None
    return int(match[1]) if match else None


def strings_in(record: Record, *names: str) -> tuple[str, ...]:
    """Returns a field that must be a list of strings, or a cell in which one is written."""
    values = parse_cell(record.get(*names))
    if not isinstance(values, list | tuple) or not all(isinstance(x, str) for x in values):
        raise InputError(
            f"{record.where}: {names[0]!r} must be a list of strings, not {values!r:.40}."
        )
    return tuple(check_text(value, record.where) for value in values)

"""The apostrophe that keeps a spreadsheet from running a cell as a formula, and its removal."""

import re

# Some spreadsheets skip white space before a formula, and some take the full-width signs for these.
_FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


def _needs_guard(text: str) -> bool:
    """A text that already looks guarded needs one too, or reading it would take its apostrophe."""
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare)) and not _NEGATIVE.fullmatch(bare)


def guarded(text: str) -> str:
    """Gives the cell that holds a text, with an apostrophe first if it could be a formula."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    """Gives the text that a cell holds. It is the inverse of `guarded`."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell

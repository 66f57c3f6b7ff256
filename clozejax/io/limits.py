"""The limits on the size of an input. All lie above what real data needs."""

from clozejax.errors import InputError

LONGEST_LINE = 2**26
"""The most characters in a line or a cell, which is read whole."""
LONGEST_TEXT = 2**24
"""The most characters in one input to a model."""
LONGEST_JSON = 2**31
"""The most characters in a JSON file that is not JSON Lines, since that is held whole."""
LARGEST_SHEET = 2**22
"""The most cells that a spreadsheet may span, unless a twentieth of them hold something."""

RECORD_BYTES = 64
"""What a record counts for besides its contents, so that a flood of empty ones has a size."""
# A compressed file may hold 128 MiB, or else 300 times its own size. Text shrinks by 3 to 10 times.
_ALWAYS_ALLOWED, _MOST_EXPANSION = 2**27, 300


def largest_contents(stored_bytes: int) -> int:
    """Returns how many bytes a compressed file of this size may expand to."""
    return max(_ALWAYS_ALLOWED, _MOST_EXPANSION * stored_bytes)


def check_expansion(name: str, stored_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > (limit := largest_contents(stored_bytes)):
        raise InputError(
            f"{name}: its {stored_bytes:,} bytes expand to more than {limit:,}, which is the limit "
            "for a file of that size. It is damaged, or repeats one value many times."
        )


def check_length(text: str, where: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise InputError(
            f"{where}: has {len(text):,} characters, and the limit for one text is "
            f"{LONGEST_TEXT:,}. Split it into several."
        )
    return text

"""Covers a sequence of any length with overlapping windows."""

import itertools
import math
from typing import NamedTuple


class Window(NamedTuple):
    start: int
    end: int
    owned: range
    """The positions, counted in the whole text, whose results come from this window."""


def windows(length: int, room: int) -> list[Window]:
    """Returns windows of at most `room` tokens that overlap by half.

    Each position is owned by the window in which it is most central, so it has context on both
    sides.
    """
    if length <= room:
        return [Window(0, length, range(length))] if length else []
    starts = [*range(0, length - room, max(room // 2, 1)), length - room]
    borders = [(left + right + room) // 2 for left, right in itertools.pairwise(starts)]
    owned = map(range, [0, *borders], [*borders, length])
    return [Window(start, start + room, span) for start, span in zip(starts, owned, strict=True)]


def covering_starts(length: int, room: int) -> list[int]:
    """Returns the starts of the fewest windows of `room` tokens that overlap by an eighth."""
    if length <= room:
        return [0]
    gaps = math.ceil((length - room) / (room - room // 8))
    return [gap * (length - room) // gaps for gap in range(gaps + 1)]

"""What a reader decided and what it left out, for the user to see."""

import collections
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

Row = TypeVar("Row")


class Notes:
    def __init__(self, logged: bool = True) -> None:
        self.said: dict[str, None] = {}
        self.skipped: collections.Counter[str] = collections.Counter()
        """By reason, in words that follow "rows that"."""
        self._logged = logged

    def apart(self) -> "Notes":
        """For other data: the same notes, with counts of its own."""
        other = Notes(self._logged)
        other.said = self.said
        return other

    def add(self, note: str, level: int = logging.INFO) -> None:
        """Each note is kept once, though a file may be read twice."""
        if self._logged and note not in self.said:
            log.log(level, "%s", note)
        self.said[note] = None

    def warn(self, note: str) -> None:
        self.add(note, logging.WARNING)

    def skip(self, reason: str) -> None:
        self.skipped[reason] += 1

    def keep(self, rows: Sequence[Row], is_kept: Callable[[Row], object], reason: str) -> list[Row]:
        kept = list(filter(is_kept, rows))
        self.skipped += collections.Counter({reason: len(rows) - len(kept)})
        return kept

    @property
    def why_skipped(self) -> str:
        return ", ".join(f"{count:,} that {reason}" for reason, count in self.skipped.items())

"""What a reader decided and what it left out. This is the one way that readers tell the user."""

import collections
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from clozejax.errors import printable
from clozejax.io.formats import Format

log = logging.getLogger(__name__)
Row = TypeVar("Row")


class Notes:
    """Keeps each note once, though a file may be read twice. `preview` prints them."""

    def __init__(self, logged: bool = True) -> None:
        self.messages: dict[str, None] = {}
        self.skipped: collections.Counter[str] = collections.Counter()
        """The rows that were left out, by reason. A reason follows the words "rows that"."""
        self.formats: dict[str, Format] = {}
        """The format that each source was read in, by its name."""
        self._logged = logged

    def with_new_counts(self) -> "Notes":
        """Returns notes for other data, which share these messages but count their own rows."""
        other = Notes(self._logged)
        other.messages = self.messages
        return other

    def add(self, note: str, level: int = logging.INFO) -> None:
        if self._logged and note not in self.messages:
            log.log(level, "%s", printable(note))
        self.messages[note] = None

    def warn(self, note: str) -> None:
        self.add(note, logging.WARNING)

    def skip(self, reason: str) -> None:
        self.skipped[reason] += 1

    def keep(self, rows: Sequence[Row], is_kept: Callable[[Row], object], reason: str) -> list[Row]:
        """Filters the rows, and counts the others as skipped for this reason."""
        kept = list(filter(is_kept, rows))
        self.skipped += collections.Counter({reason: len(rows) - len(kept)})
        return kept

    @property
    def why_skipped(self) -> str:
        return ", ".join(f"{count:,} that {reason}" for reason, count in self.skipped.items())

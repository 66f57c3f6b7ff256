"""What a reader decided and what it left out, for the user to see."""

import collections
import logging

log = logging.getLogger(__name__)


class Notes:
    def __init__(self, logged: bool = True) -> None:
        self.said: dict[str, None] = {}
        self.skipped: collections.Counter[str] = collections.Counter()
        """By reason, in words that follow "rows that"."""
        self._logged = logged

    def add(self, note: str, level: int = logging.INFO) -> None:
        """Each note is kept once, though a file may be read twice."""
        if self._logged and note not in self.said:
            log.log(level, "%s", note)
        self.said[note] = None

    def warn(self, note: str) -> None:
        self.add(note, logging.WARNING)

    def skip(self, reason: str) -> None:
        self.skipped[reason] += 1

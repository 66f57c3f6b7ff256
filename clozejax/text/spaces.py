"""Collapses white space, and maps offsets back to the text as it was written."""

import re

import numpy as np

_RUN = re.compile(r"^\s+|\s{2,}")


def collapse_spaces(text: str) -> str:
    """Turns each run of white space into one space, and removes any at the ends."""
    return re.sub(r"\s+", " ", text.strip())


def original_offsets(text: str, offsets: np.ndarray) -> np.ndarray:
    """Maps [N, 2] spans of `collapse_spaces(text)` to spans of `text`.

    A space stands for the last character of its run, so it stays next to the word after it.
    """
    run_starts, removed = [], [0]
    for run in _RUN.finditer(text):
        run_starts.append(run.start() - removed[-1])
        kept = 1 if run.start() else 0  # Leading white space is removed altogether.
        removed.append(removed[-1] + len(run[0]) - kept)
    starts, ends = offsets.T
    last_characters = np.maximum(ends - 1, starts)
    before = np.searchsorted(run_starts, np.stack([starts, last_characters], 1), side="right")
    return offsets + np.take(removed, before)

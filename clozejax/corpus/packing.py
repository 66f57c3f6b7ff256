"""How long rows are, and which examples share one: for corpora, tasks and inference alike."""

import bisect
import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

Piece = TypeVar("Piece")
# Each row length costs a compilation, so one more must save this share of the work.
_WORTH_COMPILING = 0.1
# About the length at which pairs of positions cost as much as the positions themselves.
_QUADRATIC_FROM = 200


def row_lengths(lengths: Sequence[int], limit: int, most: int, step: int = 8) -> list[int]:
    """Each example's, from at most `most` multiples of `step` that waste little work."""
    if not len(lengths):
        return []
    rounded = np.minimum(-(-np.asarray(lengths) // step) * step, limit)
    candidates, counts = np.unique(rounded, return_counts=True)

    def work(widths: list[int]) -> float:
        own = np.take(widths, np.searchsorted(widths, candidates))
        return float(own * (1 + own / _QUADRATIC_FROM) @ counts)

    widths = [int(candidates[-1])]
    while len(widths) < most:
        best = min((sorted({*widths, int(width)}) for width in candidates), key=work)
        if work(best) > (1 - _WORTH_COMPILING) * work(widths):
            break
        widths = best
    return np.take(widths, np.searchsorted(widths, lengths)).tolist()


def pack(
    pieces: Iterable[Piece],
    size: Callable[[Piece], int],
    slots: Mapping[int, int],
    cut: Callable[[Piece, int], tuple[Piece, Piece] | None] = lambda piece, free: None,
) -> Iterator[tuple[int, list[Piece]]]:
    """Rows with their lengths. Each repeatedly takes the longest piece that still fits.

    `slots` has the lengths to choose from, with the most pieces in a row of each. Where nothing
    fits, `cut` may part the longest piece into one that does and the rest.
    """
    by_size: dict[int, list[Piece]] = collections.defaultdict(list)
    sizes: list[int] = []

    def put(piece: Piece) -> None:
        if not by_size[own := size(piece)]:
            bisect.insort(sizes, own)
        by_size[own].append(piece)

    def take(index: int) -> Piece:
        alike = by_size[sizes[index]]
        if len(alike) == 1:
            del sizes[index]
        return alike.pop()

    for piece in pieces:
        put(piece)
    while sizes:
        free = length = min(own for own in slots if own >= sizes[-1])
        row: list[Piece] = []
        while sizes and len(row) < slots[length]:
            if fitting := bisect.bisect_right(sizes, free):
                row.append(take(fitting - 1))
            elif parts := cut(by_size[sizes[-1]][-1], free):
                take(-1)
                put(parts[1])
                row.append(parts[0])
            else:
                break
            free -= size(row[-1])
        yield length, row

"""Chooses sequence lengths, and packs examples into sequences, for training and inference."""

import bisect
import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
# Each sequence length costs a compilation, so one more must save this share of the work.
_WORTH_COMPILING = 0.1
# This is about the length at which attention's quadratic cost equals the linear costs.
_QUADRATIC_FROM = 200


def padded_work(lengths: np.ndarray, quadratic_from: float = _QUADRATIC_FROM) -> np.ndarray:
    """Estimates what a sequence of each length costs, in units of one token's linear layers."""
    return lengths * (1 + lengths / quadratic_from)


def bucket_lengths(
    lengths: Sequence[int], limit: int, max_buckets: int, step: int = 8
) -> list[int]:
    """Returns the length to pad each example to.

    The lengths are multiples of `step`, at most `max_buckets` of them, chosen to waste little work.
    """
    if not len(lengths):
        return []
    rounded = np.minimum(-(-np.asarray(lengths) // step) * step, limit)
    candidates, counts = np.unique(rounded, return_counts=True)

    def work(buckets: list[int]) -> float:
        padded = np.take(buckets, np.searchsorted(buckets, candidates))
        return float(padded_work(padded) @ counts)

    buckets = [int(candidates[-1])]
    while len(buckets) < max_buckets:
        best = min((sorted({*buckets, int(candidate)}) for candidate in candidates), key=work)
        if work(best) > (1 - _WORTH_COMPILING) * work(buckets):
            break
        buckets = best
    return np.take(buckets, np.searchsorted(buckets, lengths)).tolist()


def pack(
    items: Iterable[Item],
    size: Callable[[Item], int],
    slots: Mapping[int, int],
    cut: Callable[[Item, int], tuple[Item, Item] | None] = lambda item, free: None,
) -> Iterator[tuple[int, list[Item]]]:
    """Packs items greedily, and yields each sequence's length and its items.

    A sequence repeatedly takes the longest item that still fits. `slots` maps each allowed sequence
    length to the most items that it may hold. Where nothing fits, `cut` may split the longest item
    into one that does and the rest.
    """
    by_size: dict[int, list[Item]] = collections.defaultdict(list)
    sizes: list[int] = []

    def put(item: Item) -> None:
        if not by_size[item_size := size(item)]:
            bisect.insort(sizes, item_size)
        by_size[item_size].append(item)

    def take(index: int) -> Item:
        same_size = by_size[sizes[index]]
        if len(same_size) == 1:
            del sizes[index]
        return same_size.pop()

    for item in items:
        put(item)
    while sizes:
        free = length = min(bucket for bucket in slots if bucket >= sizes[-1])
        sequence: list[Item] = []
        while sizes and len(sequence) < slots[length]:
            if fitting := bisect.bisect_right(sizes, free):
                sequence.append(take(fitting - 1))
            elif parts := cut(by_size[sizes[-1]][-1], free):
                take(-1)
                put(parts[1])
                sequence.append(parts[0])
            else:
                break
            free -= size(sequence[-1])
        yield length, sequence

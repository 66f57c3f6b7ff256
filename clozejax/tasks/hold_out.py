"""Choosing the examples of a task that validate, when the user gives none."""

import collections
from collections.abc import Hashable, Sequence

import numpy as np

from clozejax.errors import InputError
from clozejax.tasks.reader import E, Reader

# More would only slow validation down.
_MOST_HELD_OUT = 5000


def _groups(keys: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """Returns each example's group. Those that share a key are in one, also through others."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(key for row in keys for key in row)
    for first, *others in keys:
        for other in others:
            groups.merge(first, other)
    return [groups[row[0]] for row in keys]


def hold_out(reader: Reader[E], examples: Sequence[E], share: float) -> tuple[list[E], list[E]]:
    """Splits examples into training and validation, with no input on both sides.

    The split is the same under every seed, so that runs can be compared.
    """
    groups = _groups(reader.split_keys(examples))
    sizes = collections.Counter(groups)
    if len(sizes) < 2:
        raise InputError(
            "data.train has too few examples to hold some out, since those that share a text stay "
            "together. Set data.valid."
        )
    fewest = max(min(reader.min_held_out, len(sizes) // 4), 1)
    count = max(round(len(sizes) * min(share, _MOST_HELD_OUT / len(examples))), fewest)
    distinct = list(sizes)
    order = [distinct[at] for at in np.random.default_rng(0).permutation(len(distinct))]
    if not reader.legacy:
        # A text that makes up much of the data would make up nearly all of the validation.
        largest = max(share * len(examples), 2 * len(examples) / len(sizes))
        order.sort(key=lambda group: sizes[group] > largest)
    held, pairs = set(order[:count]), list(zip(examples, groups, strict=True))
    train = [example for example, group in pairs if group not in held]
    return train, [example for example, group in pairs if group in held]

"""Choosing the examples of a task that validate, when the user gives none."""

import collections
import itertools
import math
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


def _shuffled(
    reader: Reader[E], examples: Sequence[E]
) -> tuple[list[Hashable], list[list[Hashable]]]:
    """Returns each example's group, and the groups of each class, shuffled.

    A class of one group is left out, since it can only be trained on. The order is the same
    under every seed, so that runs can be compared.
    """
    groups = _groups(reader.split_keys(examples))
    class_of = dict(zip(groups, reader.classes_of(examples), strict=True))
    distinct, by_class = list(class_of), collections.defaultdict(list)
    for at in np.random.default_rng(0).permutation(len(distinct)):
        by_class[class_of[distinct[at]]].append(distinct[at])
    return groups, [members for members in by_class.values() if len(members) > 1]


def hold_out(reader: Reader[E], examples: Sequence[E], share: float) -> tuple[list[E], list[E]]:
    """Splits examples into training and validation, with no input on both sides.

    Each class gives about its share, and keeps a group to train on, unless none has two.
    """
    groups, classes = _shuffled(reader, examples)
    if len(sizes := collections.Counter(groups)) < 2:
        raise InputError(
            "data.train has too few examples to hold some out, since those that share a text stay "
            "together. Set data.valid."
        )
    fewest = max(min(reader.min_held_out, len(sizes) // 4), 1)
    count = max(round(len(sizes) * min(share, _MOST_HELD_OUT / len(examples))), fewest)
    # A text that makes up much of the data would make up nearly all of the validation.
    largest = (
        math.inf if reader.legacy else max(share * len(examples), 2 * len(examples) / len(sizes))
    )
    turns = {}
    for members in classes or [list(sizes)]:
        members.sort(key=lambda group: sizes[group] > largest)
        for place, group in enumerate(members[:-1]):
            turns[group] = (sizes[group] > largest, (place + 0.5) / len(members))
    held = set(sorted(turns, key=turns.__getitem__)[:count])
    pairs = list(zip(examples, groups, strict=True))
    train = [example for example, group in pairs if group not in held]
    return train, [example for example, group in pairs if group in held]


def folds(reader: Reader[E], examples: Sequence[E], count: int) -> np.ndarray:
    """Deals each class's groups out to at most `count` folds. -1 means never held out."""
    groups, classes = _shuffled(reader, examples)
    dealt = itertools.chain.from_iterable(classes)
    fold_of = {group: place % count for place, group in enumerate(dealt)}
    return np.array([fold_of.get(group, -1) for group in groups])


def can_cross_validate(reader: Reader[E], examples: Sequence[E]) -> bool:
    return bool(_shuffled(reader, examples)[1])

"""Choosing the examples of a task that validate, when the user gives none."""

import collections
from collections.abc import Hashable, Sequence

import numpy as np

from clozejax.errors import InputError
from clozejax.tasks.choice import reader as choices
from clozejax.tasks.embed import reader as related
from clozejax.tasks.embed.reader import form_of, text_key
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.qa import reader as squad
from clozejax.tasks.rank import reader as candidates
from clozejax.tasks.reader import Item
from clozejax.tasks.task import Task

# More would only slow validation down.
_MOST_HELD_OUT = 5000


def _joined(keys: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """Gives each item's group. Items that share a key are in one, directly or through others."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(key for row in keys for key in row)
    for first, *others in keys:
        for other in others:
            groups.merge(first, other)
    return [groups[row[0]] for row in keys]


def _legacy_groups(kind: type[Task], items: Sequence[Item]) -> list[Hashable]:
    """Gives each item's group under reader version 1, which let copies of a text part."""
    if kind.format is squad.QUESTIONS:
        return [item.texts[1] for item in items]
    if kind.format is choices.QUESTIONS:
        return [item.texts[0] for item in items]
    if kind.format is candidates.CANDIDATES:
        return [item.detail.query_id for item in items]
    if kind.format is not related.RELATED:
        return list(range(len(items)))
    if form_of(items) != "classes":
        return [text_key(item.texts[0]) for item in items]
    seen: dict[str, dict[str, int]] = collections.defaultdict(dict)
    keys = [(label_key(item.gold), text_key(item.texts[0])) for item in items]
    return [(label, seen[label].setdefault(text, len(seen[label])) // 2) for label, text in keys]


def hold_out(
    kind: type[Task], items: Sequence[Item], share: float, legacy: bool = False
) -> tuple[list[Item], list[Item]]:
    """Splits items into training and validation, with no input on both sides.

    The split is the same under every seed, so that runs can be compared.
    """
    groups = _legacy_groups(kind, items) if legacy else _joined(kind.split_keys(items))
    sizes = collections.Counter(groups)
    if len(sizes) < 2:
        raise InputError(
            "data.train has too few examples to hold some out, since those that share a text stay "
            "together. Set data.valid."
        )
    fewest = max(min(kind.fewest_held_out, len(sizes) // 4), 1)
    count = max(round(len(sizes) * min(share, _MOST_HELD_OUT / len(items))), fewest)
    distinct = list(sizes)
    order = [distinct[at] for at in np.random.default_rng(0).permutation(len(distinct))]
    if not legacy:
        # A text that makes up much of the data would make up nearly all of the validation.
        largest = max(share * len(items), 2 * len(items) / len(sizes))
        order.sort(key=lambda group: sizes[group] > largest)
    held = set(order[:count])
    train = [item for item, group in zip(items, groups, strict=True) if group not in held]
    return train, [item for item, group in zip(items, groups, strict=True) if group in held]

"""Which labels a model takes for which, and where it is surest and wrong."""

import collections
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from clozejax.tasks.reader import Label

# What a review holds, however many labels and examples there are.
_LABELS, _MISTAKES, _CHARACTERS = 20, 20, 300
OTHER = "(others)"

Confusion = dict[str, dict[str, int]]
"""Counts by row and column. Cells of 0 are left out, so there are no more than examples."""


class Mistake(NamedTuple):
    probability: float
    text: str
    label: str
    predicted: str


def confusion(labels: Sequence[Label], pairs: Iterable[tuple[int, int]]) -> Confusion:
    """From the indices of each gold label and its prediction. A row is a gold label."""
    rows: Confusion = {}
    for (gold, found), count in sorted(collections.Counter(pairs).items()):
        rows.setdefault(str(labels[gold]), {})[str(labels[found])] = count
    return rows


def _worst(names: Iterable[str], errors: Mapping[str, int]) -> list[str]:
    """In their own order."""
    names = list(dict.fromkeys(names))
    kept = set(heapq.nlargest(_LABELS, names, key=errors.__getitem__))
    return [name for name in names if name in kept]


def review(counts: Confusion, mistakes: Iterable[Mistake], square: bool = True) -> dict[str, Any]:
    """For the report: the labels with the most errors, and the most confident mistakes.

    The columns are labels too if it is `square`. Otherwise the first counts what is right.
    """
    found = list(dict.fromkeys(name for row in counts.values() for name in row))
    errors: collections.Counter[str] = collections.Counter()
    for gold, row in counts.items():
        for name, count in row.items():
            if name != (gold if square else found[0]):
                errors.update(dict.fromkeys([gold, name] if square else [gold], count))
    names = [*counts, *found] if square else list(counts)
    rows = _worst(names, errors)
    columns = rows if square else found
    cells = [[counts.get(gold, {}).get(name, 0) for name in columns] for gold in rows]
    if square and len(rows) < len(set(names)):
        columns = [*rows, OTHER]
        for gold, own in zip(rows, cells, strict=True):
            own.append(sum(counts.get(gold, {}).values()) - sum(own))
    surest = heapq.nlargest(_MISTAKES, mistakes, key=lambda mistake: mistake.probability)
    return {
        "labels": len(set(names)),
        "rows": rows,
        "columns": columns,
        "counts": cells,
        "mistakes": [
            {name: _cut(x) if isinstance(x, str) else x for name, x in mistake._asdict().items()}
            for mistake in surest
        ],
    }


def _cut(text: str) -> str:
    return text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)

"""Which labels a model takes for which, and where it is surest and wrong."""

import collections
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from clozejax.tasks.settings import Label

# What an analysis holds, however many labels and examples there are.
_LABELS, _MISTAKES, _CHARACTERS = 20, 20, 300
OTHER = "(others)"

Confusion = dict[str, dict[str, int]]
"""Counts by row and column. Cells of 0 are left out, so there are no more than examples."""


class Mistake(NamedTuple):
    probability: float
    text: str
    label: str
    predicted: str

    def to_json(self) -> dict[str, Any]:
        return {name: _cut(x) if isinstance(x, str) else x for name, x in self._asdict().items()}


def confusion(labels: Sequence[Label], pairs: Iterable[tuple[int, int]]) -> Confusion:
    """Counts pairs of a true label's index and a predicted one. A row is a true label."""
    rows: Confusion = {}
    for (label, predicted), count in sorted(collections.Counter(pairs).items()):
        rows.setdefault(str(labels[label]), {})[str(labels[predicted])] = count
    return rows


def _worst(names: Iterable[str], errors: Mapping[str, int]) -> list[str]:
    """Returns the labels with the most errors, in their own order."""
    names = list(dict.fromkeys(names))
    kept = set(heapq.nlargest(_LABELS, names, key=errors.__getitem__))
    return [name for name in names if name in kept]


def summarise_errors(
    counts: Confusion, mistakes: Iterable[Mistake], square: bool = True
) -> dict[str, Any]:
    """Returns, for the report, the labels with the most errors and the surest mistakes.

    The columns are labels too if it is `square`. Otherwise the first counts what is right.
    """
    predicted = list(dict.fromkeys(name for row in counts.values() for name in row))
    errors: collections.Counter[str] = collections.Counter()
    for label, row in counts.items():
        for name, count in row.items():
            if name != (label if square else predicted[0]):
                errors.update(dict.fromkeys([label, name] if square else [label], count))
    names = [*counts, *predicted] if square else list(counts)
    rows = _worst(names, errors)
    columns = rows if square else predicted
    cells = [[counts.get(label, {}).get(name, 0) for name in columns] for label in rows]
    if square and len(rows) < len(set(names)):
        columns = [*rows, OTHER]
        for label, row_cells in zip(rows, cells, strict=True):
            row_cells.append(sum(counts.get(label, {}).values()) - sum(row_cells))
    surest = heapq.nlargest(_MISTAKES, mistakes, key=lambda mistake: mistake.probability)
    return {
        "labels": len(set(names)),
        "rows": rows,
        "columns": columns,
        "counts": cells,
        "mistakes": [mistake.to_json() for mistake in surest],
    }


def _cut(text: str) -> str:
    return text[:_CHARACTERS] + "…" if len(text) > _CHARACTERS else text

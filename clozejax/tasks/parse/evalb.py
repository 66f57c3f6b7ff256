"""Labelled bracket F1, as EVALB computes it."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from clozejax.tasks.metrics import f1_report
from clozejax.text.trees import Span, Tree


@dataclasses.dataclass(frozen=True)
class Parameters:
    deleted: tuple[str, ...]
    """Labels whose brackets do not count, and tags whose words do not."""
    equal: Mapping[str, str]


COLLINS = Parameters(("TOP", "-NONE-", ",", ":", "``", "''", "."), {"PRT": "ADVP"})


def _brackets(tree: Tree, rules: Parameters) -> collections.Counter[Span]:
    spans = tree.cleaned().without(rules.deleted).spans
    return collections.Counter(
        span._replace(label=rules.equal.get(span.label, span.label))
        for span in spans
        if span.label not in rules.deleted
    )


def bracket_f1(pairs: Iterable[tuple[Tree, Tree]], rules: Parameters = COLLINS) -> dict[str, Any]:
    """Takes each sentence's true tree and its predicted one, which have the same words."""
    right = offered = wanted = exact = sentences = 0
    for trees in pairs:
        true, predicted = (_brackets(tree, rules) for tree in trees)
        right += (true & predicted).total()
        offered, wanted = offered + predicted.total(), wanted + true.total()
        exact, sentences = exact + (true == predicted), sentences + 1
    return f1_report(right, offered, wanted) | {"exact_match": exact / max(sentences, 1)}

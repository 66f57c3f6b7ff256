"""Comparing the scores of rival texts: a minimal pair, or an n-best list.

A sum of log-probabilities favours whatever is short, and so a little junk over a whole sentence.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from clozejax.text.unreadable import NATS_PER_BYTE

_MOSTLY = 0.5


class Rival(NamedTuple):
    """What a comparison needs of a `Score`."""

    text: str
    pll: float
    unreadable: float


def _tier(score: Rival) -> int:
    """Gives 0 if the model reads all of a text, 1 if it reads most of it, and otherwise 2."""
    if score.unreadable > _MOSTLY:
        return 2
    return 1 if score.unreadable else 0


def comparable_plls(scores: Sequence[Rival]) -> list[float]:
    """Gives each rival's `pll`, lowered where needed to lie below all rivals of a better tier.

    A blank text may be the right answer, so it only ties with the worst of the others.
    """
    tiers = {index: _tier(score) for index, score in enumerate(scores) if score.text.strip()}
    plls: dict[int, float] = {}
    for tier in sorted(set(tiers.values())):
        ceiling = min(plls.values(), default=math.inf) - NATS_PER_BYTE
        plls |= {index: min(scores[index].pll, ceiling) for index in tiers if tiers[index] == tier}
    worst = min(plls.values(), default=0.0)
    return [plls.get(index, worst) for index in range(len(scores))]

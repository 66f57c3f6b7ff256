"""Choosing among a recogniser's or a translator's hypotheses with a model's score."""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from clozejax.errors import InputError, flag
from clozejax.io.record import merge_fields
from clozejax.model.comparing import Rival, comparable_plls
from clozejax.model.nbest import NBest
from clozejax.model.results import Score

log = logging.getLogger(__name__)

_UNTUNED_WEIGHT = 0.2
_WEIGHTS = [0.0, *np.geomspace(0.01, 5, 28).round(3).tolist()]
_LENGTH_BONUSES = sorted(np.arange(-3, 6.1, 0.25).tolist(), key=abs)


class Weights(NamedTuple):
    """A total is the first pass's score + `weight` × the model's + `length_bonus` × words."""

    weight: float
    length_bonus: float


def as_sentence(text: str) -> str:
    """Rewrites `I SAID I'D GO` as `I said I'd go.`"""
    text = re.sub(r"\bi\b(?!\.\w)", "I", text.lower().strip())
    text = text[:1].upper() + text[1:]
    return f"{text}." if text[-1:].isalnum() else text


_NORMALISERS: dict[str, Callable[[str], str]] = {
    "none": str,
    "lower": str.lower,
    "sentence": as_sentence,
}


def _normaliser(name: str, lists: Sequence[NBest]) -> Callable[[str], str]:
    if name not in ("auto", *_NORMALISERS):
        raise InputError(
            f"{flag('normalise')} must be auto, {', '.join(_NORMALISERS)}; not {name!r}."
        )
    if name == "auto":
        shouted = "".join(text for nbest in lists for text in nbest.texts)
        name = "sentence" if re.sub(r"<\w+>", "", shouted).isupper() else "none"
        if name == "sentence":
            log.info(
                f"The hypotheses of {len(lists):,} list(s) are in upper case. The model reads them "
                'as sentences: "SO I WENT" as "So I went."'
            )
    return _NORMALISERS[name]


def word_errors(reference: str, hypothesis: str) -> int:
    """Counts the fewest substitutions, insertions and deletions of words."""
    words = np.array(hypothesis.split(), object)
    steps = row = np.arange(len(words) + 1)
    for word in reference.split():
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (words != word)))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


@dataclasses.dataclass(frozen=True)
class Rescored:
    """Arrays are [lists, hypotheses]. A place past a list's end has a first-pass score of -inf."""

    lists: Sequence[NBest]
    first_pass: np.ndarray
    pll: np.ndarray
    words: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(
        cls, lists: Sequence[NBest], score: Callable[[list[str]], list[Score]], normalise: str
    ) -> "Rescored":
        """`score` is a model's. Errors are counted on the hypotheses as they were written."""
        plain = _normaliser(normalise, lists)
        texts = list(dict.fromkeys(plain(text) for nbest in lists for text in nbest.texts))
        groups = (texts[start : start + 4096] for start in range(0, len(texts), 4096))
        scores = {
            scored.text: Rival(scored.text, scored.pll, scored.unreadable)
            for scored in itertools.chain.from_iterable(map(score, groups))
        }
        table = np.zeros((4, len(lists), max(len(nbest.texts) for nbest in lists)))
        table[0] = -np.inf
        for row, nbest in enumerate(lists):
            plls = comparable_plls([scores[plain(text)] for text in nbest.texts])
            for rank, text in enumerate(nbest.texts):
                errors = word_errors(nbest.reference or "", text)
                table[:, row, rank] = nbest.scores[rank], plls[rank], len(text.split()), errors
        return cls(lists, *table)

    def totals(self, weights: Weights) -> np.ndarray:
        return self.first_pass + weights.weight * self.pll + weights.length_bonus * self.words

    def _errors_with(self, weights: Weights) -> float:
        return self.errors[np.arange(len(self.lists)), self.totals(weights).argmax(1)].sum()

    def tune(self) -> Weights:
        """Finds the weights with the fewest errors. Among equals, the smallest win."""
        grid = itertools.starmap(Weights, itertools.product(_WEIGHTS, _LENGTH_BONUSES))
        return min(grid, key=self._errors_with)

    def error_rates(self, weights: Weights) -> dict[str, float]:
        words = max(sum(len(str(nbest.reference).split()) for nbest in self.lists), 1)
        fewest = np.where(np.isfinite(self.first_pass), self.errors, np.inf).min(1).sum()
        return {
            "first_pass_wer": float(self._errors_with(Weights(0, 0)) / words),
            "rescored_wer": float(self._errors_with(weights) / words),
            "oracle_wer": float(fewest / words),
        }


@dataclasses.dataclass(frozen=True)
class Rescoring:
    summary: dict[str, Any]
    best: list[dict[str, Any]] = dataclasses.field(repr=False)
    """For each list: `id`, `text`, `index`, `score`, `first_pass`, `pll`, and its other fields."""


def rescore_lists(
    score: Callable[[list[str]], list[Score]],
    lists: Sequence[NBest],
    dev: Sequence[NBest] | None,
    weight: float | None,
    length_bonus: float | None,
    normalise: str,
) -> Rescoring:
    numbers = [x for x in (weight, length_bonus) if x is not None]
    if (dev and numbers) or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"Give either {flag('tune')}, or numbers for {flag('weight')} and "
            f"{flag('length_bonus')}."
        )
    weights = Weights(_UNTUNED_WEIGHT if weight is None else weight, length_bonus or 0.0)
    if dev:
        weights = Rescored.of(dev, score, normalise).tune()
    rescored = Rescored.of(lists, score, normalise)
    summary: dict[str, Any] = {"examples": len(lists)} | weights._asdict()
    if lists[0].reference is not None:
        summary |= rescored.error_rates(weights)
    best = []
    for nbest, totals, pll in zip(lists, rescored.totals(weights), rescored.pll, strict=True):
        at = int(totals.argmax())
        result = {"id": nbest.id, "text": nbest.texts[at], "index": at, "score": float(totals[at])}
        result |= {"first_pass": nbest.scores[at], "pll": float(pll[at])}
        best.append(merge_fields(result, nbest.other_fields))
    return Rescoring(summary, best)

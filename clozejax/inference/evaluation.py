"""Measuring a pretrained model: its loss on text, and its accuracy on minimal pairs."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from clozejax.data.records import Record
from clozejax.errors import InputError
from clozejax.inference.batching import with_files
from clozejax.inference.model import Model
from clozejax.inference.scoring import Method, Score

_TEXTS_AT_ONCE = 4096


def _scores(model: Model, texts: Iterable[str], method: Method) -> Iterator[Score]:
    waiting = iter(texts)
    while group := list(itertools.islice(waiting, _TEXTS_AT_ONCE)):
        yield from model.score(group, **method._asdict())


def text_loss(model: Model, files: Mapping[str, Iterable[str]], method: Method) -> dict[str, Any]:
    """Nats per token, over the texts that have any tokens."""

    def summary(examples: float, tokens: float, pll: float) -> dict[str, Any]:
        return {"examples": examples, "tokens": tokens, "loss": -pll / tokens}

    sums = {}
    for name, texts in files.items():
        examples, tokens, pll = 0, 0, 0.0
        for score in _scores(model, texts, method):
            examples += bool(score.tokens)
            tokens += len(score.tokens)
            pll += score.pll
        if not tokens:
            raise InputError(f"{name} holds no text.")
        sums[name] = (examples, tokens, pll)
    pooled = summary(*map(sum, zip(*sums.values(), strict=True)))
    return with_files(pooled, {name: summary(*values) for name, values in sums.items()})


@dataclasses.dataclass(frozen=True)
class MinimalPair:
    good: str
    bad: str
    phenomenon: str | None

    @classmethod
    def of(cls, record: Record) -> "MinimalPair":
        """From BLiMP's fields."""
        field = record.find(["linguistics_term", "phenomenon", "UID"])
        phenomenon = str(record.fields[field]) if field else None
        return cls(record.text("sentence_good"), record.text("sentence_bad"), phenomenon)


def pair_accuracy(
    model: Model, files: Mapping[str, Sequence[MinimalPair]], method: Method
) -> dict[str, Any]:
    """How often the good sentence has the higher pseudo-log-likelihood. A tie is wrong."""

    def summary(right: list[bool]) -> dict[str, Any]:
        return {"examples": len(right), "accuracy": sum(right) / len(right)}

    texts = (text for pairs in files.values() for pair in pairs for text in (pair.good, pair.bad))
    scores = _scores(model, texts, method)
    by_file, by_phenomenon = collections.defaultdict(list), collections.defaultdict(list)
    for name, pairs in files.items():
        for pair in pairs:
            right = next(scores).pll > next(scores).pll
            by_file[name].append(right)
            by_phenomenon[pair.phenomenon or name].append(right)
    pooled = summary([right for results in by_file.values() for right in results])
    pooled["by_phenomenon"] = {name: summary(by_phenomenon[name]) for name in sorted(by_phenomenon)}
    return with_files(pooled, {name: summary(results) for name, results in by_file.items()})

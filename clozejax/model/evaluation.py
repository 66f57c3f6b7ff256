"""Measuring a pretrained model: its loss on text, and its accuracy on minimal pairs."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.io.records import Record, has_fields, read_records
from clozejax.io.streams import Stream
from clozejax.model.comparing import Rival, comparable_plls
from clozejax.model.runner import with_files
from clozejax.model.scoring import Score, Scorer
from clozejax.model.texts import Text, context_of, with_fields

_PAIRS_AT_ONCE = 2048


def text_loss(scorer: Scorer, files: Mapping[str, Stream[Text]]) -> dict[str, Any]:
    """Pools the texts' `mean` and `per_character`, as losses in nats."""

    def summary(sums: Mapping[str, float]) -> dict[str, Any]:
        return {
            "examples": sums["examples"],
            "tokens": sums["tokens"],
            "loss": sums["nats"] / sums["counted_tokens"],
            "loss_per_character": sums["nats"] / sums["characters"],
        }

    pooled, by_file = collections.Counter[str](), {}
    for name, texts in files.items():
        sums = collections.Counter[str]()
        for group in texts.groups():
            for score in scorer.score([one.text for one in group], [one.context for one in group]):
                sums.update(_loss_terms(score))
        if not sums["tokens"]:
            raise InputError(f"{name} holds no text.")
        pooled.update(sums)
        by_file[name] = summary(sums)
    return with_files(summary(pooled), by_file)


def _loss_terms(score: Score) -> dict[str, float]:
    return {
        "examples": 1 if score.tokens else 0,
        "tokens": len(score.tokens),
        "counted_tokens": score.counted_tokens,
        "characters": score.characters,
        "nats": -score.charged_pll,
    }


def holds_pairs(path: Path, encoding: str, kind: str) -> bool:
    """Whether its first record has BLiMP's fields and no text. A pipe cannot be looked into."""
    if not path.is_file() or not has_fields(path, kind):
        return False
    first = next(read_records(path, ["text", "sentence_good"], encoding, kind), Record({}, ""))
    return bool(first.find(["sentence_good"]) and not first.find(["text"]))


class MinimalPair(NamedTuple):
    record: Record
    good: str
    bad: str
    context: str
    phenomenon: str | None
    file: str


@dataclasses.dataclass(frozen=True)
class PairColumns:
    """BLiMP's, unless others are named."""

    good: str | None = None
    bad: str | None = None
    context: str | None = None

    def read(self, path: Path, encoding: str, kind: str) -> list[MinimalPair]:
        names = self.good or "sentence_good", self.bad or "sentence_bad"
        kind = kind or ("" if has_fields(path) else "jsonl")
        pairs = []
        for record in read_records(path, names[:1], encoding, kind):
            good, bad = map(record.text, names)
            if not good.strip() or not bad.strip():
                raise InputError(f"{record.where}: a sentence is empty, so it would always win.")
            field = record.find(["linguistics_term", "phenomenon", "UID"])
            phenomenon = str(record.fields[field]) if field else None
            context = context_of(record, self.context)
            pairs.append(MinimalPair(record, good, bad, context, phenomenon, str(path)))
        if not pairs:
            raise InputError(f"{path} holds no pairs.")
        return pairs


def score_pairs(scorer: Scorer, pairs: Sequence[MinimalPair]) -> Iterator[dict[str, Any]]:
    """A pair is correct if its good sentence has the higher score. A tie is wrong."""
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        group = pairs[start : start + _PAIRS_AT_ONCE]
        texts = [pair.good for pair in group] + [pair.bad for pair in group]
        scores = scorer.score(texts, [pair.context for pair in group] * 2)
        for pair, good, bad in zip(group, scores, scores[len(group) :], strict=False):
            pll_good, pll_bad = comparable_plls(
                [Rival(score.text, score.pll, score.unreadable) for score in (good, bad)]
            )
            result = {"pll_good": pll_good, "pll_bad": pll_bad, "correct": pll_good > pll_bad}
            yield with_fields(result, pair.record)


def pair_accuracy(
    pairs: Sequence[MinimalPair], scores: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    def summary(right: list[bool]) -> dict[str, Any]:
        return {"examples": len(right), "accuracy": sum(right) / len(right)}

    by_file, by_phenomenon = collections.defaultdict(list), collections.defaultdict(list)
    for pair, score in zip(pairs, scores, strict=True):
        by_file[pair.file].append(score["correct"])
        by_phenomenon[pair.phenomenon or pair.file].append(score["correct"])
    pooled = summary([score["correct"] for score in scores])
    pooled["by_phenomenon"] = {name: summary(by_phenomenon[name]) for name in sorted(by_phenomenon)}
    return with_files(pooled, {name: summary(results) for name, results in by_file.items()})

"""Minimal pairs, as in BLiMP: how often a model scores the good sentence above the bad one."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.io.detect import Guess, detect
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, merge_fields
from clozejax.io.source import Source
from clozejax.model.comparing import Rival, comparable_plls
from clozejax.model.predicting import with_by_file
from clozejax.model.scoring import Scorer

_PAIRS_AT_ONCE = 2048


class MinimalPair(NamedTuple):
    record: Record
    good: str
    bad: str
    context: str
    phenomenon: str
    file: str


def holds_pairs(source: Source, options: ReadOptions) -> bool:
    """Tells whether the first record has BLiMP's fields and no text. A pipe is not looked into."""
    if source.is_pipe or not (format := detect(source, options)).has_fields:
        return False
    first = next(source.records(options, ["text", "sentence_good"], format), Record({}))
    return bool(first.find("sentence_good") and not first.find("text"))


def read_pairs(source: Source, options: ReadOptions) -> list[MinimalPair]:
    columns = options.good_column or "sentence_good", options.bad_column or "sentence_bad"
    pairs, format = [], detect(source, options, [Guess(Format.JSON_LINES)])
    for record in source.records(options, columns[:1], format):
        good, bad = map(record.text, columns)
        if not good.strip() or not bad.strip():
            raise InputError(f"{record.where}: a sentence is empty, so it would always win.")
        field = record.find("linguistics_term", "phenomenon", "UID")
        phenomenon = str(record.fields[field]) if field else ""
        context = record.text(options.context_column) if options.context_column else ""
        pairs.append(MinimalPair(record, good, bad, context, phenomenon, source.name))
    if not pairs:
        raise InputError(f"{source} holds no pairs.")
    return pairs


def score_pairs(scorer: Scorer, pairs: Sequence[MinimalPair]) -> Iterator[dict[str, Any]]:
    """Yields each pair's scores. It is correct if the good sentence's is higher; a tie is wrong."""
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        group = pairs[start : start + _PAIRS_AT_ONCE]
        texts = [pair.good for pair in group] + [pair.bad for pair in group]
        scores = scorer.score(texts, [pair.context for pair in group] * 2)
        for pair, good, bad in zip(group, scores, scores[len(group) :], strict=False):
            pll_good, pll_bad = comparable_plls(
                [Rival(score.text, score.pll, score.unreadable) for score in (good, bad)]
            )
            result = {"pll_good": pll_good, "pll_bad": pll_bad, "correct": pll_good > pll_bad}
            yield merge_fields(result, pair.record.fields)


def pair_accuracy(pairs: Sequence[MinimalPair], scores: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def summary(right: list[bool]) -> dict[str, Any]:
        return {"examples": len(right), "accuracy": sum(right) / len(right)}

    by_file, by_phenomenon = collections.defaultdict(list), collections.defaultdict(list)
    for pair, score in zip(pairs, scores, strict=True):
        by_file[pair.file].append(score["correct"])
        by_phenomenon[pair.phenomenon or pair.file].append(score["correct"])
    report = summary([score["correct"] for score in scores])
    report["by_phenomenon"] = {name: summary(by_phenomenon[name]) for name in sorted(by_phenomenon)}
    return with_by_file(report, {name: summary(results) for name, results in by_file.items()})

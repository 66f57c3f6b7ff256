"""A baseline for each task that needs no encoder. Each takes training and validation examples."""

import collections
import dataclasses
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from clozejax.retrieval.metrics import ranking_metrics
from clozejax.tasks.parse.evalb import bracket_f1
from clozejax.tasks.qa.metrics import answer_scores
from clozejax.tasks.tag.metrics import entity_f1
from clozejax.tasks.tag.schemes import entities
from clozejax.text.trees import Span

Examples = Sequence[Any]


def commonest_label(train: Examples, valid: Examples) -> float:
    commonest = statistics.mode(example.label for example in train)
    return statistics.fmean(example.label == commonest for example in valid)


def word_overlap(train: Examples, valid: Examples) -> float:
    pairs = ([set(text.lower().split()) for text in example.texts] for example in valid)
    overlaps = [len(first & second) / len(first | second) for first, second in pairs]
    return statistics.correlation(overlaps, [example.label for example in valid])


def commonest_tag(train: Examples, valid: Examples) -> float:
    tags_by_word = collections.defaultdict(list)
    for example in train:
        for word, tag in zip(example.texts, example.tags, strict=True):
            tags_by_word[word].append(tag)
    commonest = {word: statistics.mode(tags) for word, tags in tags_by_word.items()}
    pairs = []
    for example in valid:
        predicted = [commonest.get(word, "O") for word in example.texts]
        pairs.append((entities(example.tags), entities(predicted)))
    return entity_f1(pairs)["f1"]


def one_bracket(train: Examples, valid: Examples) -> float:
    pairs = []
    for example in valid:
        flat = dataclasses.replace(example.tree, spans=(Span(0, len(example.texts), "S"),))
        pairs.append((example.tree, flat))
    return bracket_f1(pairs)["f1"]


def whole_context(train: Examples, valid: Examples) -> float:
    scores = []
    for example in valid:
        _, context = example.texts
        _, f1 = answer_scores(context, (answer.text for answer in example.answers))
        scores.append(f1)
    return statistics.fmean(scores)


def first_stage(train: Examples, valid: Examples) -> float:
    run: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for example in valid:
        run[example.query_id][example.doc_id] = example.record.fields["first_stage"]
    judgments = {example.query_id: example.judgments for example in valid}
    return ranking_metrics(run, judgments)["ndcg@20"]


# Each task's baseline, with its name in the table.
BASELINES: dict[str, tuple[str, Callable[[Examples, Examples], float]]] = {
    "classify": ("commonest label", commonest_label),
    "choice": ("commonest label", commonest_label),
    "regress": ("word overlap", word_overlap),
    "tag": ("word's commonest tag", commonest_tag),
    "parse": ("one S", one_bracket),
    "qa": ("whole context", whole_context),
    "rank": ("BM25", first_stage),
}

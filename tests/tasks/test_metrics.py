"""The metrics against the reference scorers."""

import dataclasses
import re

import jiwer
import numpy as np
import pytest
import pytrec_eval
import seqeval.metrics
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from clozejax.io.record import Record
from clozejax.model.rescoring import word_errors
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.tasks import TASKS
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.parse.evalb import COLLINS, Parameters, bracket_f1
from clozejax.tasks.qa.metrics import answer_scores
from clozejax.tasks.settings import Columns, TaskSettings
from clozejax.tasks.tag.metrics import entity_f1
from clozejax.tasks.tag.schemes import as_bio, entities
from clozejax.text.trees import read_tree
from tests.samples import REAL_DATA, needs_real_data

TAGS = st.sampled_from(["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in ("X", "Y-Z"))])


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1), min_size=1))
def test_entity_f1_equals_seqevals(sentences):
    true, found = ([[pair[side] for pair in pairs] for pairs in sentences] for side in (0, 1))
    ours = entity_f1(zip(map(entities, true), map(entities, found), strict=True))
    for name in ("f1", "precision", "recall"):
        assert ours[name] == pytest.approx(getattr(seqeval.metrics, f"{name}_score")(true, found))
    assert entities(as_bio(true[0])) == entities(true[0])


@pytest.mark.parametrize(
    "tags", ["I-A I-A B-A O I-B", "B-A I-A B-A O B-B", "B-A E-A S-A O S-B", "B-A L-A U-A O U-B"]
)
def test_every_scheme_gives_the_same_entities(tags):
    assert entities(tags.split()) == [("A", 0, 2), ("A", 2, 3), ("B", 4, 5)]


@needs_real_data
def test_entity_f1_equals_conllevals_report():
    folder = REAL_DATA / "ner/conlleval"
    blocks = (folder / "output.txt").read_text().strip().split("\n\n")
    columns = (zip(*map(str.split, block.splitlines()), strict=True) for block in blocks)
    ours = entity_f1(map(entities, list(sentence)[-2:]) for sentence in columns)
    pattern = r"(?:(\w+): )?precision: +([\d.]+)%; recall: +([\d.]+)%; FB1: +([\d.]+)"
    rows = re.findall(pattern, (folder / "result.txt").read_text())
    assert len(rows) == 7
    for kind, *expected in rows:
        report = ours["by_type"][kind] if kind else ours
        assert [f"{100 * report[name]:.2f}" for name in ("precision", "recall", "f1")] == expected


@needs_real_data
def test_bracket_scores_equal_evalbs_report_for_each_sentence_that_it_accepts():
    rules = Parameters(("TOP", "-NONE-", ",", ":", "``", "''"), {"TT": "T"})
    true, found, report = (
        (REAL_DATA / f"trees/evalb/sample.{end}").read_text().splitlines()
        for end in ("gld", "tst", "rsl")
    )
    pairs = []
    for *texts, row in zip(true, found, map(str.split, report[3:27]), strict=False):
        if row[2] == "0":
            pairs.append([read_tree(f"(TOP {text})", "") for text in texts])
            ours = bracket_f1(pairs[-1:], rules)
            assert [f"{100 * ours[name]:.2f}" for name in ("recall", "precision")] == row[3:5]
    ours = bracket_f1(pairs, rules)
    totals = [round(100 * ours[name], 2) for name in ("recall", "precision", "exact_match")]
    assert (len(pairs), totals) == (17, [87.76, 90.53, 52.94])


def test_collins_parameters_pass_over_punctuation_and_the_root_and_equate_particles():
    true = "( (S (NP-SBJ (-NONE- *)) (VP (V go) (PRT (R up)) (, ,)) (. .)))"
    found = "(TOP (S (VP (V go) (ADVP (R up) (, ,) (. .)))))"
    scores = bracket_f1([(read_tree(true, ""), read_tree(found, ""))], COLLINS)
    assert (scores["f1"], scores["support"]) == (1, 3)


@given(st.integers(0, 2**30))
def test_ranking_metrics_equal_trec_evals_with_ties_and_missed_documents(seed):
    random = np.random.default_rng(seed)

    def draw(count, values):
        names = random.permutation(40)[: random.integers(1, count)]
        return {f"d{name}": random.choice(values).item() for name in names}

    run = {query: draw(35, [0.5, 1.0, 1.0 + 1e-12, -2.0]) for query in "abc"}
    judgments = {query: draw(30, [0, 0, 1, 3]) for query in "abc"}
    names = {"ndcg@20": "ndcg_cut_20", "map": "map", "mrr": "recip_rank"}
    theirs = pytrec_eval.RelevanceEvaluator(judgments, set(names.values())).evaluate(run).values()
    expected = {ours: np.mean([row[name] for row in theirs]) for ours, name in names.items()}
    assert ranking_metrics(run, judgments) == pytest.approx(expected)


@given(
    *[st.lists(st.sampled_from(["a", "b", "cc"]), min_size=least).map(" ".join) for least in (1, 0)]
)
def test_word_errors_equal_jiwers(reference, hypothesis):
    expected = jiwer.wer(reference, hypothesis) * len(reference.split())
    assert word_errors(reference, hypothesis) == round(expected)


@pytest.mark.parametrize(
    ("answer", "references", "expected"),
    [
        ("The Denver Broncos!", ["x", "denver  broncos"], (1, 1)),
        ("Broncos of of Denver", ["Denver of"], (0, 2 / 3)),
        ("", [], (1, 1)),
        ("x", [], (0, 0)),
        ("", ["x", "the"], (0, 0)),
    ],
)
def test_answers_are_compared_as_squad_compares_them(answer, references, expected):
    assert answer_scores(answer, references) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 2**30), st.integers(2, 4), st.integers(1, 20))
def test_label_metrics_equal_scikit_learns(seed, labels, count):
    random = np.random.default_rng(seed)
    true, odds = random.integers(0, labels, count), random.random((count, labels))
    task = TASKS["classify"](None, None, TaskSettings("classify", 8, tuple(range(labels))))

    def measure(task, targets):
        examples = [ClassExample(Record({}), ("",), Columns(), label) for label in targets]
        metrics = task.metrics(task)
        predictions = [metrics.of_logits(row - 0.5) for row in odds]
        return metrics.compute(examples, predictions)

    ours, found = measure(task, true.tolist()), odds.argmax(-1)
    average = "binary" if labels == 2 else "macro"
    assert ours["accuracy"] == pytest.approx(sklearn.metrics.accuracy_score(true, found))
    assert ours["f1"] == pytest.approx(sklearn.metrics.f1_score(true, found, average=average))
    assert ours["matthews"] == pytest.approx(sklearn.metrics.matthews_corrcoef(true, found))

    flags = random.random((count, labels)) > 0.5
    task = dataclasses.replace(task, settings=dataclasses.replace(task.settings, multi_label=True))
    ours = measure(task, [np.flatnonzero(row).tolist() for row in flags])
    for name, average in (("micro_f1", "micro"), ("f1", "macro")):
        expected = sklearn.metrics.f1_score(flags, odds > 0.5, average=average)
        assert ours[name] == pytest.approx(expected)

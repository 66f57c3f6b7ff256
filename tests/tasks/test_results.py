"""What the tasks make of their answers, and choose from their labels. Nothing is compiled."""

import csv
import io
import json
import math
import tracemalloc

import numpy as np
import pytest
import sklearn.metrics
from clozejax.io.records import Record
from clozejax.report.spreadsheet import csv_lines
from hypothesis import given
from hypothesis import strategies as st

from clozejax.report.mistakes import mistakes_section
from clozejax.tasks import TASKS
from clozejax.tasks.reader import Columns, Item
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Instance
from clozejax.text.word_splitter import WordSplitter


def task_of(name, labels=(), **settings):
    return TASKS[name](None, None, TaskSettings(name, 8, tuple(labels), **settings))


def item_of(gold, text=""):
    return Item(Record({}, ""), (text,), gold, Columns())


def verdicts_of(task, rows):
    return [task.verdict(None, [(None, task.gist(np.asarray(row)))]) for row in rows]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_the_confusion_matrix_equals_scikit_learns(pairs):
    task, (gold, found) = task_of("classify", range(4)), zip(*pairs, strict=True)
    ours = task.measure(list(map(item_of, gold)), verdicts_of(task, np.eye(4)[list(found)]))
    rows = [[ours["confusion"].get(a, {}).get(b, 0) for b in "0123"] for a in "0123"]
    assert rows == sklearn.metrics.confusion_matrix(gold, found, labels=range(4)).tolist()


def test_the_report_lists_the_surest_mistakes_as_text():
    task = task_of("classify", ["<a>", "b", "c"])
    items = [item_of("b", "unsure"), item_of("b", "right"), item_of("c", "<script>")]
    review = task.review(items, verdicts_of(task, [[0.5, 0.4, 0.1], [0, 1, 0], [0.9, 0, 0.1]]))
    assert [list(own.values()) for own in review["mistakes"]] == [
        [0.9, "<script>", "c", "<a>"],
        [0.5, "unsure", "b", "<a>"],
    ]
    assert (review["rows"], review["counts"]) == (
        ["b", "c", "<a>"],
        [[1, 0, 1], [0, 0, 1], [0] * 3],
    )
    page = mistakes_section(json.loads(json.dumps(review)))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<a>" not in page


def test_with_several_labels_each_is_right_missed_or_extra():
    task = task_of("classify", "abc", multi_label=True)
    items, odds = [item_of(["a", "b"], "x"), item_of([])], [[0.9, 0.2, 0.7], [0.1] * 3]
    review = task.review(items, verdicts_of(task, odds))
    assert review["columns"] == ["right", "missed", "extra"]
    assert review["counts"] == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert [list(own.values()) for own in review["mistakes"]] == [[0.7, "x", "a; b", "a; c"]]
    cells = task.cells(task.decode(None, [(None, np.array(odds[0]))]))
    assert cells == {"labels": "a; c", "probabilities": "0.9; 0.7"}


@pytest.mark.parametrize("several", [False, True])
def test_measuring_thousands_of_labels_keeps_little_of_each_example(several):
    task, random = task_of("classify", range(2000), multi_label=several), np.random.default_rng(0)
    items = [item_of([at] if several else at) for at in range(2000)]
    rows = (np.arange(2000) == at for at in random.integers(0, 2000, 2000))
    tracemalloc.start()
    try:
        review = task.review(items, verdicts_of(task, rows))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # A byte for each label of each example would be as much.
    assert peak < 2000 * 2000
    assert (len(review["rows"]), len(review["mistakes"]), review["labels"]) == (20, 20, 2000)
    assert len(mistakes_section(review)) < 100_000


def test_spans_of_characters_are_scored_as_they_were_given():
    task, sentence = (
        task_of("tag", ["O", "B-PER", "I-PER"]),
        WordSplitter().sentence("Anns  met  Bo Li"),
    )
    spans = ((0, 3, "PER"), (11, 16, "per"))
    tags = ["B-PER", "O", "B-PER", "I-PER"]
    item = Item(Record({}, ""), sentence.words, tags, sentence, entities=spans)
    answers = np.array([[1, 0.9], [0, 0.9], [1, 0.8], [2, 0.7]])
    found = task.decode(item, [(Instance(0, 4, (None, range(4))), answers)])
    measured = task.measure([item], [found])
    # Every tag is right, but `Anns` is not `Ann`.
    assert (measured["accuracy"], measured["f1"], measured["support"]) == (1, 0.5, 2)
    assert task.cells(found) == {"entities": "PER: Anns; PER: Bo Li", "probabilities": "0.9; 0.7"}


def test_labels_that_the_data_names_keep_their_order():
    settings = TaskSettings("classify", 8, columns=Columns(labels=("neg", "pos", "never")))
    fitted = TASKS["classify"].fit(settings, [item_of("pos"), item_of("neg")])
    assert fitted.labels == ("neg", "pos", "never")


@pytest.mark.parametrize(
    ("task", "lr_multiplier", "epochs"),
    [
        (task_of("classify", range(2)), 1, [30, 10, 3]),
        (task_of("classify", range(4)), 1, [30, 10, 3]),
        (task_of("tag", range(13)), 2, [30, 10, 3]),
        (task_of("classify", range(77)), 2, [120, 40, 3]),
        (task_of("classify", range(4), multi_label=True), 2**0.5, [60, 20, 3]),
    ],
)
def test_only_a_classifier_of_many_labels_gets_a_longer_and_faster_run(task, lr_multiplier, epochs):
    assert task.pace_of(task.settings) == lr_multiplier
    assert task.head_rate_of(task.settings) == 1e-3 * epochs[0] / 30
    assert [task.epochs(steps) for steps in (1, 100, 5000)] == epochs


def test_a_published_cross_encoders_sigmoid_is_applied():
    task = task_of("regress", sigmoid=True)
    found = [task.decode(None, [(None, [x])])["label"] for x in (-1e4, math.log(3), 1e4)]
    assert found == pytest.approx([0, 0.75, 1])


def table_of(rows):
    text = "".join(line + "\n" for line in csv_lines(rows))
    assert text[0] == "\ufeff"
    return list(csv.reader(io.StringIO(text[1:], newline="")))


@given(st.text('=+-@ \t\r\n,;"é1a', max_size=6))
def test_any_text_comes_back_from_a_table_and_is_never_a_formula(text):
    header, row = table_of([({text: text}, {"label": text})])
    for cell in (header[0], *row):
        assert cell.removeprefix("'") == text
        if cell.lstrip().startswith(tuple("=+-@")):
            assert float(cell.replace(",", ".")) < 0
    assert "'" not in row[0] or text.lstrip()[:1] in "=+-@" or text[0] in "\t\r"


def test_a_table_has_every_rows_columns_and_overwrites_none():
    rows = [
        ({"Label": None, "n": -1.5}, {"label": -1}),
        ({"input_Label": "x", "list": ["é"]}, {"label": "-a"}),
    ]
    assert table_of(rows) == [
        ["input_input_Label", "n", "input_Label", "list", "label"],
        ["", "-1.5", "", "", "-1"],
        ["", "", "x", '["é"]', "'-a"],
    ]

"""What the tasks make of their answers, and choose from their labels. Nothing is compiled."""

import csv
import io
import json
import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse  # noqa: F401 (Its import would count in the memory that is traced.)
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from clozejax.io.csv_output import csv_lines
from clozejax.io.record import Record
from clozejax.report.mistakes import mistakes_section
from clozejax.runs.finetuning import default_epochs
from clozejax.spec.learning_rate import suggest_learning_rates
from clozejax.spec.resolve import resolve
from clozejax.tasks import TASKS
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.settings import Columns, TaskSettings
from clozejax.tasks.tag.example import TagExample
from clozejax.tasks.task import Instance
from clozejax.text.word_splitter import WordSplitter


def task_of(name, labels=(), **settings):
    return TASKS[name](None, None, TaskSettings(name, 8, tuple(labels), **settings))


def example_of(label, text=""):
    return ClassExample(Record({}), (text,), Columns(), label)


def predictions_of(task, rows):
    metrics = task.metrics(task)
    to_logits = logit if task.settings.multi_label else np.log
    with np.errstate(divide="ignore"):
        return [metrics.of_logits(to_logits(np.asarray(row, float))) for row in rows]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_the_confusion_matrix_equals_scikit_learns(pairs):
    task, (labels, found) = task_of("classify", range(4)), zip(*pairs, strict=True)
    ours = task.metrics(task).compute(
        list(map(example_of, labels)), predictions_of(task, np.eye(4)[list(found)])
    )
    rows = [[ours["confusion"].get(a, {}).get(b, 0) for b in "0123"] for a in "0123"]
    assert rows == sklearn.metrics.confusion_matrix(labels, found, labels=range(4)).tolist()


def test_the_report_lists_the_surest_mistakes_as_text():
    task = task_of("classify", ["<a>", "b", "c"])
    examples = [example_of("b", "unsure"), example_of("b", "right"), example_of("c", "<script>")]
    analysis = task.metrics(task).error_analysis(
        examples, predictions_of(task, [[0.5, 0.4, 0.1], [0, 1, 0], [0.9, 0, 0.1]])
    )
    assert [list(mistake.values()) for mistake in analysis["mistakes"]] == [
        [pytest.approx(0.9), "<script>", "c", "<a>"],
        [pytest.approx(0.5), "unsure", "b", "<a>"],
    ]
    assert (analysis["rows"], analysis["counts"]) == (
        ["b", "c", "<a>"],
        [[1, 0, 1], [0, 0, 1], [0] * 3],
    )
    page = mistakes_section(json.loads(json.dumps(analysis)))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<a>" not in page


def test_with_several_labels_each_is_right_missed_or_extra():
    task = task_of("classify", "abc", multi_label=True)
    examples, odds = [example_of(["a", "b"], "x"), example_of([])], [[0.9, 0.2, 0.7], [0.1] * 3]
    analysis = task.metrics(task).error_analysis(examples, predictions_of(task, odds))
    assert analysis["columns"] == ["right", "missed", "extra"]
    assert analysis["counts"] == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert [list(mistake.values()) for mistake in analysis["mistakes"]] == [
        [0.7, "x", "a; b", "a; c"]
    ]
    cells = task.csv_cells(task.decode(example_of(None, "a"), [(None, logit(odds[0]))]))
    assert cells == {"labels": "a; c", "probabilities": "0.9; 0.7"}


@pytest.mark.parametrize("several", [False, True])
def test_measuring_thousands_of_labels_keeps_little_of_each_example(several):
    task, random = task_of("classify", range(2000), multi_label=several), np.random.default_rng(0)
    examples = [example_of([at] if several else at) for at in range(2000)]
    rows = (np.arange(2000) == at for at in random.integers(0, 2000, 2000))
    tracemalloc.start()
    try:
        analysis = task.metrics(task).error_analysis(examples, predictions_of(task, rows))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # A byte for each label of each example would be as much.
    assert peak < 2000 * 2000
    assert (len(analysis["rows"]), len(analysis["mistakes"]), analysis["labels"]) == (20, 20, 2000)
    assert len(mistakes_section(analysis)) < 100_000


def test_spans_of_characters_are_scored_as_they_were_given():
    task, sentence = (
        task_of("tag", ["O", "B-PER", "I-PER"]),
        WordSplitter().sentence("Anns  met  Bo Li"),
    )
    spans = ((0, 3, "PER"), (11, 16, "per"))
    tags = ["B-PER", "O", "B-PER", "I-PER"]
    example = TagExample(Record({}), sentence.words, sentence, tags, spans=spans)
    answers = np.array([[1, 0.9], [0, 0.9], [1, 0.8], [2, 0.7]])
    found = task.decode(example, [(Instance(0, 4, SimpleNamespace(word_starts=range(4))), answers)])
    measured = task.metrics(task).compute([example], [found])
    # Every tag is right, but `Anns` is not `Ann`.
    assert (measured["accuracy"], measured["f1"], measured["support"]) == (1, 0.5, 2)
    assert task.csv_cells(found) == {
        "entities": "PER: Anns; PER: Bo Li",
        "probabilities": "0.9; 0.7",
    }


def test_labels_that_the_data_names_keep_their_order():
    settings = TaskSettings("classify", 8, columns=Columns(labels=("neg", "pos", "never")))
    fitted = TASKS["classify"].configure(settings, [example_of("pos"), example_of("neg")])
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
    # With weights of size 1 and a width of 64, the rule gives 0.02 × 1 / 8 before the multiplier.
    spec = resolve("cloze:tiny", {"model.width": 64}, needs_data=False)
    params = {"stack": {"blocks": {"kernel": np.ones((2, 2))}}}
    rates = suggest_learning_rates(spec, params, task.settings)
    assert rates == (float(f"{0.0025 * lr_multiplier:.2g}"), 1e-3 * epochs[0] / 30)
    difficulty = task.difficulty(task.settings)
    assert [default_epochs(difficulty, steps) for steps in (1, 100, 5000)] == epochs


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

"""An input that is split between processes gives, once joined, what one process gives."""

import csv
import io
import json
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clozejax
from clozejax.io.shares import Share, input_size
from clozejax.main import main
from tests import samples
from tests.model.random_models import close_to, saved_model
from tests.tasks import sets

TEXTS = ["", *samples.prose(12).split("\n\n"), "The owl hoots. " * 9, " "]


def flags(index, count=3):
    return ["--num-processes", str(count), "--process-id", str(index)]


@given(st.lists(st.integers(0, 500), max_size=30), st.integers(1, 7))
def test_shares_are_runs_that_cover_the_input_and_hold_equal_work(lengths, count):
    inputs = list(enumerate(lengths))
    total = sum(map(input_size, lengths))

    def inputs_of(share):
        owned = share.with_owners(inputs, lambda x: x[1], total)
        return [x for owner, x in owned if owner == share.index]

    shares = [inputs_of(Share(index, count)) for index in range(count)]
    assert [item for share in shares for item in share] == inputs
    assert shares[0][:1] == inputs[:1]
    for share in shares:
        work = [sum(length + 20 for _, length in part) for part in (share[:-1], inputs)]
        assert work[0] <= work[1] / count


@pytest.fixture(scope="module")
def folder(tokenizer, tmp_path_factory):
    """Gives the folder of a two-tower model, with the head of a task or of its objective."""
    root = tmp_path_factory.mktemp("models")

    def saved(task=None):
        if not (path := root / str(task)).exists():
            clozejax.Model(saved_model(tokenizer, "two_tower", task=task)).save(path)
        return path

    return saved


@pytest.fixture
def texts(tmp_path):
    return sets.write(tmp_path / "t.jsonl", [{"n": n, "text": x} for n, x in enumerate(TEXTS)])


@pytest.fixture
def printed(capsys):
    """Gives what one process prints, and what each of several does."""

    def run(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    def both(*command, count=3):
        return run(*command), [run(*command, *flags(index, count)) for index in range(count)]

    return both


def parsed(output):
    """Its numbers as floats, and the text between them."""
    parts = re.split(r"(-?\d+\.\d+(?:e-?\d+)?)", output)
    return [float(part) if at % 2 else part for at, part in enumerate(parts)]


@pytest.mark.parametrize(
    "options", [["--words"], ["--words", "--format=csv"], ["--paragraphs"], ["--html"]]
)
def test_scores_are_joined_by_cat(folder, texts, printed, options):
    whole, parts = printed("score", folder(), texts, *options)
    assert all(parts)
    assert parsed("".join(parts)) == close_to(parsed(whole))


@pytest.mark.parametrize(
    ("task", "form"),
    [
        *(("classify", form) for form in ("json", "csv", "glue")),
        ("rank", "trec"),
        *(
            pytest.param(*x, marks=pytest.mark.ci)
            for x in (("tag", "conll"), ("parse", "brackets"))
        ),
    ],
)
@pytest.mark.parametrize(("records", "count"), [(20, 3), (2, 5)])
def test_predictions_are_joined_by_cat(folder, printed, tmp_path, task, form, records, count):
    # A query's documents lie apart, and only the last record has a note.
    rows = sets.records(task)[:records]
    if form == "trec":
        rows = [
            row | {"query_id": f"q{at % 15}", "doc_id": f"d{at}"} for at, row in enumerate(rows)
        ]
    path = sets.write(tmp_path / "in.jsonl", [*rows[:-1], rows[-1] | {"note": "last"}])
    whole, parts = printed("predict", folder(task), path, "--format", form, count=count)
    assert sum(map(bool, parts)) > 1
    assert parsed("".join(parts)) == close_to(parsed(whole))
    if form == "csv":
        assert [row["note"] for row in csv.DictReader(io.StringIO(whole))][-2:] == ["", "last"]


def test_vectors_are_joined_by_concatenate_and_replace_no_other_share(
    folder, texts, cli, refusal, tmp_path
):
    command = ["embed", folder(), texts, "--out"]
    for index in [*range(len(TEXTS)), 0]:
        cli(*command, tmp_path / f"{index}.npy", *flags(index, len(TEXTS)))
    parts = [np.load(tmp_path / f"{index}.npy") for index in range(len(TEXTS))]
    assert min(map(len, parts)) == 0
    expected = clozejax.load(folder()).embed(TEXTS)
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-5)
    assert "its own --out" in refusal(*command, tmp_path / "0.npy", *flags(1, len(TEXTS)))
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), parts[0])


def test_python_takes_the_share_that_the_command_does(folder, texts, cli, tmp_path):
    share = {"num_processes": 3, "process_id": 1}
    model, classifier = clozejax.load(folder()), clozejax.load(folder("classify"))
    expected = [line["text"] for line in cli("score", folder(), texts, *flags(1))]
    assert 0 < len(expected) < len(TEXTS) / 2
    assert [score.text for score in model.score(TEXTS, **share)] == expected
    np.testing.assert_array_equal(model.embed(texts, **share), model.embed(expected))
    assert classifier.predict(TEXTS, **share) == classifier.predict(expected)


def test_what_cannot_be_split_is_refused(folder, texts, refusal):
    for wrong in (flags(3), flags(-1), flags(0)[:2], flags(0)[2:]):
        assert "from 0 to N - 1" in refusal("score", folder(), texts, *wrong)
    assert "part of the page" in refusal("score", folder(), texts, "--html=a.html", *flags(0))
    assert "cannot split a pipe" in refusal("score", folder(), "-", *flags(0))
    assert "one JSON object" in refusal("predict", folder(), texts, "--format", "squad", *flags(0))
    with pytest.raises(clozejax.InputError, match="from 0 to N - 1"):
        clozejax.load(folder()).embed(TEXTS, num_processes=2.5, process_id=1)


@pytest.mark.ci
def test_three_processes_of_two_devices_give_one_devices_scores(folder, texts, cli, monkeypatch):
    expected = cli("score", folder(), texts)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    command = [*samples.COMMAND, "score", folder(), texts]
    running = [subprocess.Popen([*command, *flags(i)], stdout=subprocess.PIPE) for i in range(3)]
    output = b"".join(process.communicate()[0] for process in running)
    assert [process.returncode for process in running] == [0] * 3
    assert list(map(json.loads, output.splitlines())) == close_to(expected)

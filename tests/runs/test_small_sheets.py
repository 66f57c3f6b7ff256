"""Classifiers from a few rows: the linear head, cross-validation, calibration and long texts."""

import contextlib
import dataclasses
import itertools
import json
import random
import shutil

import numpy as np
import pytest
from scipy.special import softmax

import clozejax
from clozejax.errors import Diverged, Stopped
from clozejax.runs.callbacks import RunCallbacks
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from clozejax.store.locate import open_model
from clozejax.store.saved import write_model
from clozejax.text.pooling_config import PoolingConfig
from tests import samples
from tests.tasks import sets

ANIMALS = ("cat", "dog", "cow")
ROWS = [
    {"text": f"{animal} {samples.SOUNDS[animal]} {place}{end}", "label": animal}
    for place, end, animal in itertools.product(samples.PLACES, ["", "."], ANIMALS)
]
FLIPPED, SINGLE = (
    {"text": "cat purrs in the river", "label": "dog"},
    {"text": "hoots", "label": "owl"},
)
SHORT = {"data.max_length": 24}


@pytest.fixture(scope="module")
def sentence_model(trained, tmp_path_factory):
    model, folder = open_model(trained("bert")), tmp_path_factory.mktemp("sentence") / "model"
    config = dataclasses.replace(model.config, sentence_pooling=vars(PoolingConfig(32)))
    write_model(folder, dataclasses.replace(model, config=config))
    return folder


@pytest.fixture(scope="module")
def linear_run(sentence_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    sheet = sets.write(folder / "sheet.jsonl", [*ROWS, FLIPPED, SINGLE])
    clozejax.train("finetune:classify", sentence_model, sheet, None, folder / "run", SHORT)
    return folder / "run"


def record_of(workdir):
    return json.loads((workdir / "run.json").read_bytes())


@pytest.mark.parametrize(
    ("is_sentence_model", "copies", "keys", "expected"),
    [
        (True, 1, {}, "linear"),
        (True, 6, {}, "cross-validated"),
        (True, 11, {}, "held out"),
        (True, 1, {"task.frozen": False}, "cross-validated"),
        (True, 1, {"task.head": "linear"}, "cross-validated"),
        (True, 1, {"train.epochs": 2}, "held out"),
        (True, 1, {"optimizer.learning_rate": 1e-3}, "held out"),
        (False, 1, {}, "cross-validated"),
        (False, 1, {"data.hold_out": 0.2}, "held out"),
        (False, 11, {"task.frozen": True}, "linear"),
        (False, 1, {"task.frozen": True, "train.steps": 5}, "held out"),
    ],
)
def test_the_method_follows_the_model_the_sheet_and_what_was_asked_for(
    is_sentence_model, copies, keys, expected, sentence_model, trained, tmp_path
):
    rows = [x | {"text": f"{x['text']} {copy}"} for copy in range(copies) for x in ROWS]
    start = sentence_model if is_sentence_model else trained("bert")
    keys = keys | {"init_from": start, "data.train": sets.write(tmp_path / "a.jsonl", rows)}
    setup = set_up(resolve("finetune:classify", keys), tmp_path / "run")
    method = "cross-validated" if len(setup.batches) == len(rows) else "held out"
    assert (method if setup.steps else "linear") == expected
    assert setup.spec.task.frozen is (expected == "linear" or keys.get("task.frozen", False))


def test_a_linear_head_is_measured_on_every_row_that_can_be(linear_run):
    record = record_of(linear_run)
    review, accuracy = record["review"], record["best"]["accuracy"]
    assert (record["steps"], review["examples"], review["unmeasured"]) == (0, 31, ["owl"])
    right = int(np.trace(review["counts"]))
    assert right >= 29 and accuracy == pytest.approx(right / 31)
    # Wilson's bounds are the shares from which this one is 1.96 deviations away, in half the rows.
    low, high = review["intervals"]["accuracy"]
    for bound in (low, 1 - (1 - high) / 0.9**0.5):
        assert (accuracy - bound) ** 2 == pytest.approx(
            1.96**2 * bound * (1 - bound) / 15.5, rel=1e-3
        )
    doubt = review["doubtful_labels"][0]
    assert (doubt["text"], doubt["predicted"]) == (FLIPPED["text"], "cat")
    assert doubt["where"].endswith("line 31")
    assert clozejax.load(linear_run).evaluate(ROWS)["accuracy"] == 1


def test_the_report_has_the_count_the_intervals_and_the_doubtful_rows(linear_run, cli, tmp_path):
    cli("report", linear_run, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    interval = "{:.3f} to {:.3f}".format(*record_of(linear_run)["review"]["intervals"]["f1"])
    for part in ("cross-validation on 31 examples", interval, "measured: owl", "line 31"):
        assert part in page


def test_a_linear_run_restarts_and_its_config_repeats_it(linear_run, cli, refusal, tmp_path):
    shutil.copytree(linear_run, killed := tmp_path / "killed")
    (killed / "run.json").write_text(json.dumps(record_of(killed) | {"finished": False}))
    expected = clozejax.load(linear_run).predict(ROWS)
    for workdir in (killed, tmp_path / "again"):
        cli("--config", linear_run / "config.json", "--workdir", workdir)
        assert "95% interval" in cli.stderr and "'owl'" in cli.stderr
        assert [line["step"] for line in samples.logged(workdir)] == [0]
        assert clozejax.load(workdir).predict(ROWS) == expected
    cli("--config", "finetune:classify", "--workdir", killed)
    assert "has finished" in cli.stderr
    longer = ("--config", "finetune:classify", "--workdir", killed, "--config.train.steps=5")
    assert "Choose a new" in refusal(*longer)


def test_a_linear_head_takes_several_labels_and_validation_data(sentence_model):
    rows = [
        {"text": x["text"], "labels": [x["label"], *["late"] * ("night" in x["text"])]}
        for x in ROWS
    ]
    lines = []
    model = clozejax.train(
        "finetune:classify", sentence_model, rows[6:], rows[:6], overrides=SHORT,
        callbacks=[lambda step, line: lines.append(line)],
    )  # fmt: skip
    (line,) = lines
    assert line["valid_micro_f1"] == model.evaluate(rows[:6])["micro_f1"] > 0.8


@pytest.mark.long
def test_cross_validation_sees_through_a_model_that_learns_its_rows_by_heart(
    trained, tmp_path, monkeypatch
):
    draw = random.Random(0)
    texts = dict.fromkeys(" ".join(draw.sample(samples.prose(3).split(), 4)) for _ in range(60))
    rows = [{"text": text, "label": draw.choice("ab")} for text in texts]
    keys = SHORT | {"data.hold_out": 0, "train.steps": 150, "optimizer.learning_rate": 1e-2}
    keys |= {"train.checkpoint_every": 100}
    arguments = ("finetune:classify", trained("bert"), sets.write(tmp_path / "a.jsonl", rows), None)
    model = clozejax.train(*arguments, tmp_path / "run", keys)
    record = record_of(tmp_path / "run")
    assert record["review"]["examples"] == len(rows) and record["best"]["step"] == 150
    assert record["best"]["accuracy"] < 0.7 and model.evaluate(rows)["accuracy"] > 0.9
    assert max(max(x["probabilities"].values()) for x in model.predict(rows)) < 0.8

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunCallbacks, "on_validation", lambda *_: 1 / 0)
        clozejax.train(*arguments, tmp_path / "broken", keys)
    clozejax.train(*arguments, tmp_path / "broken", keys)
    assert record_of(tmp_path / "broken")["best"] == record["best"]

    (tmp_path / "run" / "run.json").write_text(json.dumps(record | {"finished": False}))
    clozejax.train(*arguments, tmp_path / "run", keys)
    assert record_of(tmp_path / "run") == record


def test_cross_validation_heeds_a_signal_and_reports_a_divergence(trained, tmp_path, monkeypatch):
    def train(keys):
        keys |= SHORT | {"data.hold_out": 0, "train.steps": 8}
        clozejax.train("finetune:classify", trained("bert"), ROWS, None, tmp_path, keys)

    with pytest.raises(Diverged, match="in cross-validation"):
        train({"optimizer.learning_rate": 1e30})
    always = contextlib.nullcontext(lambda: True)
    monkeypatch.setattr("clozejax.runs.run.stop_requests", lambda mesh: always)
    with pytest.raises(Stopped, match="during cross-validation"):
        train({})


def test_one_example_of_each_label_needs_validation_data(sentence_model):
    arguments, keys = ("finetune:classify", sentence_model, ROWS[:3]), SHORT | {"train.epochs": 0}
    with pytest.raises(clozejax.InputError, match="No label has two different texts"):
        clozejax.train(*arguments, overrides=keys)
    assert clozejax.train(*arguments, ROWS[3:9], overrides=keys).evaluate(ROWS[:3])["accuracy"] == 1


@pytest.fixture(scope="module")
def long_texts(trained, tmp_path_factory):
    """A classifier whose texts show their label only at their ends, far past its length."""
    draw, workdir = random.Random(0), tmp_path_factory.mktemp("long") / "run"
    rows = [
        {"text": " ".join([*draw.choices(samples.PLACES, k=6), animal]), "label": animal}
        for animal in ANIMALS * 30
    ]
    keys = {"data.max_length": 16, "train.steps": 300, "optimizer.learning_rate": 3e-3}
    clozejax.train("finetune:classify", trained("bert"), rows[:75], rows[75:], workdir, keys)
    return workdir, rows


@pytest.mark.long
def test_a_classifier_reads_the_end_of_a_long_text_unless_it_was_stored_earlier(
    long_texts, tmp_path
):
    workdir, rows = long_texts
    assert clozejax.load(workdir).evaluate(rows[75:])["accuracy"] == 1
    shutil.copytree(workdir / "model", tmp_path / "old")
    stored = json.loads((tmp_path / "old" / "model.json").read_bytes())
    del stored["task"]["windows"], stored["task"]["temperature"]
    (tmp_path / "old" / "model.json").write_text(json.dumps(stored))
    start = rows[0]["text"].removesuffix("cat")
    cat, dog = clozejax.load(tmp_path / "old").predict([start + "cat", start + "dog"])
    assert cat["probabilities"] == dog["probabilities"]


def test_a_fine_tuned_run_checks_the_labels_of_its_training_rows(trained, tmp_path):
    rows, keys = [FLIPPED, *ROWS], SHORT | {"train.epochs": 3}
    clozejax.train("finetune:classify", trained("bert"), rows, ROWS[:3], tmp_path, keys)
    assert record_of(tmp_path)["review"]["doubtful_labels"][0]["text"] == FLIPPED["text"]


def test_an_export_has_the_calibrated_probabilities_and_says_that_it_reads_one_window(
    long_texts, cli, tmp_path
):
    workdir, _ = long_texts
    assert open_model(workdir).config.task.temperature != 1
    cli("export", workdir, tmp_path / "hf", "--format", "huggingface")
    assert "one window of 16 tokens" in cli.stderr
    ours, exported = (
        list(clozejax.load(x).predict("at night")[0]["probabilities"].values())
        for x in (workdir, tmp_path / "hf")
    )
    np.testing.assert_allclose(exported, ours, atol=1e-5)


@pytest.mark.ci
def test_the_onnx_export_of_a_linear_head_gives_its_probabilities(linear_run, cli, tmp_path):
    import onnxruntime
    import tokenizers

    cli("export", linear_run, tmp_path / "onnx", "--format", "onnx")
    assert "one window of 24 tokens" in cli.stderr
    row = tokenizers.Tokenizer.from_file(str(tmp_path / "onnx" / "tokenizer.json")).encode(
        "at night"
    )
    given = {
        "input_ids": row.ids,
        "attention_mask": row.attention_mask,
        "token_type_ids": row.type_ids,
    }
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    ((logits,),) = session.run(["logits"], {x.name: [given[x.name]] for x in session.get_inputs()})
    (ours,) = clozejax.load(linear_run).predict("at night")
    np.testing.assert_allclose(softmax(logits), list(ours["probabilities"].values()), atol=1e-4)


def test_a_blank_text_gets_no_label(linear_run, cli, capsys, tmp_path):
    (path := tmp_path / "new.csv").write_text("id,text\n1, \n2,cat purrs all day\n")
    blank, cat = cli("predict", linear_run, path)
    assert (blank["label"], blank["probabilities"], cat["label"]) == (None, {}, "cat")
    assert clozejax.main.main(["predict", str(linear_run), str(path), "--format", "csv"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == "1, ,,"

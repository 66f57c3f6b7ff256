"""What Python's callers rely on: explicit keywords, result types, and messages in their terms."""

import argparse
import importlib
import inspect
from pathlib import Path

import pytest

import clozejax
from clozejax.store.saved import write_model
from tests.model.random_models import saved_model


@pytest.fixture(scope="module")
def model(tokenizer):
    return clozejax.Model(saved_model(tokenizer, "two_tower"))


@pytest.fixture(scope="module")
def classifier(tokenizer):
    return clozejax.Model(saved_model(tokenizer, task="classify"))


def test_options_for_files_leave_records_in_memory_as_they_are(model):
    scores = model.score(["a b", "é"], input_format="lines", encoding="utf-16")
    assert [score.text for score in scores] == ["a b", "é"]


def test_a_result_keeps_its_records_other_fields(model, classifier):
    record = {"id": 7, "Text": "The cat.", "mean": "mine", "label": "cow"}
    (score,) = model.score([record])
    assert isinstance(score, clozejax.Score)
    assert score.fields == {"id": 7, "mean": "mine", "label": "cow"}
    line = score.to_dict()
    assert (line["id"], line["input_mean"], line["mean"]) == (7, "mine", score.mean)
    (prediction,) = classifier.predict([record])
    assert (prediction["id"], prediction["input_label"]) == (7, "cow")


def test_a_lone_string_that_names_a_data_file_is_refused(model, classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("texts.txt", "README", "setup.py"):
        Path(name).write_text("The cat.\nThe dog.\n")
    methods = [model.score, model.embed, model.proof, model.tokenize, classifier.predict]
    for method in [*methods, lambda query: model.search(["a"], query)]:
        with pytest.raises(clozejax.InputError, match=r"Pass Path\('texts\.txt'\)"):
            method("texts.txt")
    assert [score.text for score in model.score(Path("texts.txt"))] == ["The cat.", "The dog."]
    for text in (["texts.txt"], "README", "setup.py", "missing.txt", "."):
        assert len(model.score(text)) == 1


def test_a_message_names_the_argument_in_python_and_the_flag_in_a_shell(
    model, tokenizer, tmp_path, refusal
):
    (path := tmp_path / "a.txt").write_bytes(b"caf\xe9\n")
    write_model(tmp_path / "model", saved_model(tokenizer, "two_tower"))
    assert "with --encoding" in refusal("score", tmp_path / "model", path)
    with pytest.raises(clozejax.InputError, match="with `encoding`") as refused:
        model.score(path)
    assert "--" not in str(refused.value).replace(str(path), "")


@pytest.mark.parametrize("name", ["score", "predict", "evaluate", "embed", "search", "proof"])
def test_each_flag_of_a_command_is_a_typed_keyword_of_its_method(name):
    importlib.import_module(f"clozejax.cli.{name}").add_arguments(
        parser := argparse.ArgumentParser()
    )
    positional = ["-"] * (3 if name == "search" else 2)
    flags = vars(parser.parse_args(positional + (["--out", "a"] if name == "embed" else [])))
    only_in_a_shell = {"model", "file", "batch_size", "precision", "words", "html", "format", "out"}
    # In Python, `queries` may be a string, and a caller can count the findings.
    only_in_a_shell |= {"query", "check"}
    parameters = dict(inspect.signature(getattr(clozejax.Model, name)).parameters)
    del parameters["self"]
    assert flags.keys() - only_in_a_shell <= parameters.keys()
    assert all(x.annotation is not x.empty and x.kind != x.VAR_KEYWORD for x in parameters.values())


def test_a_streaming_method_takes_files_options_and_a_share(model, tmp_path):
    (tmp_path / "a.csv").write_text("body\nThe cat.\nThe dog.\n")
    options, share = clozejax.ReadOptions(text_column="body"), clozejax.Share(1, 2)
    (score,) = model.iter_scores(clozejax.Files(f"{tmp_path}/*.csv"), options, share)
    assert score.text == "The dog."

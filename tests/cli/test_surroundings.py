"""What the commands do about a terminal that obeys escape codes, and about a cache that fails."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest

from clozejax.main import main
from clozejax.store.saved import write_model
from tests import samples
from tests.model.random_models import saved_model

# It clears the screen, in its 7-bit and its 8-bit form.
CLEAR = "\x1b[2J\x9b2J"


def assert_harmless(output):
    assert "2J" in output
    assert not set(output) & {"\x1b", "\x9b"}


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Runs a command as if on a terminal, and gives all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        main(list(map(str, arguments)))
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def classifier(tokenizer, tmp_path):
    saved = saved_model(tokenizer, task="classify")
    task = dataclasses.replace(saved.config.task, labels=tuple(CLEAR + x for x in "abc"))
    config = dataclasses.replace(saved.config, task=task)
    write_model(tmp_path / "model", dataclasses.replace(saved, config=config))
    return tmp_path / "model"


def test_no_escape_code_in_a_label_an_id_or_a_name_reaches_the_terminal(
    terminal, classifier, tmp_path
):
    data = tmp_path / f"{CLEAR}.csv"
    data.write_text(f"id,text,label\n{CLEAR}1,a cat,{CLEAR}a\n2,a dog,{CLEAR}b\n3,an owl,\n")
    preview = "preview", "--config", "finetune:classify", f"--config.data.train={data}"
    for arguments in [
        preview,
        (*preview, "--json"),
        (*preview, "--config.data.label_column=missing"),
        ("evaluate", classifier, data),
        *(("predict", classifier, data, "--format", x) for x in ("json", "csv", "glue")),
        ("search", classifier, data, data, "--format", "trec"),
    ]:
        assert_harmless(terminal(*arguments))


def test_a_file_of_predictions_keeps_its_labels_as_they_are(classifier, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("a cat\n")
    assert main(["predict", str(classifier), str(tmp_path / "a.txt"), "--format", "csv"]) == 0
    assert CLEAR in capsys.readouterr().out


def test_a_search_goes_on_when_its_cache_cannot_be_written(classifier, tmp_path, cli, monkeypatch):
    (data := tmp_path / "a.txt").write_text("a cat\nthe dog\n")
    expected = cli("search", classifier, data, data, "--no-cache")
    monkeypatch.setenv("CLOZEJAX_CACHE", str(data / "cache"))
    assert cli("search", classifier, data, data) == expected
    assert cli.stderr.count(str(data / "cache")) == 1


@pytest.mark.ci
def test_a_compiled_program_that_was_cut_off_is_replaced(classifier, tmp_path):
    environment = os.environ | {"CLOZEJAX_CACHE": str(tmp_path / "cache")}
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def predict():
        command = [*samples.COMMAND, "predict", classifier, "-"]
        done = subprocess.run(command, input=b"a cat\n", env=environment, capture_output=True)
        return json.loads(done.stdout), done.stderr

    expected, _ = predict()
    programs = list((tmp_path / "cache" / "compiled").glob("*-cache"))
    for path in programs:
        path.write_bytes(path.read_bytes()[:100])
    assert predict() == (expected, b"")
    assert programs and all(path.stat().st_size > 100 for path in programs)

"""What derives from a user's text is no more readable than that text."""

import os
import shutil
from pathlib import Path

import pytest

from clozejax.disk.privacy import make_private, must_be_private
from clozejax.main import main
from clozejax.runs.run import write_report
from tests import samples
from tests.store.test_released import unpacked


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    before = os.umask(0o022)
    monkeypatch.setenv("CLOZEJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("clozejax.runs.run.write_report", write_report)
    monkeypatch.setattr("clozejax.report.runs.chart", lambda caption, *_, **__: caption)
    yield unpacked(3, tmp_path, monkeypatch)
    assert os.umask(before) == 0o022


def open_to_others(*places):
    """For each file there that holds anything, whether anyone but its owner has a right to it."""
    paths = [path for place in map(Path, places) for path in [place, *place.rglob("*")]]
    files = [path for path in paths if path.is_file() and path.stat().st_size]
    return {bool(file.stat().st_mode & 0o077) for file in files}


def test_a_closed_folder_counts_unless_it_holds_the_target_too(root):
    (root / "home/texts").mkdir(parents=True)
    source = Path(shutil.copy("text.txt", "home/texts"))
    Path("link.txt").symlink_to(source.absolute())
    assert not must_be_private(root / "out", [source])
    (root / "home").chmod(0o750)
    assert must_be_private(root / "out", [Path("text.txt"), source])
    assert must_be_private(root / "out", [Path("link.txt")])
    assert not must_be_private(root / "home/out", [source])
    source.chmod(0o600)
    assert must_be_private(root / "home/out", [source])
    assert must_be_private(root / "out", [Path("-")])


@pytest.mark.parametrize(
    "command",
    [
        "embed finished lines.txt --out out",
        "score finished lines.txt --html out",
        "proof finished lines.txt --html out",
        "evaluate finished pairs.jsonl --pairs --pair-scores out",
    ],
)
def test_an_output_is_as_private_as_its_input_or_the_file_that_it_replaces(command):
    Path("pairs.jsonl").write_text('{"sentence_good": "The cat", "sentence_bad": "cat The"}\n')
    source = Path(command.split()[2])
    for mode, is_open in ((0o644, True), (0o640, False), (0o644, False)):
        source.chmod(mode)
        assert main(command.split()) == 0
        assert open_to_others("out") == {is_open}


def test_the_vectors_that_search_keeps_are_private():
    assert main(["search", "finished", "lines.txt", "raw.txt"]) == 0
    assert open_to_others("cache/vectors") == {False}


def train(source, workdir, *more):
    if source == "text.txt":
        arguments = samples.train_arguments("cloze", source, workdir, train__steps=2)
    else:
        arguments = ["--config=finetune:classify", f"--workdir={workdir}"]
        keys = {"init_from": "finished", "data.train": source, "train.steps": 2}
        arguments += [f"--config.{key}={value}" for key, value in keys.items()]
    assert main([*more, *arguments]) == 0


@pytest.mark.long
def test_the_cache_and_the_run_of_a_corpus_are_as_private_as_it_is():
    train("text.txt", "open")
    assert open_to_others("cache/tokens", "cache/tokenizers", "cache/packings", "open") == {True}
    Path("text.txt").chmod(0o600)
    train("text.txt", "closed")
    assert open_to_others("cache/tokens", "cache/tokenizers", "cache/packings") == {False}
    assert open_to_others("closed") == {False}


def test_a_run_of_version_3_is_closed_when_it_restarts_on_private_text():
    Path("text.txt").chmod(0o600)
    assert open_to_others("finished") == {True}
    assert main(["--config=finished/config.json", "--workdir=finished"]) == 0
    assert open_to_others("finished") == {False}


@pytest.mark.long
def test_a_run_is_as_private_as_the_model_that_it_starts_from():
    make_private(Path("finished"))
    train("labelled.jsonl", "run")
    assert open_to_others("run") == {False}


def test_a_teams_folder_keeps_its_umask(root):
    (root / "team").mkdir(0o750)
    source = Path(shutil.copy("text.txt", "team"))
    source.chmod(0o660)
    assert not must_be_private(root / "team/run/run.json", [source])
    assert must_be_private(root / "out", [source])
    source.chmod(0o600)
    assert must_be_private(root / "team/run/run.json", [source])


def test_a_task_and_its_sweep_are_as_private_as_their_examples():
    Path("labelled.jsonl").chmod(0o640)
    train("labelled.jsonl", "runs", "sweep", "--rates=0.001", "--seeds=0")
    (run,) = Path("runs").glob("rate-*")
    assert (run / "report.html").is_file()
    assert open_to_others(run, "runs/model") == {False}

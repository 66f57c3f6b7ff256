"""`plan --check`, which the launch scripts call before they start anything."""

import shutil

import pytest

from clozejax.runs.workdir import Workdir
from tests import samples

LARGE = ("plan", "--check", "--config=cloze:large", "--config.data.train=not/here")


def test_a_new_run_is_checked_without_its_data_and_nothing_is_written(cli, tmp_path):
    workdir = tmp_path / "run"
    keys = ("--config.mesh.data=-1", "--config.mesh.fsdp=8", "--config.train.batch_size=2048")
    assert cli(*LARGE, *keys, "--workdir", workdir, "--devices=128", "--json") == [
        {"batch_size": 2048, "mesh": {"data": 16, "fsdp": 8, "tensor": 1}, "step": 0}
    ]
    assert not workdir.exists()


def test_the_starting_model_is_not_opened(cli, tmp_path):
    keys = ("--config.init_from=not/here", "--config.data.train=not/here.csv")
    run = ("--config=finetune:classify", "--workdir", tmp_path)
    assert cli("plan", "--check", "--json", *run, *keys)[0]["step"] == 0


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config.mesh.fsdb=8", "Did you mean mesh.fsdp?"),
        ("--config.mesh.fsdp=3", "do not fit 128 device(s)"),
        ("--config.train.batch_size=100", "train.batch_size=100 must be a multiple"),
        ("--config.data.train=", "data.train is not set"),
        ("--config=missing.py", "neither a file nor a preset"),
        ("--memory=40", "--check plans nothing"),
    ],
)
def test_what_a_run_would_refuse_is_refused(refusal, tmp_path, argument, message):
    assert message in refusal(*LARGE, "--workdir", tmp_path, "--devices=128", argument)


def test_a_folder_that_a_run_would_overwrite_is_refused(refusal, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert "is not a workdir" in refusal(*LARGE, "--workdir", tmp_path)


def test_a_restart_is_checked_with_the_stored_keys(cli, refusal, trained):
    check = ("plan", "--check", "--json", "--config=cloze:tiny", "--workdir", trained("cloze"))
    (checked,) = cli(*check, "--devices=4")
    assert (checked["batch_size"], checked["step"]) == (8, 120)
    assert "train.batch_size=8 must be" in refusal(*check, "--devices=16")
    assert "model.width=32, not 64" in refusal(*check, "--config.model.width=64")


def test_a_restart_of_a_run_from_another_model_needs_no_model(cli, trained, corpus, tmp_path):
    start = shutil.copytree(trained("cloze") / "model", tmp_path / "start")
    keys = {"init_from": start, "data.train": corpus, "train.steps": 1, "train.batch_size": 8}
    keys |= {"data.max_length": 32, "data.hold_out": 0.1, "train.eval_batches": 1}
    run = ["--config=adapt", "--workdir", tmp_path / "run"]
    run += [f"--config.{name}={value}" for name, value in keys.items()]
    cli(*run)
    shutil.rmtree(start)
    assert cli("plan", "--check", "--json", *run)[0]["step"] == 1


def test_a_bucket_out_of_reach_is_checked_as_a_new_run(cli, refusal, monkeypatch, corpus):
    def forbidden(workdir):
        raise OSError("Forbidden")

    monkeypatch.setattr(Workdir, "run_to_resume", forbidden)
    check = (
        "plan",
        "--check",
        "--json",
        *samples.train_arguments("cloze", corpus, "gs://bucket/a"),
    )
    assert cli(*check)[0]["step"] is None
    assert "Cannot read gs://bucket/a" in cli.stderr
    assert "must be a multiple" in refusal(*check, "--devices=3")

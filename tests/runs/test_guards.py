"""A run replaces only what is its own, and says only what is true of its folder."""

import json
import shutil
import signal

import pytest

import clozejax
from clozejax.main import main
from clozejax.runs.best_model import BestModel
from clozejax.store.runs import read_metrics
from clozejax.store.saved import read_best
from tests.runs.test_finetuning import same_weights
from tests.runs.test_runs import cut_back
from tests.samples import logged, train_arguments
from tests.tasks import sets

RECORDS = sets.records("classify")


@pytest.fixture
def tuning(trained, tmp_path):
    data = sets.write(tmp_path / "data.jsonl", RECORDS)

    def arguments(name="run", **changes):
        changes = {"train__steps": 4, "train__eval_every": 2} | changes
        return sets.arguments("classify", trained("bert"), data, tmp_path / name, **changes)

    return arguments


def change_record(workdir, **fields):
    record = json.loads((workdir / "run.json").read_text())
    (workdir / "run.json").write_text(json.dumps(record | fields))


@pytest.mark.parametrize("name", ["run.json", "config.json", "report.html", "sweep.json"])
def test_a_file_that_only_has_one_of_our_names_is_refused(corpus, refusal, tmp_path, name):
    (tmp_path / name).write_text('{"format_version": 1, "mine": true}')
    assert name in refusal(*train_arguments("cloze", corpus, tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_sweep_refuses_anothers_record_or_model(tuning, refusal, tmp_path):
    (tmp_path / "one/model").mkdir(parents=True)
    assert "holds a model" in refusal("sweep", *tuning("one"))
    (tmp_path / "one/sweep.json").write_text("{}")
    assert "sweep.json exists" in refusal("sweep", *tuning("one"))


@pytest.mark.long
def test_a_sweep_keeps_its_earlier_rates_and_stops_at_a_signal(tuning, tmp_path, monkeypatch):
    def sweep(rates, **changes):
        arguments = tuning(optimizer__head_rate="None", **changes)
        return main(["sweep", *arguments, "--rates", rates, "--seeds", "0"])

    def signal_at_the_end(
        best, params, progress, validation, on_validation=BestModel.on_validation
    ):
        on_validation(best, params, progress, validation)
        if progress.step == 4:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(BestModel, "on_validation", signal_at_the_end)
        assert sweep("0.02,0.5") == 75
    assert [run.name for run in tmp_path.glob("run/rate-*")] == ["rate-0.02-seed-0"]
    assert sweep("1e-7") == 0
    summary = json.loads((tmp_path / "run/sweep.json").read_text())
    assert {row["rate"] for row in summary["rates"]} == {0.02, 1e-7}
    assert summary["best"]["value"] == max(row["mean"] for row in summary["rates"])
    assert same_weights(tmp_path / "run", tmp_path / "run" / summary["best"]["workdir"])
    assert sweep("0.001", train__batch_size=10) == 2


@pytest.mark.long
@pytest.mark.parametrize("has_record", [True, False], ids=["today's", "version 2"])
def test_best_is_the_saved_model_after_a_kill_before_its_checkpoint(
    tuning, cli, tmp_path, has_record
):
    wrong = [r | {"label": RECORDS[at - 10]["label"]} for at, r in enumerate(RECORDS)]
    changes = {"data__valid": sets.write(tmp_path / "wrong.jsonl", wrong)}
    changes |= {"train__steps": 12, "train__keep_every": 1}
    cli(*tuning(**changes))
    best = read_best(tmp_path / "run/model")
    assert 1 < best["step"] < 12
    killed = cut_back(tmp_path / "run", tmp_path / "killed", 1)
    model = shutil.copytree(tmp_path / "run/model", killed / "model") / "model.json"
    if not has_record:
        model.write_text(json.dumps(json.loads(model.read_text()) | {"best": None}))
    cli(*tuning("killed", train__eval_every=0, **changes))
    assert json.loads((killed / "run.json").read_text())["best"] == best
    assert same_weights(killed, f"{tmp_path / 'run'}@{best['step']}")


def test_a_lost_best_model_is_made_again_or_refused(tuning, cli, refusal, tmp_path):
    workdir = tmp_path / "run"
    wrong = [r | {"label": RECORDS[at - 10]["label"]} for at, r in enumerate(RECORDS)]
    changes = {"data__valid": sets.write(tmp_path / "wrong.jsonl", wrong)}
    arguments = tuning(train__steps=12, train__keep_every=2, **changes)
    cli(*arguments)
    step = read_best(workdir / "model")["step"]
    assert step < 12
    (workdir / "model").rename(tmp_path / "moved")
    assert same_weights(workdir, tmp_path / "moved")
    cli(*arguments)
    assert same_weights(workdir / "model", tmp_path / "moved")

    shutil.rmtree(workdir / "model")
    shutil.rmtree(workdir / "checkpoints" / str(step))
    assert "lost its model/" in refusal(*arguments)
    assert "lost its model/" in refusal("predict", workdir, tmp_path / "data.jsonl")


def test_validation_files_with_one_name_are_reported_apart(tuning, cli, tmp_path):
    for folder, records in (("a", RECORDS[:10]), ("b", RECORDS[10:])):
        (tmp_path / folder).mkdir()
        sets.write(tmp_path / folder / "dev.jsonl", records)
    cli(*tuning(data__valid=f"{tmp_path}/a/dev.jsonl,{tmp_path}/b/dev.jsonl"))
    last = logged(tmp_path / "run")[-1]
    both = last["valid_a/dev.jsonl/accuracy"] + last["valid_b/dev.jsonl/accuracy"]
    assert both == pytest.approx(2 * last["valid_accuracy"])


def test_a_checkpoint_with_other_weights_or_another_tokenizer_is_no_model(trained, tmp_path):
    workdir = cut_back(trained("cloze"), tmp_path / "run", 100)
    shutil.rmtree(workdir / "checkpoints/100/params")
    shutil.copytree(workdir / "checkpoints/80/params", workdir / "checkpoints/100/params")
    with pytest.raises(clozejax.InputError, match="weights are damaged"):
        clozejax.load(workdir)
    assert len(clozejax.load(f"{workdir}@80").history) == 80
    shutil.copy(trained("bert") / "tokenizer.json", workdir)
    with pytest.raises(clozejax.InputError, match="belongs to another run"):
        clozejax.load(f"{workdir}@80")


def test_lines_that_are_no_steps_are_left_out_of_the_metrics(tmp_path):
    text = b'{"step": 1}\r\n\n  \n[]\n\0\xff\n{"loss": 1}\n{"step": 2}\n{"step": 3'
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step": 1e999}\n{"step": 1, "loss": "x"}\n' + text)
    assert read_metrics(tmp_path) == [{"step": 1}, {"step": 2}]


def test_prepare_needs_no_mesh(corpus, cli, tmp_path):
    assert cli("prepare", *train_arguments("cloze", corpus, tmp_path, mesh__fsdp=8))[0]["rows"]

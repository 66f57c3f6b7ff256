"""What a run shows of itself: its metrics, its evaluations, callbacks, W&B and the report."""

import json

import jax
import numpy as np
import pytest

import clozejax
from clozejax.report.charts import _downsampled
from clozejax.training.optimizer import build_optimizer
from clozejax.training.step import Trainer
from tests import samples
from tests.runs.test_mixtures import overrides
from tests.runs.test_runs import assert_same_run, cut_back
from tests.samples import logged, train_arguments
from tests.tasks import sets


@pytest.mark.long
def test_a_line_sums_up_the_steps_since_the_one_before(trained, corpus, cli, tmp_path):
    every = logged(trained("cloze"))
    cli(*train_arguments("cloze", corpus, tmp_path / "run", train__log_every=7))
    lines, last = logged(tmp_path / "run"), 0
    for line in lines:
        losses = [x["loss"] for x in every[last : line["step"]]]
        assert (line["mean_loss"], line["max_loss"]) == pytest.approx(
            (np.mean(losses), max(losses))
        )
        last = line["step"]
    weights = jax.tree.leaves(clozejax.load(tmp_path / "run").params)
    assert line["param_norm"] == pytest.approx(np.sqrt(sum(np.square(x).sum() for x in weights)))
    # Its checkpoint at step 40 may fall between two lines.
    cut_back(tmp_path / "run", tmp_path / "killed", 40)
    cli(*train_arguments("cloze", corpus, tmp_path / "killed", train__log_every=7))
    assert_same_run(tmp_path / "killed", tmp_path / "run")


@pytest.mark.long
def test_an_update_that_is_skipped_between_two_lines_is_seen(corpus, cli, tmp_path, monkeypatch):
    def poisoned(self, params, inputs, hparams, scale, gradients=Trainer._gradients):
        return gradients(
            self, params, inputs, hparams, scale * jax.numpy.where(at[0] == 2, np.nan, 1)
        )

    def dense_update(self, state, *inputs, update=Trainer._dense_update):
        at[:] = [state.step]
        return update(self, state, *inputs)

    at = []
    # An optimiser of its own keeps this run from sharing its compiled step with another.
    monkeypatch.setattr("clozejax.training.step._shared_optimizer", build_optimizer)
    monkeypatch.setattr(Trainer, "_gradients", poisoned)
    monkeypatch.setattr(Trainer, "_dense_update", dense_update)
    cli(*train_arguments("cloze", corpus, tmp_path, train__steps=6, train__log_every=2))
    assert [line["skipped_updates"] for line in logged(tmp_path)] == [0, 1, 1]
    assert cli.stderr.count("skipped updates 1") == 1
    cli("report", tmp_path)
    assert "Updates skipped so far" in (tmp_path / "report.html").read_text()


def test_a_spike_survives_in_a_long_curve():
    assert _downsampled([1] * 3000 + [9] + [1] * 3000, keeps_peaks=True).max() == 9


@pytest.mark.parametrize("preset", ["cloze", pytest.param("xlnet", marks=pytest.mark.ci)])
def test_evaluations_give_the_figures_of_the_command(preset, corpus, cli, refusal, tmp_path):
    (text := tmp_path / "held.txt").write_text(samples.prose(4, seed=1))
    (blimp := tmp_path / "blimp").mkdir()
    pairs = [
        {"sentence_good": f"The {animal} {sound}.", "sentence_bad": f"The {animal} {other}."}
        for animal, sound in samples.SOUNDS.items()
        for other in sorted(set(samples.SOUNDS.values()) - {sound})
    ]
    sets.write(blimp / "sounds.jsonl", pairs)
    keys = {"train__steps": 8, "train__eval_every": 4, "train__evaluate": f"{blimp},{text}"}
    cli(*train_arguments(preset, corpus, tmp_path / "run", **keys))
    lines = logged(tmp_path / "run")
    assert [line["step"] for line in lines if "eval/blimp" in line] == [4, 8]
    (on_pairs,), (on_text,) = (cli("evaluate", tmp_path / "run", x) for x in (blimp, text))
    assert lines[-1]["eval/blimp"] == on_pairs["accuracy"]
    assert lines[-1]["eval/held.txt"] == pytest.approx(on_text["loss"], rel=1e-5)
    assert on_text["conditioning"] == on_pairs["conditioning"] == "within-word"
    cli("report", tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert all(x in page for x in ("Evaluation: blimp", "Highest training loss", "Parameter norm"))

    keys["train__evaluate"] = tmp_path / "missing"
    assert "no such file" in refusal(*train_arguments(preset, corpus, tmp_path / "other", **keys))


def test_callbacks_get_each_line_and_cannot_change_the_log(corpus, tmp_path):
    seen = []
    callbacks = [lambda step, metrics: metrics.clear(), lambda *both: seen.append(both)]
    keys = overrides(train_arguments("cloze", corpus, tmp_path, train__steps=4, train__log_every=2))
    model = clozejax.train("cloze:tiny", overrides=keys, callbacks=callbacks)
    assert seen == list(zip([2, 4], model.history, strict=True))
    with pytest.raises(clozejax.InputError, match="`callbacks` takes a list"):
        clozejax.train("cloze:tiny", overrides=keys, callbacks=print)


@pytest.mark.ci
def test_wandb_gets_every_line_in_one_run_across_a_restart(corpus, cli, tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    import wandb

    sent, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, line: sent.append(line) or log(run, line))
    for steps in (2, 4):
        keys = {"train__steps": steps, "train__wandb": "tests"}
        cli(*train_arguments("cloze", corpus, tmp_path / "run", **keys))
    wandb.teardown()
    assert sent == clozejax.load(tmp_path / "run").history
    run_id = json.loads((tmp_path / "run/run.json").read_text())["wandb_id"]
    files = list((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{run_id}.wandb"}
    assert b"valid_loss" in files[0].read_bytes() and b"tests" in files[0].read_bytes()

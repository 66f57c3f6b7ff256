import json
import os
import shutil
import subprocess

import jax
import numpy as np
import pytest

import clozejax
from clozejax.main import main
from clozejax.store.runs import checkpoint_steps
from tests.samples import COMMAND, REAL_DATA, logged, needs_real_data
from tests.tasks import sets


@pytest.fixture
def data(tmp_path):
    return sets.write(tmp_path / "data.jsonl", sets.records("classify"))


@pytest.fixture
def arguments(trained, data, tmp_path):
    def made(name="run", **changes):
        return sets.arguments("classify", trained("bert"), data, tmp_path / name, **changes)

    return made


def same_weights(*models):
    trees = [clozejax.load(model).params for model in models]
    return jax.tree.all(jax.tree.map(np.array_equal, *trees))


def test_a_run_with_nothing_set_resumes_exactly(arguments, cli, tmp_path):
    unset = {"optimizer__learning_rate": None, "train__eval_every": None, "data__valid": None}
    changes = unset | {"train__steps": 6, "train__batch_size": 8, "train__checkpoint_every": 2}
    cli(*arguments(**changes))
    assert "18 examples to train on, 2 to validate" in cli.stderr
    assert [line["step"] for line in logged(tmp_path / "run") if "valid_loss" in line] == [3, 6]
    shutil.copytree(tmp_path / "run", tmp_path / "cut")
    for gone in ("checkpoints/4", "checkpoints/6", "model"):
        shutil.rmtree(tmp_path / "cut" / gone)
    cli(*arguments("cut", **changes))
    assert "Resuming from the checkpoint at step 2" in cli.stderr
    assert logged(tmp_path / "cut") == logged(tmp_path / "run")
    assert same_weights(tmp_path / "cut", tmp_path / "run")


def test_a_run_killed_before_its_first_checkpoint_starts_from_init_from_again(
    arguments, cli, refusal, tmp_path
):
    cli(*arguments(train__steps=4))
    expected, record = logged(tmp_path / "run"), tmp_path / "run/run.json"
    shutil.rmtree(tmp_path / "run/checkpoints")
    assert "no checkpoint left" in refusal(*arguments(train__steps=5))
    record.write_text(json.dumps(json.loads(record.read_text()) | {"finished": False}))
    cli(*arguments(train__steps=4))
    assert logged(tmp_path / "run") == expected


def test_a_run_that_stops_gaining_ends_early_and_keeps_its_best_model(arguments, cli, tmp_path):
    # The labels are moved on by one animal, so fitting the training set only does harm.
    records = sets.records("classify")
    wrong = [r | {"label": records[at - 10]["label"]} for at, r in enumerate(records)]
    changes = {"train__eval_every": 5, "train__patience": 2, "train__keep_every": 5}
    cli(*arguments(data__valid=sets.write(tmp_path / "wrong.jsonl", wrong), **changes))
    assert "Stopped early" in cli.stderr
    workdir = tmp_path / "run"
    best = json.loads((workdir / "run.json").read_text())["best"]
    assert checkpoint_steps(workdir)[-1] == logged(workdir)[-1]["step"] == best["step"] + 10 < 120
    assert best["accuracy"] == max(line.get("valid_accuracy", 0) for line in logged(workdir))
    assert same_weights(workdir, f"{workdir}@{best['step']}")


@pytest.mark.ci
def test_a_frozen_encoder_does_not_move_and_a_known_head_goes_on(
    arguments, trained, cli, data, tmp_path
):
    cli(*arguments(task__frozen=True, train__steps=2))
    before, after = (clozejax.load(model).params for model in (trained("bert"), tmp_path / "run"))
    assert after.pop("head")["classifier"]["kernel"].any()
    assert jax.tree.all(jax.tree.map(np.array_equal, after, {name: before[name] for name in after}))

    some = sets.write(tmp_path / "some.jsonl", sets.records("classify")[5:])
    again = {"task__frozen": True, "train__steps": 1}
    cli(*sets.arguments("classify", tmp_path / "run", some, tmp_path / "again", **again))
    assert "Newly initialised weights: none" in cli.stderr
    assert list(cli("predict", tmp_path / "again", data)[0]["probabilities"]) == [
        "cow",
        "owl",
        "pet",
    ]


def test_mistakes_are_refused_before_training(arguments, refusal, tmp_path):
    other = sets.write(tmp_path / "other.jsonl", [{"text": "The", "label": "fish"}])
    assert "line 1: has the label 'fish'" in refusal(*arguments(data__valid=other))
    assert "holds 1 distinct label" in refusal(*arguments(data__train=other))
    assert "task.metric must be one of accuracy" in refusal(*arguments(task__metric="map"))
    assert "the label 'fish'" in refusal(*arguments(task__class_weights="fish=2"))
    assert "for the task tag only" in refusal(*arguments(task__head="crf"))
    assert "init_from" in refusal(*arguments(init_from=None))
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.ci
def test_class_weights_tilt_what_the_texts_leave_open(trained, cli, tmp_path):
    rows = [{"text": "The cat", "label": label} for label in ["a"] * 15 + ["b"] * 5]
    data = sets.write(tmp_path / "even.jsonl", rows)
    changes = {"task__class_weights": "b=12", "train__eval_every": 0}
    cli(*sets.arguments("classify", trained("bert"), data, tmp_path / "run", **changes))
    odds = cli("predict", tmp_path / "run", data)[0]["probabilities"]
    assert odds["b"] == pytest.approx(60 / 75, abs=0.04)


@pytest.mark.ci
def test_a_sweep_resumes_and_keeps_the_best_model(arguments, capsys, tmp_path):
    def table(*seeds):
        options = ["--rates", "1e-6,5e-3", "--seeds", *seeds]
        assert (
            main(["sweep", *arguments(train__steps=20, optimizer__head_rate="None"), *options]) == 0
        )
        return capsys.readouterr()

    table("0")
    output = table("0", "1")
    assert output.err.count("has finished") == 2
    summary = json.loads((tmp_path / "run/sweep.json").read_text())
    for row, line in zip(summary["rates"], output.out.splitlines()[2:], strict=True):
        values = [run["value"] for run in row["runs"]]
        assert line.startswith(
            f"| {row['rate']:g} | {np.mean(values):.4f} | {np.std(values, ddof=1):.4f}"
        )
    assert summary["best"]["workdir"].startswith("rate-0.005")
    assert same_weights(tmp_path / "run", tmp_path / "run" / summary["best"]["workdir"])


@pytest.mark.ci
@pytest.mark.parametrize("task", ["classify", "tag"])
def test_metrics_do_not_depend_on_the_number_of_devices(task, trained, cli, tmp_path):
    data = sets.write(tmp_path / "data.jsonl", sets.records(task)[:19])
    changes = {"train__batch_size": 8, "train__steps": 6, "train__eval_every": 3}
    # A new head's bias can have no gradient but for rounding, which the usual epsilon blows up.
    changes["optimizer__epsilon"] = 1e-5
    cli(*sets.arguments(task, trained("bert"), data, tmp_path / "one", **changes))
    changes |= {"mesh__fsdp": 2, "train__accumulate": 2}
    command = sets.arguments(task, trained("bert"), data, tmp_path / "four", **changes)
    subprocess.run([*COMMAND, *command], env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    for one, four in zip(logged(tmp_path / "one"), logged(tmp_path / "four"), strict=True):
        assert four == pytest.approx(one, abs=1e-4)


@pytest.mark.ci
@needs_real_data
@pytest.mark.parametrize("name", ["CoLA", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI"])
def test_a_glue_folder_is_enough_for_its_preset(name, trained, cli, tmp_path):
    preset = f"glue:{name.lower().replace('-', '')}"
    keys = [f"--config.init_from={trained('bert')}", f"--config.data.train={REAL_DATA}/glue/{name}"]
    (prepared,) = cli("prepare", "--config", preset, "--workdir", tmp_path, *keys)
    lines = (REAL_DATA / "glue" / name / "train.tsv").read_bytes().strip().count(b"\n") + 1
    examples = lines - (name != "CoLA")
    # A long example has a sequence for each of its windows.
    assert f"{examples:,} examples to train on" in cli.stderr and prepared["rows"] >= examples
    assert ("dev_mismatched.tsv" in cli.stderr) == (name == "MNLI")

"""The model that a run starts from is a candidate for its best."""

import json
import shutil

import pytest

import clozejax
from clozejax.store.saved import has_model
from tests.runs.test_finetuning import same_weights
from tests.tasks import sets

RIGHT = sets.records("classify")
# Each animal has the label of another, so that whatever is learnt from these does harm.
WRONG = [record | {"label": RIGHT[at - 10]["label"]} for at, record in enumerate(RIGHT)]


@pytest.fixture
def arguments(tmp_path):
    def made(name, start, train, valid=RIGHT, **changes):
        data = sets.write(tmp_path / f"{name}-train.jsonl", train)
        changes = {"train__steps": 60, "train__eval_every": 30} | changes
        changes["data__valid"] = sets.write(tmp_path / f"{name}-valid.jsonl", valid)
        return sets.arguments("classify", start, data, tmp_path / name, **changes)

    return made


def record_of(workdir):
    return json.loads((workdir / "run.json").read_text())


@pytest.mark.long
def test_a_model_that_training_only_harms_is_kept_as_it_started(
    arguments, trained, cli, refusal, tmp_path
):
    good, harmed = tmp_path / "good", tmp_path / "harmed"
    cli(*arguments("good", trained("bert"), RIGHT))
    command = arguments("harmed", good, WRONG, train__eval_every=60, train__keep_every=10)
    cli(*command)
    record = record_of(harmed)
    assert record["best"] == {"step": 0} | record["start"]
    assert record["best"]["accuracy"] == record_of(good)["best"]["accuracy"]
    assert "the model is that of step 0" in cli.stderr
    assert same_weights(harmed, good)

    # As a stop before the first validation leaves it.
    for step in range(20, 61, 10):
        shutil.rmtree(harmed / f"checkpoints/{step}")
    (harmed / "run.json").write_text(json.dumps(record | {"finished": False, "best": None}))
    cli(*command)
    assert "Resuming from the checkpoint at step 10" in cli.stderr
    assert record_of(harmed)["best"] == record["best"]
    assert same_weights(harmed, good)

    shutil.rmtree(harmed / "model")
    assert "from step 0" in refusal(*command)


def test_an_untrained_head_is_kept_only_if_its_loss_is_lower_too(arguments, trained, cli, tmp_path):
    cli(*arguments("harmed", trained("bert"), WRONG))
    assert record_of(tmp_path / "harmed")["best"]["step"] == 0
    assert not clozejax.load(tmp_path / "harmed").params["head"]["classifier"]["kernel"].any()

    # Nearly all have the first label, which an untrained head always gives. One is mislabelled.
    cows = [record for record in RIGHT if record["label"] == "cow"]
    cli(*arguments("learnt", trained("bert"), RIGHT, cows * 3 + [RIGHT[0] | {"label": "cow"}]))
    record = record_of(tmp_path / "learnt")
    assert record["best"]["step"] > 0
    assert record["best"]["accuracy"] < record["start"]["accuracy"] == 1


def test_a_run_that_fails_at_once_leaves_no_model_to_stop_another(
    arguments, trained, refusal, tmp_path
):
    rates = {"optimizer__learning_rate": 1e30, "optimizer__head_rate": 1e30}
    assert "NaN" in refusal(*arguments("run", trained("bert"), RIGHT, **rates), code=1)
    assert not has_model(tmp_path / "run/model")


def test_a_run_that_was_made_longer_and_failed_at_once_can_go_back(
    arguments, trained, cli, tmp_path, monkeypatch
):
    cli(*arguments("run", trained("bert"), RIGHT))
    finished = record_of(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("clozejax.runs.run.fit", lambda *_, **__: 1 / 0)
        cli(*arguments("run", trained("bert"), RIGHT, train__steps=100_000))
    cli(*arguments("run", trained("bert"), RIGHT))
    assert record_of(tmp_path / "run") == finished


@pytest.mark.long
def test_the_middle_run_of_a_default_sweep_is_the_default_run(trained, tmp_path):
    many = [{"text": f"The cat {n}", "label": f"class {n % 40}"} for n in range(80)]
    inputs = "finetune:classify", trained("bert"), many, many
    keys = {"train.steps": 1, "data.max_length": 24}
    clozejax.train(*inputs, tmp_path / "run", keys)
    clozejax.sweep(*inputs, tmp_path / "sweep", keys, seeds=[0])
    alone = json.loads((tmp_path / "run/config.json").read_text())["optimizer"]
    middle = tmp_path / f"sweep/rate-{alone['learning_rate']:g}-seed-0/config.json"
    assert json.loads(middle.read_text())["optimizer"] == alone
    assert alone["head_rate"] > 1e-3

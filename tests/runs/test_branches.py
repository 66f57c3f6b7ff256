"""`resume_from`, the `wsd` schedule, runs that are made longer, and the average of the weights."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest

import clozejax
from clozejax.runs.setup import set_up
from clozejax.spec.reading import to_json
from clozejax.spec.resolve import resolve
from clozejax.store.saved import read_weights
from tests import samples
from tests.runs.test_finetuning import same_weights
from tests.runs.test_runs import assert_same_run, cut_back
from tests.samples import logged, train_arguments

HOLD = {"optimizer__schedule": "wsd", "optimizer__decay": 0, "optimizer__warmup": 4}
HOLD |= {"train__steps": 30, "train__keep_every": 10, "train__log_every": 4}


def branch(parent, workdir, preset="cloze:tiny", **changes):
    flags = [f"--config.{name.replace('__', '.')}={value}" for name, value in changes.items()]
    return ["--config", preset, "--workdir", workdir, f"--config.resume_from={parent}", *flags]


def rates(workdir):
    return [line["learning_rate"] for line in logged(workdir)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("cloze", {"train__average": 0.9, "optimizer__final_rate": 1e-5}),
        pytest.param("bert", {}, marks=pytest.mark.ci),
        pytest.param("xlnet", {}, marks=pytest.mark.ci),
    ],
)
def test_a_branched_decay_is_exactly_the_decay_that_was_planned(
    preset, keys, corpus, cli, tmp_path
):
    held, planned, branched = (tmp_path / name for name in ("held", "planned", "branched"))
    decay = {"optimizer__decay": 12, "train__steps": 24}
    cli(*train_arguments(preset, corpus, held, **HOLD | keys))
    cli(*train_arguments(preset, corpus, planned, **HOLD | keys | decay))
    command = branch(f"{held}@10", branched, f"{preset}:tiny", **decay)
    cli(*command)
    assert logged(branched) == logged(planned)[2:]
    assert len(set(rates(held))) == 1 and rates(branched)[-1] < rates(held)[-1] / 10
    assert same_weights(branched, planned)

    # Once it has a checkpoint, it needs its parent no more.
    shutil.rmtree(held)
    cut_back(branched, tmp_path / "killed", 20)
    cli(*branch(f"{held}@10", tmp_path / "killed", f"{preset}:tiny", **decay))
    assert_same_run(tmp_path / "killed", branched)


@pytest.mark.long
def test_a_branch_may_change_the_data_the_shapes_and_the_masking(trained, corpus, cli, tmp_path):
    (tmp_path / "more.txt").write_text(samples.prose(100, seed=5))
    changes = {"data__train": f"{corpus},{tmp_path / 'more.txt'}", "data__weights": "1,3"}
    changes |= {"data__max_length": 48, "train__batch_size": 4, "objective__mask_share": 0.4}
    changes |= {"train__steps": 44, "train__average": 0.5, "optimizer__schedule": "wsd"}
    cli(*branch(f"{trained('bert')}@40", tmp_path / "run", "bert:tiny", **changes))
    lines, before = logged(tmp_path / "run"), logged(trained("bert"))[39]
    assert [line["step"] for line in lines] == [41, 42, 43, 44]
    assert before["tokens"] < lines[0]["tokens"] <= before["tokens"] + 4 * 48
    assert lines[0]["param_norm"] == pytest.approx(before["param_norm"], rel=0.01)
    assert "valid_loss/more.txt" in lines[-1]
    progress = json.loads((tmp_path / "run/checkpoints/44/progress/metadata").read_text())
    assert progress["knobs"]["mask_share"] == 0.4


def test_a_branch_on_new_text_does_not_count_its_parents_steps_as_epochs(trained, tmp_path):
    (text := tmp_path / "more.txt").write_text(samples.prose(100, seed=5))
    keys = {"resume_from": f"{trained('bert')}@40", "data.train": str(text), "train.steps": 43}
    setup = set_up(resolve("bert:tiny", keys), tmp_path / "run", on_devices=False)
    assert setup.epochs == pytest.approx(3 / setup.batches.steps_per_epoch)


def test_a_branch_that_cannot_work_is_refused(trained, refusal, tmp_path):
    parent = trained("cloze")
    for name, changes, cause in [
        (f"{parent}@7", {"train__steps": 99}, "no checkpoint at step 7"),
        (f"{parent}@40", {"train__steps": 40}, "would end at step 40"),
        (f"{parent}@40", {"model__width": 64}, "keeps model.width"),
        (f"{parent}@40", {"optimizer__name": "sgd"}, "keeps optimizer.name"),
        (f"{parent}@40", {"init_from": parent}, "init_from cannot be set"),
        (parent / "model", {}, "neither a run's workdir"),
    ]:
        assert cause in refusal(*branch(name, tmp_path / "run", **changes))
    assert "is for pretraining" in refusal(*branch(parent, tmp_path / "run", "finetune:tag"))
    assert not (tmp_path / "run/run.json").exists()


def test_a_decay_that_is_longer_than_its_branch_starts_from_the_peak(corpus, cli, tmp_path):
    cli(*train_arguments("cloze", corpus, tmp_path / "held", **HOLD | {"train__steps": 10}))
    keys = {"train__steps": 14, "optimizer__decay": 0.5, "train__log_every": 1}
    cli(*branch(tmp_path / "held", tmp_path / "run", **keys))
    assert np.divide(rates(tmp_path / "run"), 0.01) == pytest.approx([1, 0.75, 0.5, 0.25])


def test_a_branch_has_its_parents_keys_at_its_start_and_at_each_restart(tmp_path):
    keys = {"data.train": "web/,books/", "data.weights": "3,1", "data.max_length": 2048}
    keys |= {"data.examples": "paragraph", "train.batch_size": 4, "data.cache": "gs://b/cache"}
    parent = resolve("cloze:tiny", keys | {"init_from": "model"}).changed({"preset": ""})
    (tmp_path / "config.json").write_text(to_json(parent))
    record = {"format_version": 3, "description": {}, "data": {}, "steps": 9, "finished": True}
    (tmp_path / "run.json").write_text(json.dumps(record))

    moved = {"resume_from": tmp_path, "data.train": "/new/web,/new/books"}
    for config in ("cloze:tiny", tmp_path / "config.json"):
        spec = resolve(config, moved)
        assert spec.data == parent.changed({"data.train": moved["data.train"]}).data
        assert (spec.train.batch_size, spec.init_from) == (4, "")
        assert resolve(config, moved, stored=spec.flat()) == spec
    assert not resolve("cloze:tiny", moved | {"data.train": "web,code"}).data.weights
    decay = resolve("cloze:tiny_decay", moved)
    assert (decay.length, decay.train.steps, decay.optimizer.decay) == (2048, 2000, 400)


def test_init_from_goes_on_in_the_same_corpus_and_starts_another_at_its_start(
    trained, corpus, tmp_path
):
    def batches(loaded=None, **keys):
        keys = {name.replace("__", "."): value for name, value in keys.items()}
        spec = resolve(trained("cloze") / "config.json", keys)
        return set_up(spec, tmp_path / "run", loaded=loaded, on_devices=False).batches

    def first(batches, step=0):
        return batches.at(step, range(8))["tokens"].tolist()

    parent, last = batches(), logged(trained("cloze"))[-1]["step"]
    assert first(batches(init_from=f"{trained('cloze')}@40")) == first(parent, 40) != first(parent)
    for name in (trained("cloze"), trained("cloze") / "model"):
        assert first(batches(init_from=name)) == first(parent, last)
    loaded = clozejax.load(f"{trained('cloze')}@40")._saved
    assert first(batches(loaded, init_from="<a model>")) == first(parent, 40)
    (tmp_path / "other.txt").write_text(samples.prose(50, seed=3))
    other = batches(init_from=trained("cloze"), data__train=tmp_path / "other.txt")
    assert other.source_of(0, 0) == (0, 0)


@pytest.mark.long
def test_a_finished_run_that_is_made_longer_warms_up_again(trained, corpus, cli, tmp_path):
    shutil.copytree(trained("cloze"), tmp_path / "run")
    before = len(rates(tmp_path / "run"))
    cli(*train_arguments("cloze", corpus, tmp_path / "run", train__steps=2 * before))
    assert "warms up again" in cli.stderr
    every = rates(tmp_path / "run")
    rises = np.diff(every)
    assert 0 < rises[before - 1 :].max() <= 1.001 * rises[: before - 1].max()
    assert max(every[before:]) > 0.8 * max(every)

    # A kill before its next checkpoint changes nothing.
    cut_back(tmp_path / "run", tmp_path / "killed", before)
    cli(*train_arguments("cloze", corpus, tmp_path / "killed", train__steps=2 * before))
    assert_same_run(tmp_path / "killed", tmp_path / "run")


def test_the_model_is_the_average_of_the_weights_and_training_is_as_it_was(corpus, cli, tmp_path):
    keys = {"train__steps": 3, "train__keep_every": 1}
    cli(*train_arguments("cloze", corpus, tmp_path / "plain", **keys))
    cli(*train_arguments("cloze", corpus, tmp_path / "mean", train__average=0.9, **keys))
    plain, mean = logged(tmp_path / "plain"), logged(tmp_path / "mean")
    assert [x["loss"] for x in mean] == pytest.approx([x["loss"] for x in plain], rel=1e-6)
    assert mean[-1]["valid_loss"] != pytest.approx(plain[-1]["valid_loss"], rel=1e-4)
    steps = [read_weights(tmp_path / f"mean/checkpoints/{step}/params") for step in (1, 2, 3)]
    expected = jax.tree.map(lambda *x: np.average(x, 0, [0.81, 0.9, 1]), *steps)
    for name in ("mean", "mean@3"):
        params = clozejax.load(tmp_path / name).params
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), params, expected)


@pytest.mark.ci
@pytest.mark.parametrize("family", ["cloze", "modernbert"])
def test_the_three_stages_of_a_recipe_follow_one_another(family, corpus, cli, tmp_path):
    small = {"model__width": 16, "model__layers": 1, "model__ffn_width": 16}
    small |= {"data__train": corpus, "tokenizer__vocab_size": 330, "train__log_every": 1}
    cli(*branch("", tmp_path / "1", f"{family}:tiny_stable", train__steps=20, **small))
    cli(*branch(tmp_path / "1", tmp_path / "2", f"{family}:tiny_long", train__steps=24))
    decay = {"train__steps": 30, "optimizer__decay": 6}
    cli(*branch(tmp_path / "2", tmp_path / "3", f"{family}:tiny_decay", **decay))
    lines = [line for stage in "123" for line in logged(tmp_path / stage)]
    assert [line["step"] for line in lines] == list(range(1, 31))
    assert len({line["learning_rate"] for line in lines[:25]}) == 1
    assert all(a > b for a, b in itertools.pairwise(rates(tmp_path / "3")))
    config = json.loads((tmp_path / "3/config.json").read_text())
    assert (config["data"]["max_length"], config["train"]["batch_size"]) == (256, 8)
    assert config["model"]["width"] == 16


@pytest.mark.parametrize("size", ["cloze:tiny", "cloze:base", "cloze:large", "modernbert:base"])
def test_a_recipe_has_the_tokens_of_its_preset_and_decays_only_in_its_last_stage(size):
    whole, stable, long, decay = (
        resolve(size + stage, needs_data=False) for stage in ("", "_stable", "_long", "_decay")
    )
    assert decay.train.steps == whole.train.steps == long.train.steps + decay.optimizer.decay
    assert stable.optimizer.decay == long.optimizer.decay == 0
    assert long.length * long.train.batch_size == whole.length * whole.train.batch_size

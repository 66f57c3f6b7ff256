"""Packing changes what a training step costs, and not what it computes."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import clozejax
from clozejax.corpus.balanced_batches import BalancedBatches, Packing
from clozejax.devices.mesh import build_mesh
from clozejax.families import build_encoder, family_of
from clozejax.io.find import as_data
from clozejax.io.options import ReadOptions
from clozejax.problem import mean_loss
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from clozejax.tasks import TASKS
from clozejax.tasks.data import read_task_data
from clozejax.tasks.settings import TaskSettings
from clozejax.text.template import Template, stack_rows
from clozejax.training.optimizer import OptimizerSettings
from clozejax.training.step import Trainer
from tests import samples
from tests.runs.test_runs import cut_back
from tests.tasks import sets

ci = pytest.mark.ci
PAIRS = [{"anchor": f"The {a}", "positive": f"{samples.SOUNDS[a]} {b}"} for a, b in sets.CASES]


def task_and_instances(name, head, family, tokenizer, dropout=0.0):
    kind, records = TASKS[name], PAIRS if name == "embed" else sets.records(name)
    data = read_task_data(kind.reader(ReadOptions()), as_data(records, "train"))
    frozen, pooled = head == "kernels", bool(kind.heads[head].pooled)
    settings = TaskSettings(name, 24, columns=data.columns, head=head, frozen=frozen)
    sizes = {"vocab_size": tokenizer.vocab_size, "layers": 1 + (family == "bert")}
    shape = samples.architecture(family, dropout=dropout, **sizes).for_task(pooled, frozen)
    template = Template(family_of(shape).template, tokenizer.specials)
    task = kind(build_encoder(shape), template, kind.configure(settings, data.train), dropout)
    return task, task.encode(tokenizer, data.train)[::2][:7]


def packed_batches(task, instances, sequences=3):
    def row(index, length):
        return task.row(instances[index].inputs, length)

    lengths = [instance.length for instance in instances]
    return BalancedBatches(lengths, row, 8, 0, Packing(sequences, 4, (3 * max(lengths),)))


@pytest.mark.parametrize(
    ("name", "head", "family"),
    [
        ("classify", "linear", "bert"),
        ("choice", "linear", "two_tower"),
        ("embed", "none", "mpnet"),
        ("tag", "linear", "modernbert"),
        pytest.param("classify", "linear", "modernbert", marks=ci),
        pytest.param("regress", "mean", "two_tower", marks=ci),
        pytest.param("tag", "crf", "bert", marks=ci),
        pytest.param("parse", "chart", "two_tower", marks=ci),
        pytest.param("qa", "linear", "deberta", marks=ci),
        pytest.param("qa", "xlnet", "xlnet", marks=ci),
        pytest.param("rank", "linear", "xlnet", marks=ci),
        pytest.param("rank", "kernels", "two_tower", marks=ci),
    ],
)
def test_loss_and_gradients_are_those_of_padded_rows(name, head, family, tokenizer):
    task, instances = task_and_instances(name, head, family, tokenizer)
    padded = stack_rows([task.row(x.inputs, max(x.length for x in instances)) for x in instances])
    # The fourth sequence is empty, as on a mesh with more devices than sequences.
    packed = packed_batches(task, instances).at(0, range(4))

    @jax.jit
    @jax.value_and_grad
    def loss(params, batch):
        keys = samples.row_keys(len(batch["tokens"]))
        return mean_loss(task.loss(params, (), batch, keys, {})[0])

    params = samples.random_params(task)
    if name == "parse":
        # Its head is four times as wide as the encoder, and would magnify rounding.
        params["head"] = jax.tree.map(lambda x: x / 2, params["head"])
    expected = loss(params, padded)
    assert max(abs(x).max() for x in jax.tree.leaves(expected[1])) > 1e-3
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5),
        loss(params, packed),
        expected,
    )


def batches_for(task, start, records, tmp_path, **keys):
    keys = {"init_from": str(start), "train.epochs": 1, "data.max_length": 128} | keys
    sources = {f"data.{name}": as_data(records, name) for name in ("train", "valid")}
    return set_up(resolve(f"finetune:{task}", keys, sources=sources), tmp_path).batches


def test_a_run_packs_texts_of_many_lengths_but_not_equal_ones_nor_a_parsers(trained, tmp_path):
    start, sizes = trained("cloze"), np.random.default_rng(0).integers(1, 30, 200).tolist()
    varied = [{"text": "The" + " cat" * size, "label": size % 2} for size in sizes]
    equal = [{"text": "The" + " cat" * 29, "label": size % 2} for size in sizes]
    trees = [{"tree": f"(S (D The) {'(N cat) ' * size})"} for size in sizes]
    runs = [("classify", varied, {}), ("classify", equal, {}), ("parse", trees, {})]
    runs += [("classify", varied, {"train.pack": False}), ("parse", trees, {"train.pack": True})]
    found = [batches_for(task, start, rows, tmp_path, **keys) for task, rows, keys in runs]
    assert [isinstance(x, BalancedBatches) for x in found] == [True, False, False, False, True]


@pytest.mark.long
@pytest.mark.parametrize("task", ["classify", pytest.param("embed", marks=ci)])
def test_a_packed_run_resumes_in_its_stored_shapes_with_any_accumulation(
    task, trained, cli, tmp_path, monkeypatch
):
    data = sets.write(tmp_path / "data.jsonl", sets.records("classify"))
    keys = {"train__steps": 6, "train__checkpoint_every": 3, "train__pack": True}
    keys |= {"train__batch_size": 10, "optimizer__epsilon": 1e-4}
    cli(*sets.arguments(task, trained("bert"), data, tmp_path / "whole", **keys))
    assert json.loads((tmp_path / "whole/run.json").read_text())["packing"]["sequences"] < 10
    cut_back(tmp_path / "whole", tmp_path / "resumed", 3)
    monkeypatch.setattr("clozejax.runs.finetuning.choose_packing", None)
    keys |= {"train__accumulate": 10}
    cli(*sets.arguments(task, trained("bert"), data, tmp_path / "resumed", **keys))
    whole, resumed = (
        [line["loss"] for line in samples.logged(tmp_path / x)] for x in ("whole", "resumed")
    )
    assert len(whole) == 6 and resumed == pytest.approx(whole, rel=1e-4)


@pytest.mark.long
def test_a_second_run_of_the_same_shapes_compiles_nothing(trained, corpus, caplog):
    records, start = sets.records("classify"), trained("bert")

    def train_both(seed, learning_rate):
        keys = {"seed": seed, "optimizer.learning_rate": learning_rate, "train.steps": 3 + seed}
        tuned = clozejax.train("finetune:classify", start, records, records, overrides=keys)
        keys |= {"train.batch_size": 8, "data.max_length": 32, "train.eval_batches": 1}
        clozejax.train("adapt", start, corpus, overrides=keys)
        return tuned.history[-1]["learning_rate"]

    first = train_both(0, 1e-3)
    with jax.log_compiles():
        second = train_both(1, 2e-3)
    assert not [text for text in caplog.messages if "ompil" in text]
    assert first != second


def test_a_plug_ins_task_is_not_packed_and_shares_no_compiled_step(tokenizer):
    """Its code may have changed since the last run, or may not expect a packed batch."""

    class Mine(TASKS["classify"]):
        pass

    ours, _ = task_and_instances("classify", "linear", "bert", tokenizer)
    for task, is_ours in ((ours, True), (Mine(**vars(dataclasses.replace(ours))), False)):
        first, second = (
            Trainer.of(task, OptimizerSettings(), 1, build_mesh(1, 1, 1), 4) for _ in range(2)
        )
        assert (first.update is second.update) == task.gains_from_packing == is_ours

"""A restart checks `init_from` before it trains, as it checks the data."""

import dataclasses
import shutil

import jax
import pytest

from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import write_model
from tests import samples


@pytest.fixture
def command(trained, corpus, tmp_path):
    write_model(tmp_path / "start", open_model(trained("bert")))

    def arguments(preset, steps):
        keys = {"init_from": tmp_path / "start", "data.train": corpus, "data.max_length": 32}
        keys |= {"data.hold_out": 0.1, "train.steps": steps, "train.eval_batches": 1}
        flags = [f"--config.{key}={value}" for key, value in keys.items()]
        return [f"--config={preset}", f"--workdir={tmp_path / 'run'}", *flags]

    return arguments


@pytest.mark.long
def test_changed_weights_are_refused_and_missing_ones_are_not_missed(
    command, cli, refusal, tmp_path
):
    cli(*command("adapt", 2))
    start = open_model(tmp_path / "start")
    params = jax.tree.map(lambda x: x * 1.01, start.params)
    write_model(tmp_path / "start", dataclasses.replace(start, params=params))
    for steps in (2, 3):
        assert "began from another model" in refusal(*command("adapt", steps))
    shutil.rmtree(tmp_path / "start")
    cli(*command("adapt", 3))
    assert samples.logged(tmp_path / "run")[-1]["step"] == 3


def test_a_conversion_without_its_original_is_refused_before_it_trains(
    command, cli, refusal, tmp_path
):
    cli(*command("convert", 2))
    shutil.rmtree(tmp_path / "start")
    cli(*command("convert", 2))
    assert "no such model" in refusal(*command("convert", 3))
    assert RunRecord.read(tmp_path / "run").steps == 2


def test_a_changed_architecture_is_refused(command, cli, refusal, tmp_path):
    cli(*command("adapt", 2))
    start = open_model(tmp_path / "start")
    architecture = dataclasses.replace(start.config.architecture, activation="relu")
    description = dataclasses.replace(start.config, architecture=architecture)
    write_model(tmp_path / "start", dataclasses.replace(start, config=description))
    assert "began from another model" in refusal(*command("adapt", 2))


def test_data_that_a_stored_runs_keys_cannot_read_is_refused_as_other_data(
    command, cli, refusal, tmp_path
):
    cli(*command("adapt", 2))
    message = refusal(*command("adapt", 2), f"--config.data.train={tmp_path / 'none.txt'}")
    assert "For other data, choose a new --workdir" in message

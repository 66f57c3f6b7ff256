"""A restart keeps the stored value of each key that the user did not set."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from ml_collections import ConfigDict

import clozejax
from clozejax.config import load_config
from clozejax.main import main
from clozejax.runs.workdir import Workdir
from clozejax.spec import reading
from clozejax.spec.resolve import resolve
from tests.runs.test_runs import cut_back
from tests.samples import ROOT, logged, train_arguments
from tests.store.test_released import command_of, third  # noqa: F401

LATER = """
released = get_config

def get_config(variant="tiny"):
    config = released(variant)
    config.model.update(attention_dropout=0.25, activation="silu")
    config.train.update(loss_chunks=3, batch_size=6, steps=None, epochs=7)
    config.optimizer.update(beta2=0.9, weight_decay=0.3, adapt_rate=0.07, head_rate=0.02)
    config.data.hold_out = 0.3
    return config
"""


@pytest.fixture
def change_presets(tmp_path_factory, monkeypatch):
    def change():
        folder = shutil.copytree(ROOT / "configs", tmp_path_factory.mktemp("later") / "configs")
        for name in ("cloze", "finetune"):
            with (folder / f"{name}.py").open("a") as file:
                file.write(LATER)
        presets = {path.stem: path for path in folder.glob("*.py")}
        monkeypatch.setattr(reading, "_presets", lambda: presets)

    return change


def test_a_run_resumes_by_its_command_as_if_the_preset_had_not_changed(
    trained, corpus, cli, refusal, tmp_path, change_presets
):
    workdir = cut_back(trained("cloze"), tmp_path / "run", 100)
    command, before = train_arguments("cloze", corpus, workdir), Workdir(workdir).spec()
    prepared = cli("prepare", *command)
    change_presets()
    assert cli("prepare", *command) == prepared
    # The user's own word counts, even where it is what the preset now says.
    assert "beta2=0.98, not 0.9" in refusal(*command, "--config.optimizer.beta2=0.9")
    cli(*command)
    assert logged(workdir) == logged(trained("cloze"))
    assert Workdir(workdir).spec().changed({"data.train": ""}) == before.changed({"data.train": ""})


def test_another_preset_is_refused_and_another_spelling_is_not(trained, corpus, refusal):
    _, _, *flags = train_arguments("cloze", corpus, trained("cloze"))
    other = ["--config", "cloze:large", *flags]
    assert "model.heads=2, not 16" in refusal("prepare", *other)
    assert resolve("cloze", needs_data=False).preset == "cloze:tiny"


def test_a_file_or_a_configdict_sets_only_what_it_assigns(tmp_path, change_presets):
    file = tmp_path / "mine.py"
    file.write_text(
        "import copy\nfrom clozejax.config import load_config\ndef get_config():\n"
        "    config = copy.deepcopy(load_config('cloze:tiny', {'data.train': 'a', 'seed': 5}))\n"
        "    config.optimizer.update(momentum=0.5)\n    return config\n"
    )
    before = resolve(file)
    change_presets()
    assert resolve(file).optimizer.beta2 == 0.9
    assert resolve(file, stored=before.flat()) == before
    config = load_config(str(file))
    assert resolve(config, stored=before.flat()) == before
    assert config == ConfigDict(config.to_dict())

    stored = before.flat() | {"seed": 1, "optimizer.momentum": 0.1}
    changed = copy.deepcopy(config)
    changed.optimizer.beta2 = 0.9
    for source, beta2 in ((file, 0.98), (config, 0.98), (changed, 0.9), (config.to_dict(), 0.9)):
        spec = resolve(source, stored=stored)
        assert (spec.seed, spec.optimizer.momentum, spec.optimizer.beta2) == (5, 0.5, beta2)


@pytest.mark.parametrize(
    ("preset", "first", "second", "key", "expected"),
    [
        ("cloze", {"train.steps": 9}, {"train.epochs": 2}, "train.steps", None),
        ("cloze", {"train.steps": 9000}, {}, "train.steps", 9000),
        ("cloze", {"mesh.fsdp": 4}, {}, "mesh.fsdp", 1),
        ("cloze", {}, {"optimizer.adapt_rate": 0.5}, "optimizer.learning_rate", 0.5),
        (
            "finetune",
            {"task.frozen": True, "optimizer.head_rate": 0.1},
            {"optimizer.head_rate": 0.2},
            "optimizer.learning_rate",
            0.2,
        ),
    ],
)
def test_a_stored_value_hides_nothing_that_the_user_asks_for(preset, first, second, key, expected):
    keys = {"data.train": "a", "init_from": "model"}
    stored = resolve(preset, keys | first).flat()
    assert resolve(preset, keys | second, stored=stored)[key] == expected


@pytest.mark.long
@pytest.mark.usefixtures("third")
def test_runs_of_an_earlier_release_keep_their_values_in_python(change_presets, refusal):
    _, _, _, workdir, *flags = command_of("interrupted")
    other = refusal("--config", "cloze_paper:bpe_tiny", "--workdir", workdir, *flags)
    assert "model.positions='rotary', not 'sinusoidal'" in other
    before = Workdir(Path(workdir))
    stored = before.spec()
    change_presets()
    overrides = dict(flag.removeprefix("--config.").split("=") for flag in flags)
    clozejax.train("cloze:tiny", workdir=workdir, overrides=overrides)
    assert before.spec() == stored.changed({"preset": "cloze:tiny"})
    assert logged(before.path)[-1]["step"] == 8


@pytest.mark.long
def test_a_sweep_keeps_its_values_and_its_rates_also_for_runs_yet_to_start(
    third,  # noqa: F811
    change_presets,
    monkeypatch,
):
    command = [x for x in command_of("sweep") if x not in ("--rates", "0.03,0.001")]
    command = [*command, "--workdir", "new", "--config.train.steps=2"]
    assert main(command) == 0
    first, *others = runs = sorted((third / "new").glob("rate-*"))
    expected = [json.loads((run / "config.json").read_text()) for run in runs]
    for run in others:
        shutil.rmtree(run)
    change_presets()
    monkeypatch.setattr("clozejax.spec.learning_rate._RELATIVE_STEP", 0.123)
    assert main(command) == 0
    assert sorted(first.parent.glob("rate-*")) == runs
    assert [json.loads((run / "config.json").read_text()) for run in runs] == expected

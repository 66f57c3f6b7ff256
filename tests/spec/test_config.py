import dataclasses
import re
from pathlib import Path

import pytest

from clozejax.config import default_config, load_config
from clozejax.errors import InputError
from clozejax.spec.keys import KEYS
from clozejax.spec.learning_rate import LearningRates, choose_learning_rates
from clozejax.spec.reading import default_workdir, flatten, to_json
from clozejax.spec.resolve import resolve
from tests.samples import ROOT

DATA = {"data.train": "unread"}
PRESETS = ["demo", "cloze_paper:bpe_tiny", "cloze_paper:bpe_large"]
PRESETS += [f"cloze_paper:cnn_{size}" for size in ("tiny", "base", "large")]
PRESETS += [f"cloze:{size}" for size in ("tiny", "small", "base", "large")]
PRESETS += [f"{name}:{size}" for name in ("bert", "xlnet") for size in ("tiny", "base", "large")]
PRESETS += ["bert:tiny_tuned", "bert:base_paper", "bert:large_paper"]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_has_every_key_and_survives_json(preset, tmp_path):
    config = load_config(preset, DATA)
    assert dict(flatten(config)).keys() == KEYS.keys()
    (tmp_path / "config.json").write_text(to_json(resolve(config)))
    assert load_config(str(tmp_path / "config.json")) == config


def test_a_users_file_may_give_only_the_keys_it_changes(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def get_config(width): return {'model': {'width': int(width)}}")
    assert load_config(f"{file}:64", DATA).model.width == 64
    assert default_workdir(f"{file}:64") == Path("runs/mine-64")
    assert default_workdir("demo") == Path("runs/demo")


def test_overriding_steps_or_epochs_clears_the_other():
    train = load_config("cloze:tiny", DATA | {"train.epochs": "2"}).train
    assert (train.steps, train.epochs) == (None, 2)
    train = load_config("adapt", DATA | {"train.steps": "1e3"}).train
    assert (train.steps, train.epochs) == (1000, None)


def test_a_preset_lowers_its_rate_for_a_trained_model_unless_one_is_given():
    keys = DATA | {"init_from": "model"}
    assert load_config("bert:tiny", keys).optimizer.learning_rate == 2e-4
    keys["optimizer.learning_rate"] = "0.5"
    assert load_config("bert:tiny", keys).optimizer.learning_rate == 0.5


@pytest.mark.parametrize(
    ("preset", "keys", "message"),
    [
        ("cloze:tiny", {"train.setps": 1}, "Did you mean train.steps?"),
        ("cloze:tiny", {"train.learning_rate": 1}, "Did you mean optimizer.learning_rate?"),
        ("cloze:tiny", {"model.heads": 3}, "model.heads=3 must divide model.width=128"),
        ("cloze:tiny", {"train.steps": "2.5"}, "train.steps must be a whole number"),
        ("cloze:tiny", {"model.dropout": "nan"}, "model.dropout must be at least 0 and below 1"),
        ("cloze:tiny", {"train.accumulate": 5}, "train.accumulate=5 must divide"),
        ("cloze:tiny", {"train.precision": "half"}, "train.precision must be one of"),
        ("cloze:tiny", {"mesh.fsdp": -1}, "one may be -1"),
        ("cloze:tiny", {"data.train": ""}, "data.train is not set"),
        ("cloze:tiny", {"objective.name": "masked"}, "does not train a two_tower"),
        ("cloze:tiny", {"init_from": "x", "model.width": 8}, "model.width cannot be set with"),
        ("bert:base", {"objective.memory": 8}, "objective.memory needs XLNet"),
        ("bert:base", {"data.max_length": 600}, "model.max_positions=512"),
        ("cloze:tiny", {"model.characters": 8}, "tokenizer.kind=word"),
        ("cloze:tiny", {"model.cutoffs": "20,10"}, "model.cutoffs must be rising"),
        ("cloze:tiny", {"tuner.name": "gp_ts"}, "tunes masking"),
        ("cloze:huge", {}, "only tiny, small, base, large"),
        ("clooze", {}, "Did you mean cloze?"),
    ],
)
def test_a_mistake_is_refused_by_name(preset, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(preset, DATA | keys)


def test_the_manual_lists_every_key_with_its_meaning():
    manual = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([\w.]+)` \|.*\| (.*) \|$", manual, re.MULTILINE))
    assert {name: rows.get(name) for name in KEYS} == {n: key.meaning for n, key in KEYS.items()}


def test_a_frozen_encoder_leaves_one_rate_which_is_the_heads():
    keys = DATA | {"init_from": "model", "task.frozen": True}
    for given, expected in (({}, 1e-3), ({"optimizer.learning_rate": 0.1}, 0.1)):
        optimizer = load_config("finetune:tag", keys | given).optimizer
        assert (optimizer.learning_rate, optimizer.head_rate) == (expected, None)


@pytest.mark.parametrize(
    ("loaded_with", "lines", "expected"),
    [
        ({}, ["config.optimizer.learning_rate = 1e-5"], 1e-5),
        ({}, ["config.optimizer.update(learning_rate=1e-2)"], 1e-2),
        ({}, ["config.optimizer.learning_rate *= 2"], 2e-2),
        ({"init_from": "model"}, ["config.optimizer.learning_rate = 1e-5"], 1e-5),
        ({}, ["config.optimizer.update(learning_rate=0.5, adapt_rate=0.25)"], 0.25),
        ({}, [], 1e-3),
    ],
)
def test_a_files_own_rate_beats_its_presets_adapt_rate(tmp_path, loaded_with, lines, expected):
    lines = [f"config = load_config('cloze:tiny', {DATA | loaded_with})", *lines]
    body = "; ".join([*lines, "config.init_from = 'model'", "return config"])
    file = tmp_path / "mine.py"
    file.write_text(f"from clozejax.config import load_config\ndef get_config(): {body}")
    assert resolve(file).optimizer.learning_rate == expected


def test_no_whole_number_may_be_huge_and_no_number_infinite():
    for name, key in KEYS.items():
        for value in {int: ["1e30", 10**400], float: ["inf", "1e999"]}.get(key.kind, []):
            with pytest.raises(InputError, match=re.escape(f"{name} must be")):
                resolve("adapt", DATA | {name: value})
    # `plan` itself would run out of memory.
    for name in ("model.width", "model.ffn_width"):
        with pytest.raises(InputError, match=f"{name} must be"):
            resolve("cloze:tiny", DATA | {name: 2 * 10**9})


def test_resolving_changes_no_config_and_gives_a_frozen_value():
    config = default_config()
    spec = resolve(config, DATA)
    assert config == default_config()
    assert (spec.objective.name, spec.length, spec.optimizer.learning_rate) == ("cloze", 128, 1e-3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.train.steps = 1


def test_a_tasks_own_head_rate_replaces_the_presets_but_never_the_users():
    def head_rate(keys):
        spec = resolve("finetune:classify", DATA | {"init_from": "model"} | keys)
        return choose_learning_rates(spec, LearningRates(1e-4, 0.02)).optimizer.head_rate

    assert head_rate({}) == 0.02
    assert head_rate({"optimizer.head_rate": 1e-3}) == 1e-3
    assert head_rate({"optimizer.learning_rate": 1e-4}) == 1e-3


@pytest.mark.parametrize("given", [200, "200"])
def test_words_may_be_added_to_the_tokenizer_that_a_model_brings(given):
    spec = resolve("adapt", DATA | {"init_from": "model", "tokenizer.add_words": given})
    assert spec.tokenizer.add_words == "200"


def test_unsetting_the_epochs_keeps_the_steps_and_a_column_may_be_a_number():
    spec = resolve("cloze:tiny", DATA | {"train.epochs": None, "data.text_column": 2})
    assert (spec.train.steps, spec.data.text_column) == (2000, "2")

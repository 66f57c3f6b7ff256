import re
from pathlib import Path

import pytest

from clozejax.config import default_workdir, flatten, load_config, to_json
from clozejax.errors import InputError
from clozejax.spec.keys import KEYS
from tests.samples import ROOT

DATA = {"data.train": "unread"}
PRESETS = ["demo", "cloze_paper:bpe_tiny", "cloze_paper:bpe_large"]
PRESETS += [f"cloze_paper:cnn_{size}" for size in ("tiny", "base", "large")]
PRESETS += [f"cloze:{size}" for size in ("tiny", "small", "base", "large")]
PRESETS += [f"{name}:{size}" for name in ("bert", "xlnet") for size in ("tiny", "base", "large")]
PRESETS += ["bert:tiny_tuned"]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_has_every_key_and_survives_json(preset, tmp_path):
    config = load_config(preset, DATA)
    assert dict(flatten(config)).keys() == KEYS.keys()
    (tmp_path / "config.json").write_text(to_json(config))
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

"""Bringing stored JSON up to date, and refusing what this installation cannot open."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import clozejax
from clozejax.disk.ownership import checksums_of
from clozejax.families import FAMILIES
from clozejax.migrations import upgrade_model, upgrade_run
from tests.store.test_released import unpacked

FROM_A_PLUGIN = {
    "family": lambda config: config["architecture"].update(encoder="mine", extra_field=3),
    "objective": lambda config: config.update(objective="mine"),
    "task": lambda config: config.update(task={"name": "mine", "extra_field": 3}),
}


@pytest.mark.parametrize("family", ["two_tower", "bert", "xlnet"])
def test_a_family_s_name_becomes_its_template(family):
    upgraded = upgrade_model({"format_version": 1, "layout": family}, Path("model.json"))
    assert upgraded == {"layout": FAMILIES[family].template}


def test_an_earlier_run_keeps_its_values_and_the_first_reader():
    upgraded = upgrade_run({"format_version": 3, "part_bytes": 7}, Path("run.json"))
    assert (upgraded["part_bytes"], upgraded["reader_version"]) == (7, 1)


def test_the_migrations_import_no_array_library():
    code = "import sys, clozejax.migrations; assert not {'jax', 'numpy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", FROM_A_PLUGIN)
def test_a_model_whose_plugin_is_missing_says_so_and_stays(kind, refusal, tmp_path, monkeypatch):
    run = unpacked(3, tmp_path, monkeypatch) / "finished"
    for path in (run / "run.json", run / "model/model.json"):
        stored = json.loads(path.read_text())
        FROM_A_PLUGIN[kind](stored.get("description", stored))
        path.write_text(json.dumps(stored))
    before = checksums_of(run)

    expected = f"names the {kind} 'mine', which comes from a plug-in that is not installed"
    for source in (run, run / "model"):
        with pytest.raises(clozejax.InputError, match=f"{expected}.*clozejax.plugins"):
            clozejax.load(source)
    assert expected in refusal("report", run, "--out", "page.html")
    assert expected in refusal("train", "--config", run / "config.json", "--workdir", run)
    assert checksums_of(run).items() >= before.items()

"""A folder may have come from anyone. Writing into it changes nothing outside it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from clozejax.disk.atomic import _SIGNED
from clozejax.disk.paths import files_in
from tests.disk.test_every_write import model_in
from tests.store.test_released import command_of, unpacked


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    """A folder beside the targets, which each test must leave as it is."""
    folder = unpacked(3, tmp_path, monkeypatch) / "outside"
    (folder / "new").mkdir(parents=True)
    for name, text in (("diary", "mine"), ("new/diary", "mine"), ("empty", "")):
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


def with_swap(target, plan, new=("diary",)):
    swap = Path(target, ".clozejax-swap")
    (swap / "new").mkdir(parents=True)
    (swap / "signature").write_bytes(_SIGNED)
    (swap / "plan.json").write_text(json.dumps(plan))
    for name in new:
        (swap / "new" / name).parent.mkdir(exist_ok=True)
        (swap / "new" / name).write_text("theirs")
    return swap


@pytest.mark.parametrize("kind", ["orbax", "huggingface"])
def test_a_plan_that_we_did_not_write_is_refused(outside, refusal, kind):
    before = contents(outside)
    plans = [
        {"new": ["diary", str(outside / "diary")], "obsolete": []},
        {"new": ["x/../../outside/diary"], "obsolete": []},
        {"new": ["diary"], "obsolete": ["../outside/diary"]},
        {"new": ["notes"], "obsolete": []},
        {"new": [], "obsolete": []},
        {"new": [1], "obsolete": None},
        ["diary"],
    ]
    for index, plan in enumerate(plans):
        with_swap(f"got-{index}", plan)
        assert "did not write" in refusal("export", "finished", f"got-{index}", "--format", kind)
    assert contents(outside) == before


@pytest.mark.parametrize(
    ("plan", "link", "leads_to"),
    [
        ({"new": ["diary"], "obsolete": ["up/diary"]}, "up", "."),
        ({"new": ["up/diary"], "obsolete": []}, "up", "."),
        ({"new": ["diary"], "obsolete": []}, "diary", "diary"),
        ({"new": ["diary"], "obsolete": []}, ".clozejax-swap/new/diary", "diary"),
        ({"new": ["diary"], "obsolete": []}, ".clozejax-swap/signature", "empty"),
    ],
)
def test_a_plan_is_not_carried_out_through_a_link(outside, refusal, plan, link, leads_to):
    before = contents(outside)
    with_swap("got", plan, plan["new"])
    Path("got", link).unlink(missing_ok=True)
    Path("got", link).symlink_to(outside / leads_to)
    assert "is a link" in refusal("export", "finished", "got")
    assert contents(outside) == before


def moved_out(path, outside):
    """Leaves a link in its place, which leads nowhere if there was nothing."""
    if os.path.exists(path):
        shutil.move(path, outside / "moved")
    Path(path).symlink_to(outside / "moved")
    return contents(outside)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("orbax", x) for x in ("weights", "weights/d", "model.json", ".clozejax-swap")),
        *(("huggingface", x) for x in ("model.safetensors", "config.json")),
        ("onnx", "README.md"),
    ],
)
def test_an_export_is_not_written_through_a_link_inside_it(outside, refusal, kind, name):
    before, old = moved_out(f"{kind}/{name}", outside), model_in(Path(kind))
    assert "is a link" in refusal("export", "finished", kind, "--format", kind)
    assert contents(outside) == before
    assert model_in(Path(kind)) == old


def test_a_link_that_nothing_is_written_through_is_no_obstacle(outside, cli):
    Path("orbax/notes").symlink_to(outside)
    cli("export", "finished", "orbax")
    assert Path("orbax/notes").is_symlink()


@pytest.mark.parametrize(
    "name",
    [
        ".lock",
        "metrics.jsonl",
        "config.json",
        "model",
        "checkpoints/5",
        "tensorboard",
        "report.html",
    ],
)
def test_a_run_is_not_written_through_a_link_inside_its_workdir(outside, refusal, name):
    before = moved_out(f"interrupted/{name}", outside)
    assert "is a link" in refusal(*command_of("interrupted"))
    assert contents(outside) == before


@pytest.mark.parametrize("name", ["sweep.json", "model", ".lock", "rate-0.001-seed-0"])
def test_nor_is_a_sweep(outside, refusal, name):
    before = moved_out(f"interrupted-sweep/{name}", outside)
    assert "is a link" in refusal(*command_of("interrupted-sweep"))
    assert contents(outside) == before


def test_nor_is_a_report_that_the_user_did_not_name(outside, refusal):
    before = moved_out("tagger/report.html", outside)
    assert "is a link" in refusal("report", "tagger")
    assert contents(outside) == before

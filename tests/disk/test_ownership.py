"""What the commands refuse to write over, and what they refuse to read."""

import asyncio
import gc
import os
import resource
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest

import clozejax
from clozejax.cli.runtime import quieten_orbax
from clozejax.disk.atomic import replacing_folder
from clozejax.disk.paths import files_in
from clozejax.store.locate import open_model
from clozejax.store.saved import has_model, read_best, write_run_model
from tests.disk.test_every_write import model_in
from tests.samples import COMMAND, ROOT
from tests.store.test_released import unpacked

FORMATS = pytest.mark.parametrize("kind", ["orbax", "huggingface"])


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    return unpacked(2, tmp_path, monkeypatch)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


@FORMATS
@pytest.mark.parametrize(
    "marker", ["model.json", "config.json", ".partial/x", ".clozejax-swap/signature"]
)
def test_a_name_does_not_make_a_folder_ours(root, refusal, kind, marker):
    for name in (marker, "weights/shard1.bin", "tokenizer.json"):
        (root / "theirs" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "theirs" / name).write_text('{"format": "layers-model", "format_version": 1}')
    before = contents(root / "theirs")
    assert "holds something else" in refusal("export", "finished", "theirs", "--format", kind)
    assert contents(root / "theirs") == before


@pytest.mark.parametrize("kind", ["orbax", "huggingface", "onnx"])
def test_a_file_that_the_user_has_put_in_place_of_ours_is_theirs(root, cli, refusal, kind):
    cli("export", "finished", "out", "--format", kind)
    (root / "mine.json").write_text("{}")
    (root / "out/tokenizer.json").unlink()
    (root / "out/tokenizer.json").symlink_to("../mine.json")
    before = contents(root / "out")
    assert "is in the way" in refusal("export", "finished", "out", "--format", kind)
    assert contents(root / "out") == before


def test_a_file_that_is_foreign_an_input_or_in_a_runs_model_is_refused(root, refusal):
    (root / "mine.html").write_text("<!doctype html>\n<title>clozejax: my notes</title>")
    (root / "finished/report.html").write_text("<p>mine")
    np.save("mine.npy", np.ones((2, 8), np.float32))
    (root / "link.html").symlink_to("page.html")
    (root / "linked").symlink_to("finished/model")
    before = contents(root)
    for command, message in [
        ("score finished lines.txt --html mine.html", "nothing in it shows"),
        ("report finished", "nothing in it shows"),
        ("embed finished lines.txt --out mine.npy", "nothing in it shows"),
        ("embed finished lines.txt --out answers", "nothing in it shows"),
        ("score finished page.html --html link.html", "also an input"),
        ("score finished pa*.html --html page.html", "also an input"),
        ("export export ./export", "also an input"),
        ("export sweep finished/model", "would change the model/"),
        ("export sweep linked --format huggingface", "would change the model/"),
        ("export sweep finished/checkpoints/9", "would change the checkpoints/"),
        ("embed finished lines.txt --out sweep/model/x.npy", "would change the model/"),
    ]:
        assert message in refusal(*command.split()), command
    with pytest.raises(clozejax.InputError, match="would change the model/"):
        clozejax.load("sweep").save("finished/model")
    assert contents(root) == before


def test_a_target_that_is_a_link_is_followed_and_stays_a_link(root, cli):
    links = {"latest": "export", "link.html": "new/page.html"}
    for link, target in links.items():
        (root / link).symlink_to(root / target)
    cli("export", "finished", "latest")
    cli("report", "finished", "--out", "link.html")
    assert all((root / link).is_symlink() for link in links)
    assert model_in(root / "export") == model_in(root / "finished") is not None
    assert "Training loss" in (root / "new/page.html").read_text("utf-8")


@FORMATS
@pytest.mark.parametrize("mask", [0o002, 0o077])
def test_modes_follow_the_umask(root, cli, kind, mask):
    before = os.umask(mask)
    try:
        cli("export", "finished", "new/model", "--format", kind)
        cli("report", "finished", "--out", "new/page.html")
    finally:
        os.umask(before)
    for path in (root / "new").rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o777 if path.is_dir() else 0o666) & ~mask, path


@FORMATS
def test_a_write_that_the_system_refuses_is_one_line_and_leaves_nothing(
    root, refusal, monkeypatch, kind
):
    # Or a first import would leave its bytecode cut short at the limit.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        said = refusal("export", "finished", "new", "--format", kind, code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said.startswith("failed: Could not write new")
    assert said.count("\n") == 1
    assert not (root / "new").exists()


def test_writes_that_outlast_a_failed_one_leave_nothing(root, refusal, monkeypatch):
    threads = []

    def go_on(folder):
        for index in range(20):
            (folder / "d").mkdir(parents=True, exist_ok=True)
            (folder / "d" / str(index)).touch()
            time.sleep(0.005)

    def save(_, folder, *arguments):
        threads.append(threading.Thread(target=go_on, args=[folder]))
        threads[0].start()
        raise ValueError("No space left on device")

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", save)
    said = refusal("export", "finished", "new", code=1)
    threads[0].join()
    assert said == "failed: Could not write new: No space left on device\n"
    assert not (root / "new").exists()


@pytest.mark.parametrize(("file", "is_printed"), [("orbax/write.py", False), ("mine.py", True)])
def test_only_the_failed_tasks_of_orbax_are_kept_quiet(caplog, file, is_printed):
    quieten_orbax()
    names = {}
    exec(compile("async def write(): raise OSError('disk full')", file, "exec"), names)

    async def abandon():
        await asyncio.wait([asyncio.create_task(names["write"]())])

    asyncio.run(abandon())
    gc.collect()
    assert ("disk full" in caplog.text) == is_printed


def test_two_commands_do_not_write_one_folder_at_once(root, refusal):
    with replacing_folder(root / "new", "done", lambda _: []) as staging:
        (staging / "done").touch()
        assert "Another command is writing" in refusal("export", "finished", "new")
    assert files_in(root / "new") == ["done"]


def test_a_save_that_an_earlier_release_left_unfinished_is_ours(root, cli):
    (root / "export/model.json").unlink()
    (root / "export/.partial").mkdir()
    (root / "export/.partial/saving").touch()
    cli("export", "finished", "export")
    assert model_in(root / "export") == model_in(root / "finished")


@FORMATS
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_never_saved(root, kind, value):
    model = clozejax.load("finished")
    broken = model.with_params(
        model.params | {"embedding": model.params["embedding"].at[3].set(value)}
    )
    with pytest.raises(clozejax.InputError, match=r"not all finite \(see embedding\)"):
        broken.save("new", format=kind)
    assert not (root / "new").exists()


def test_a_model_with_another_tokenizer_or_one_changed_bit_is_refused(root):
    model = clozejax.load("finished")
    model.save("right")
    table = np.array(model.params["embedding"])
    table.view(np.uint32)[7, 3] ^= 1
    model.with_params(model.params | {"embedding": table}).save("other")
    shutil.copy("right/model.json", "other")
    with pytest.raises(clozejax.InputError, match="weights is damaged, or belongs to another"):
        clozejax.load("other")
    shutil.copy("interrupted/tokenizer.json", "right")
    with pytest.raises(clozejax.InputError, match=r"tokenizer\.json is damaged, or belongs"):
        clozejax.load("right")


def test_a_runs_model_keeps_its_best_step(root):
    assert read_best(root / "finished/model") is None
    assert not has_model(root / "interrupted/model")
    write_run_model(root / "interrupted", open_model("finished"), {"step": 4, "f1": 0.5})
    assert read_best(root / "interrupted/model") == {"step": 4, "f1": 0.5}
    assert model_in(root / "interrupted/model") == model_in(root / "finished")


def test_numbers_that_json_lacks_are_printed_as_null(root, cli):
    (root / "odd.jsonl").write_text('{"text": "a", "x": NaN, "y": [1e999, "NaN"]}\n')
    (line,) = cli("score", "finished", "odd.jsonl")
    assert (line["x"], line["y"]) == (None, [None, "NaN"])


@pytest.mark.ci
def test_the_one_line_is_all_that_a_process_prints(root):
    command = ["bash", "-c", 'ulimit -f 4; "$@"', "-", *COMMAND, "export", "finished", "new"]
    paths = {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr

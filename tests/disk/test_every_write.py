"""Every command that writes, among foreign files, with a kill or a failure at each write."""

import errno
import random
import shutil
from collections.abc import Callable
from typing import NamedTuple

import pytest

from clozejax.disk.atomic import current
from clozejax.disk.paths import files_in
from clozejax.errors import InputError
from clozejax.main import main
from clozejax.runs.run import write_report
from clozejax.store.locate import open_model
from clozejax.store.saved import finite_arrays, weights_checksum
from tests.disk.faults import failing, killed_states
from tests.store.test_released import unpacked

# Names that we use too, or once did.
NAMES = ["notes.txt", ".partial", ".report.html.partial", "whole", "d/0", "tmp1/model.json"]
ERRORS = [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]


def model_in(folder):
    try:
        model = open_model(folder)
    except InputError:
        return None
    arrays = finite_arrays(model.params, folder)
    return model.config, model.tokenizer.definition, weights_checksum(arrays)


def model_of_run(workdir, seen={}):  # noqa: B006 (most writes of a run leave it as it was)
    files = tuple((x, bytes_in(workdir / "model" / x)) for x in files_in(workdir / "model"))
    if files not in seen:
        seen[files] = model_in(workdir / "model")
    return seen[files]


def bytes_in(file):
    return file.read_bytes() if file.exists() else None


def tokens_in(cache):
    return [file.read_bytes() for file in cache.glob("tokens/" + "?" * 20 + "/*.tokens")] or None


class Case(NamedTuple):
    earlier: str
    """A command that leaves the old result, or what to copy for it."""
    command: str
    result: Callable
    inside: tuple[str, ...] = ()
    """The folders of the output that get foreign files too."""


RATES = "--rates=0.03,0.001 --seeds=0"
CASES = {
    "export": Case("export", "export finished work/out", model_in, (".", "weights", "weights/d")),
    "huggingface": Case(
        "huggingface-pooled",
        "export sweep work/out --format=huggingface",
        model_in,
        (".", "1_Pooling"),
    ),
    "onnx": Case(
        "export sweep work/out --format=onnx",
        "export finished work/out --format=onnx",
        lambda folder: [bytes_in(current(folder) / name) for name in ("model.onnx", "export.json")],
        (".",),
    ),
    "report": Case("page.html", "report finished --out work/out", bytes_in),
    "embed": Case(
        "embed finished lines.txt --pool=max --out work/out",
        "embed finished lines.txt --out work/out",
        bytes_in,
    ),
    "score": Case("page.html", "score finished labelled.jsonl --html work/out", bytes_in),
    "prepare": Case(
        "",
        "prepare --config finished/config.json --workdir finished --config.data.cache=work/out",
        tokens_in,
        (".", "tokens"),
    ),
    "train": Case(
        "finished",
        "train --config finished/config.json --workdir work/out --config.train.steps=9",
        model_of_run,
        (".", "model", "model/weights", "checkpoints"),
    ),
    "sweep": Case(
        "interrupted-sweep",
        f"sweep --config sweep/rate-0.03-seed-0/config.json --workdir work/out {RATES}",
        model_of_run,
        (".", "rate-0.001-seed-0", "rate-0.001-seed-0/model"),
    ),
}


def check(name, root, failures, seed=0):
    """`failures` is how many of the writes are also made to fail; None is all of them."""
    case, work, rng = CASES[name], root / "work", random.Random(seed)
    work.mkdir()
    if " " in case.earlier:
        assert main(case.earlier.split()) == 0
    elif case.earlier:
        (shutil.copytree if case.inside else shutil.copy)(case.earlier, work / "out")
    places = [".", *(f"out/{folder}" for folder in case.inside)]
    foreign = {f"{x}/{own}": rng.randbytes(9) for x in places for own in rng.sample(NAMES, 3)}
    for path, contents in foreign.items():
        (work / path).parent.mkdir(parents=True, exist_ok=True)
        (work / path).write_bytes(contents)
    start, old = shutil.copytree(work, root / "start"), case.result(work / "out")

    with killed_states(work, root / "killed") as states:
        assert main(case.command.split()) == 0
    new = case.result(work / "out")
    assert new not in (old, None)
    assert len(states) > 1

    def assert_intact(folder, *allowed):
        assert {path: bytes_in(folder / path) for path in foreign} == foreign, folder
        assert case.result(folder / "out") in allowed, folder

    def restore(state):
        shutil.rmtree(work)
        shutil.copytree(state, work)

    def assert_recovers():
        assert main(case.command.split()) == 0
        assert_intact(work, new)

    assert_intact(work, new)
    for state in states:
        assert_intact(state, old, new)
    for at in rng.sample(range(len(states)), min(failures or len(states), len(states))):
        print(f"Write {at} of {len(states)}")
        restore(states[at])
        assert_recovers()
        for error in ERRORS:
            restore(start)
            with failing(work, at, error):
                code = main(case.command.split())
            assert code in (0, 1, 75)
            assert_intact(work, new, *[old] * bool(code))
            assert_recovers()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr("clozejax.runs.run.write_report", write_report)
    monkeypatch.setattr("clozejax.report.runs.chart", lambda caption, *_, **__: caption)
    return unpacked(2, tmp_path, monkeypatch)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "failures"),
    [
        *((name, None) for name in ("report", "embed", "score")),
        *((name, 2) for name in ("export", "prepare")),
        *(
            pytest.param(name, 1, marks=pytest.mark.ci)
            for name in ("huggingface", "train", "sweep")
        ),
    ],
)
def test_no_foreign_byte_changes_and_the_old_or_the_new_is_whole(root, name, failures):
    check(name, root, failures)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["export", "huggingface", "onnx", "prepare", "train", "sweep"])
def test_the_same_holds_with_a_failure_at_every_write(root, name):
    check(name, root, None, seed=1)

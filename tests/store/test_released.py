"""What earlier releases stored. Each archive holds their runs, their data and their answers."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import clozejax
from clozejax.disk.ownership import checksums_of, is_page, is_run, is_sweep
from clozejax.disk.paths import files_in
from clozejax.main import main
from tests.runs.test_runs import cut_back
from tests.samples import ROOT
from tests.samples import logged_as_released as logged
from tests.tasks.test_fitting import rounded

RUNS = {"cloze": "score", "bert": "score", "xlnet": "score", "tag": "predict"}


def unpacked(version, folder, monkeypatch):
    archive = ROOT / f"tests/store/released/version-{version}.tar.xz"
    shutil.unpack_archive(archive, folder, filter="data")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def stored(tmp_path, monkeypatch):
    return unpacked(1, tmp_path, monkeypatch)


@pytest.fixture
def second(tmp_path, monkeypatch):
    return unpacked(2, tmp_path, monkeypatch)


@pytest.fixture
def third(tmp_path, monkeypatch):
    return unpacked(3, tmp_path, monkeypatch)


def lines_of(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def with_spelling(stored, found):
    """A stored score, plus what its unknown words now pay: ln 256 for each byte and for the end."""
    gaps = np.subtract(stored["token_logprobs"], found["token_logprobs"])
    guesses = (gaps / np.log(256)).round()
    assert np.count_nonzero(guesses) == (guesses >= 2).sum() == stored["unknown"]
    logprobs = stored["token_logprobs"] - guesses * np.log(256)
    values = {"token_logprobs": logprobs.tolist(), "pll": logprobs.sum(), "mean": logprobs.mean()}
    return {name: values.get(name, value) for name, value in stored.items()}


def assert_answers(found, path):
    """A later release may print more fields."""
    expected = [
        with_spelling(stored, line) if stored.get("unknown") else stored
        for stored, line in zip(lines_of(path), found, strict=True)
    ]
    found = [{name: line[name] for name in expected[0]} for line in found]
    assert found == rounded(expected, 2e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_model_gives_the_answers_that_it_gave(stored, cli, name):
    # A one-pass model scores as it was trained, with no flag.
    flags = ["--no-within-word"] if name in ("bert", "xlnet") else []
    assert_answers(cli(RUNS[name], name, "lines.txt", *flags), stored / f"{name}.jsonl")


@pytest.mark.parametrize("name", ["cloze", pytest.param("tag", marks=pytest.mark.ci)])
def test_a_run_resumes_with_the_losses_that_it_had(stored, cli, name):
    cut_back(stored / name, stored / "resumed", 4)
    cli("--config", "resumed/config.json")
    assert "Resuming from the checkpoint at step 4" in cli.stderr
    assert logged(stored / "resumed") == rounded(logged(stored / name), 1e-4)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("score", name) for name in ("finished", "interrupted", "huggingface")),
        *(("predict", name) for name in ("sweep", "export", "huggingface-task")),
        pytest.param("score", "characters", marks=pytest.mark.ci),
        pytest.param("score", "huggingface-xlnet", marks=pytest.mark.ci),
        pytest.param("predict", "frozen", marks=pytest.mark.ci),
    ],
)
def test_what_version_2_stored_gives_the_answers_that_it_gave(second, cli, command, name):
    flags = ["--no-within-word"] if name.startswith("huggingface") and command == "score" else []
    assert_answers(cli(command, name, "lines.txt", *flags), second / f"answers/{name}.jsonl")


def test_its_exports_lay_out_pairs_and_pool_as_they_did(second, cli):
    pairs = json.loads((second / "answers/pairs.json").read_text())
    assert len(pairs["ids"]) == 4
    for name, expected in pairs["ids"].items():
        rows = clozejax.load(name).tokenize(pairs["texts"])
        assert [rows["tokens"].tolist(), rows["type_ids"].tolist()] == expected
    cli("embed", "huggingface-pooled", "lines.txt", "--out", "now.npy")
    expected = np.load("answers/huggingface-pooled.npy")
    np.testing.assert_allclose(np.load("now.npy"), expected, atol=2e-5)


def test_what_version_2_stored_is_still_ours(second, cli, refusal):
    assert all(map(is_run, [second / "finished", second / "interrupted"]))
    assert is_sweep(second / "sweep")
    assert all(map(is_page, [second / "page.html", second / "finished/report.html"]))
    for run in ("finished", "sweep"):
        assert "would change the model/" in refusal("export", "export", f"{run}/model")
    for old, kind in (("export", "orbax"), ("huggingface-pooled", "huggingface")):
        before = set(files_in(second / old))
        for target in (old, f"new-{kind}"):
            cli("export", "finished", target, "--format", kind)
        assert before & {*files_in(second / old)} <= {*files_in(second / target)}
        assert clozejax.load(old)._saved.config == clozejax.load(target)._saved.config


@pytest.mark.parametrize(
    "name",
    ["interrupted", *(pytest.param(x, marks=pytest.mark.ci) for x in ("characters", "frozen"))],
)
def test_a_run_that_version_2_left_ends_as_it_would_have(second, cli, name):
    cli("--config", f"{name}/config.json")
    assert "Resuming from the checkpoint at step 5" in cli.stderr
    shutil.copy(f"answers/{name}.metrics.jsonl", "metrics.jsonl")
    assert logged(second / name) == rounded(logged(second), 1e-4)


@pytest.mark.ci
def test_a_sweep_that_version_2_left_ends_as_it_would_have(second, cli, capsys):
    expected, run = json.loads((second / "sweep/sweep.json").read_text()), "rate-0.001-seed-0"
    for sweep, resumed in (("interrupted-sweep", 1), ("sweep", 0)):
        config = ["--config", f"{sweep}/{run}/config.json", "--workdir", sweep]
        assert main(["sweep", *config, "--rates=0.03,0.001", "--seeds=0"]) == 0
        said = capsys.readouterr().err
        assert said.count("Resuming from the checkpoint at step 5") == resumed
        assert "parameters for" not in said
        summary = json.loads((second / sweep / "sweep.json").read_text())
        assert summary["best"] == rounded(expected["best"])
        assert logged(second / sweep / run) == rounded(logged(second / "sweep" / run), 1e-4)
        assert_answers(cli("predict", sweep, "lines.txt"), second / "answers/sweep.jsonl")


def command_of(name):
    """The command that began a run of version 3."""
    return json.loads(Path("answers/commands.json").read_text())[name]


def assert_logged(workdir, expected):
    """A later release may log more fields."""
    pairs = zip(logged(workdir), expected, strict=True)
    found = [{name: line[name] for name in old} for line, old in pairs]
    assert found == rounded(expected, 1e-4)


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        *(("score", x, "lines.txt") for x in ("finished", "interrupted", "conversion")),
        *(("predict", x, "lines.txt") for x in ("sweep", "interrupted-task", "interrupted-tagger")),
        *(("predict", x, "raw.txt") for x in ("tagger", "orbax", "huggingface")),
        ("score", "interrupted-conversion", "lines.txt"),
    ],
)
def test_what_version_3_stored_gives_the_answers_that_it_gave(third, cli, command, name, text):
    assert_answers(cli(command, name, text), third / f"answers/{name}.jsonl")


@pytest.mark.parametrize("kind", ["orbax", "huggingface"])
def test_a_tagger_of_version_3_keeps_its_answers_through_a_new_export(third, cli, kind):
    for target in (kind, "new"):
        cli("export", "tagger", target, "--format", kind)
        assert_answers(cli("predict", target, "raw.txt"), third / f"answers/{kind}.jsonl")


def test_an_onnx_export_of_version_3_is_still_ours(third, cli, refusal):
    pytest.importorskip("onnxruntime")
    assert "is an ONNX export" in refusal("predict", "onnx", "raw.txt")
    before = files_in(third / "onnx")
    cli("export", "tagger", "onnx", "--format", "onnx")
    assert files_in(third / "onnx") == before


@pytest.mark.parametrize(
    "name",
    [
        "interrupted",
        "interrupted-task",
        pytest.param("interrupted-tagger", marks=pytest.mark.ci),
        pytest.param("interrupted-conversion", marks=pytest.mark.ci),
    ],
)
def test_a_run_that_version_3_left_ends_as_it_would_have_by_its_own_command(third, cli, name):
    """The tasks' texts repeat, so another hold-out would give other batches and other metrics."""
    cli(*command_of(name))
    assert "Resuming from the checkpoint at step 5" in cli.stderr
    shutil.copy(f"answers/{name}.metrics.jsonl", "metrics.jsonl")
    assert_logged(third / name, logged(third))


@pytest.mark.parametrize("name", ["finished", "conversion", "tagger"])
def test_a_run_that_version_3_finished_is_left_as_it_is(third, cli, name):
    before = checksums_of(third / name)
    cli(*command_of(name))
    assert "has finished" in cli.stderr
    assert checksums_of(third / name) == before


@pytest.mark.ci
def test_a_sweep_that_version_3_left_ends_as_it_would_have(third, cli, capsys):
    expected, run = json.loads((third / "sweep/sweep.json").read_text()), "rate-0.001-seed-0"
    for sweep, resumed in (("interrupted-sweep", 1), ("sweep", 0)):
        assert main(command_of(sweep)) == 0
        said = capsys.readouterr().err
        assert said.count("Resuming from the checkpoint at step 5") == resumed
        assert "parameters for" not in said
        summary = json.loads((third / sweep / "sweep.json").read_text())
        assert summary["best"] == rounded(expected["best"])
        assert_logged(third / sweep / run, logged(third / "sweep" / run))
        assert_answers(cli("predict", sweep, "lines.txt"), third / "answers/sweep.jsonl")


def test_the_manuals_example_reads_a_model_with_orbax_alone(trained):
    example = (ROOT / "docs/formats.md").read_text("utf-8").split("```python")[1].split("```")[0]
    names = {}
    exec(example.replace("runs/demo", str(trained("cloze"))), names)
    jax.tree.map(
        np.testing.assert_array_equal, names["weights"], clozejax.load(trained("cloze")).params
    )


def test_a_branch_of_a_run_that_version_3_left_ends_as_that_run_would_have(third, cli):
    cli("--config", "cloze:tiny", "--workdir", "branch", "--config.resume_from=interrupted")
    shutil.copy("answers/interrupted.metrics.jsonl", "metrics.jsonl")
    lines = logged(third / "branch")
    assert lines and lines == rounded(logged(third)[-len(lines) :], 1e-4)


@pytest.mark.long
def test_a_run_that_version_3_finished_warms_up_again_when_it_is_made_longer(third, cli):
    done = len(logged(third / "finished"))
    cli(*command_of("finished"), f"--config.train.steps={10 * done}")
    rates = [line["learning_rate"] for line in logged(third / "finished")]
    assert "warms up again" in cli.stderr and rates[done] < 0.5 * max(rates[done:])

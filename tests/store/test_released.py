"""What earlier releases stored. Each archive holds their runs, their data and their answers."""

import json
import shutil

import jax
import numpy as np
import pytest

import clozejax
from tests.problems.tasks.test_fitting import rounded
from tests.runs.test_runs import cut_back
from tests.samples import ROOT, logged

RUNS = {"cloze": "score", "bert": "score", "xlnet": "score", "tag": "predict"}


@pytest.fixture(
    params=sorted((ROOT / "tests/store/released").glob("*.tar.xz")), ids=lambda x: x.name
)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_a_model_gives_the_answers_that_it_gave(stored, cli, name):
    expected = list(map(json.loads, (stored / f"{name}.jsonl").read_text().splitlines()))
    assert cli(RUNS[name], name, "lines.txt") == rounded(expected, 2e-5)


@pytest.mark.parametrize("name", ["cloze", pytest.param("tag", marks=pytest.mark.ci)])
def test_a_run_resumes_with_the_losses_that_it_had(stored, cli, name):
    cut_back(stored / name, stored / "resumed", 4)
    cli("--config", "resumed/config.json")
    assert "Resuming from the checkpoint at step 4" in cli.stderr
    assert logged(stored / "resumed") == rounded(logged(stored / name), 1e-4)


def test_the_manuals_example_reads_a_model_with_orbax_alone(trained):
    example = (ROOT / "docs/formats.md").read_text("utf-8").split("```python")[1].split("```")[0]
    names = {}
    exec(example.replace("runs/demo", str(trained("cloze"))), names)
    jax.tree.map(
        np.testing.assert_array_equal, names["weights"], clozejax.load(trained("cloze")).params
    )

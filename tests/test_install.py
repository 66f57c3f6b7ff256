"""The package away from its checkout. Its dependencies are borrowed from this environment."""

import os
import subprocess
import sys

import pytest

from tests.docs.stand_ins import write_models
from tests.samples import ROOT, logged

PIP = [sys.executable, "-m", "pip", "--quiet"]
GUIDE = ROOT / "docs/guides/classify.md"


def install(source, folder):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    requirement = next(folder.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}"
    subprocess.run(
        [*PIP, "install", "--no-deps", "--target", folder / "site", requirement], check=True
    )

    def run(*command):
        # The checkout comes second, for the tests' own modules.
        environment = os.environ | {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{ROOT}"}
        options = {"env": environment, "cwd": folder, "text": True, "check": True}
        return subprocess.run(command, stdout=subprocess.PIPE, **options).stdout

    return run


@pytest.mark.ci
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_first_guide(source, tmp_path):
    run = install(source, tmp_path)
    write_models(tmp_path / "hub")
    output = run(sys.executable, "-m", "tests.docs.examples", GUIDE, tmp_path / "hub")
    assert output.splitlines()[-1] == str(tmp_path / "site/clozejax/__init__.py")
    assert (tmp_path / "runs/tickets/report.html").exists()
    short = ["--config.train.steps=3", "--config.train.eval_batches=1"]
    assert "Try next" in run(tmp_path / "site/bin/clozejax", "--config", "demo", *short)
    assert logged(tmp_path / "runs/demo")[-1]["step"] == 3


@pytest.mark.slow
def test_the_whole_demo_ends_well_below_a_unigram_model(tmp_path):
    output = install("wheel", tmp_path)(tmp_path / "site/bin/clozejax", "--config", "demo")
    unigram = float(output.split("A unigram model's is ")[1].split(".\n")[0])
    assert logged(tmp_path / "runs/demo")[-1]["valid_loss"] <= unigram - 1.5

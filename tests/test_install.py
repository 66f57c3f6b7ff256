"""The package away from its checkout. Its dependencies are borrowed from this environment."""

import os
import subprocess
import sys

import pytest

from tests.samples import ROOT, logged

PIP = [sys.executable, "-m", "pip", "--quiet"]


def install(source, folder):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    requirement = next(folder.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}"
    subprocess.run(
        [*PIP, "install", "--no-deps", "--target", folder / "site", requirement], check=True
    )

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        options = {"env": environment, "cwd": folder, "text": True, "check": True}
        return subprocess.run(command, stdout=subprocess.PIPE, **options).stdout

    return run


@pytest.mark.ci
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_the_demo(source, tmp_path):
    run = install(source, tmp_path)
    assert run(sys.executable, "-c", "import clozejax; print(clozejax.__file__)").startswith(
        str(tmp_path)
    )
    short = ["--config.train.steps=3", "--config.train.eval_batches=1"]
    assert "Try next" in run(tmp_path / "site/bin/clozejax", "--config", "demo", *short)
    assert logged(tmp_path / "runs/demo")[-1]["step"] == 3


@pytest.mark.slow
def test_the_whole_demo_ends_well_below_a_unigram_model(tmp_path):
    output = install("wheel", tmp_path)(tmp_path / "site/bin/clozejax", "--config", "demo")
    unigram = float(output.split("A unigram model's is ")[1].split(".\n")[0])
    assert logged(tmp_path / "runs/demo")[-1]["valid_loss"] <= unigram - 1.5

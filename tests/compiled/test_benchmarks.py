"""The benchmarks that compile for GPUs run with `--tiny`."""

import subprocess

import pytest

from clozejax.tools.gpu_plan import compile_step
from tests.benchmark_output import are_positive, number, run_tiny, tables
from tests.samples import ROOT

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def one_program():
    """The tiny `targets` and `kernels` ask for the same step, so it is compiled only once."""
    compiled = {}

    def compile_once(spec, gpu, count):
        key = repr(spec), gpu, count
        if key not in compiled:
            compiled[key] = compile_step(spec, gpu, count)
        return compiled[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.speed.programs.compile_step", compile_once)
        yield


def test_a_preset_is_compiled_and_planned(capsys):
    ((row,),) = tables(run_tiny(capsys, "programs", "presets"))
    preset, devices, _, _, collectives, attention, mfu, *_ = row
    assert preset.startswith("`cloze:small`")
    assert (devices, collectives, attention) == ("1 × V100", "0", "plain")
    assert 0 <= number(mfu) <= 100


def test_an_earlier_release_is_compiled_beside_this_one(capsys, one_program):
    if subprocess.run(["git", "cat-file", "-e", "9e756cc"], cwd=ROOT).returncode:
        pytest.skip("needs the repository's history")
    ((row,),) = tables(run_tiny(capsys, "programs", "targets"))
    assert row[0].startswith("`cloze:base`")
    assert (row[1], row[4], row[5]) == ("1 × H100", "0", "fused")


def test_the_slowest_kernels_are_listed(capsys, one_program):
    (rows,) = tables(run_tiny(capsys, "programs", "kernels"))
    assert len(rows) == 25
    assert "product" in {kind for _, kind, _ in rows}


def test_inference_is_compiled_with_and_without_the_kernel(capsys):
    (rows,) = tables(run_tiny(capsys, "compiled-inference"))
    # 32 × 128 positions, in turns of 2**20 // 30,522 = 34 or of 4,397.
    assert [row[:4] for row in rows] == [
        ["embed", "128", "plain", "0"],
        ["embed", "128", "cudnn", "0"],
        ["score", "128", "plain", "121"],
        ["score", "128", "plain", "1"],
        ["score", "128", "cudnn", "1"],
    ]
    assert are_positive(row[4] for row in rows[2:])
    assert {row[6] for row in rows} == {"0"}

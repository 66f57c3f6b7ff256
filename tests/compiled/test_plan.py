"""`plan --device`, on small models."""

import json
import shlex

import jax
import pytest

from clozejax.store.saved import write_model
from tests.docs.examples import blocks, lines_of
from tests.model.random_models import saved_model
from tests.samples import ROOT
from tests.tasks import sets

pytestmark = pytest.mark.cuda

SMALL = ["--config=bert:tiny", "--config.model.layers=1", "--config.model.attention_dropout=0"]
SMALL += ["--config.optimizer.name=sgd", "--config.tokenizer.vocab_size=512"]


def test_a_task_is_compiled_with_its_head_and_the_fused_kernel(cli, tokenizer, tmp_path):
    start = saved_model(tokenizer, width=128, ffn_width=128, attention_dropout=0.1)
    write_model(tmp_path / "start", start)
    data = sets.write(tmp_path / "train.jsonl", sets.records("classify"))
    keys = [f"--config.init_from={tmp_path / 'start'}", f"--config.data.train={data}"]
    program = tmp_path / "step.txt"
    command = ["plan", "--config=finetune:classify", *keys, "--json", "--program", program]
    (plan,) = cli(*command, "--device=a100", "--devices=8")
    compiled = plan["compiled"]
    assert (plan["precision"], compiled["attention"], compiled["note"]) == ("bfloat16", "fused", "")
    # Each parameter's gradient is sent once, in 16 or 32 bits.
    assert 2 * plan["parameters"] < compiled["collective_bytes"] < 4.5 * plan["parameters"]
    assert compiled["bytes_per_device"] > 12 * plan["parameters"]
    flops = compiled["tokens_per_second"] * plan["flops_per_token"]
    assert compiled["mfu"] == pytest.approx(flops / (8 * 312e12))
    assert "__cudnn$fmha" in program.read_text() and "classifier" in program.read_text()


def test_the_settings_for_a_memory_are_confirmed_by_compiling_them(cli):
    command = [
        "plan",
        *SMALL,
        "--config.train.batch_size=512",
        "--config.train.unroll=false",
        "--device=v100",
        "--json",
    ]
    whole = cli(*command)[0]["compiled"]["bytes_per_device"]
    fit = cli(*command, f"--memory={whole / 2**30}")[0]["fit"]
    assert fit["accumulate"] > 1 and fit["bytes_per_device"] <= 0.75 * whole
    (again,) = cli(*command, f"--config.train.accumulate={fit['accumulate']}")
    assert again["compiled"]["bytes_per_device"] == fit["bytes_per_device"]


def test_the_cluster_guides_run_fits_as_it_is_launched(cli):
    lines = (x for _, block in blocks(ROOT / "docs/guides/cluster.md") for x in lines_of(block))
    (line,) = (x for x in lines if x.startswith("planning/bin/clozejax"))
    fit = cli(*shlex.split(line)[1:], "--json")[0]["fit"]
    assert (fit["accumulate"], fit["remat"], fit["mesh"]["data"]) == (1, False, 16)


def test_the_result_says_when_cudnn_cannot_be_compiled(cli, monkeypatch):
    compile_lowered = jax.stages.Lowered.compile

    def without_cudnn(lowered):
        if "cudnn" in lowered.as_text():
            raise jax.errors.JaxRuntimeError("INTERNAL: cuDNN needs a device")
        return compile_lowered(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", without_cudnn)
    compiled = cli("plan", *SMALL, "--device=h100", "--json")[0]["compiled"]
    assert compiled["attention"] == "plain"
    assert "could not compile cuDNN's attention" in compiled["note"]


def test_the_program_replaces_no_other_file(refusal, tmp_path):
    (notes := tmp_path / "notes.txt").write_text(json.dumps("mine"))
    assert "notes.txt" in refusal("plan", *SMALL, "--device=v100", "--program", notes)
    assert notes.read_text() == '"mine"'

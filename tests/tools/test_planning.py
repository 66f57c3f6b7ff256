import dataclasses

import numpy as np
import pytest

from clozejax.devices.mesh import build_mesh
from clozejax.families import family_of
from clozejax.layers.architecture import Execution
from clozejax.main import main
from clozejax.runs.setup import trainer_of
from clozejax.spec.resolve import resolve
from clozejax.store.runs import read_metrics
from clozejax.tools.plan import blank_batch, problem_of
from tests import samples

WHOLE_COPY = ("--config.mesh.data=1", "--config.mesh.fsdp=1")


@pytest.mark.parametrize(
    ("variant", "besides", "output"),
    [
        ("cnn_base", 177_984_384, 133_449_728),
        ("cnn_large", 330_187_648, 152_649_728),
        ("bpe_large", 372_276_224, 0),
    ],
)
def test_the_papers_models_have_exactly_its_parameters(cli, variant, besides, output):
    (plan,) = cli("plan", "--config", f"cloze_paper:{variant}", "--json", *WHOLE_COPY)
    parts = plan["parameters_by_part"]
    assert (plan["parameters"], parts.get("output", 0)) == (besides + output, output)
    assert parts.get("character_cnn") == (14_231_424 if output else None)
    assert plan["bytes_by_kind"]["parameters"] == 4 * plan["parameters"]


def test_a_model_far_larger_than_any_memory_is_planned(cli):
    (plan,) = cli("plan", "--config=bert:base", "--json", f"--config.model.width={768 * 2**8}")
    assert plan["bytes_by_kind"]["parameters"] > 10**13


def test_fsdp_divides_the_state_on_a_mesh_that_does_not_exist(cli, refusal, capsys):
    command = ("plan", "--config", "cloze:tiny")
    (one,), (many,) = (
        cli(*command, "--json", *mesh) for mesh in ([], ["--config.mesh.fsdp=8", "--devices=32"])
    )
    assert many["mesh"] == {"data": 4, "fsdp": 8, "tensor": 1}
    for kind, share in {"parameters": 8, "optimizer": 8, "activations": 32}.items():
        assert many["bytes_by_kind"][kind] == pytest.approx(
            one["bytes_by_kind"][kind] / share, 0.02
        )
    assert "train.batch_size=32" in refusal(*command, "--devices=64")
    assert main(command) == 0
    assert f"{one['parameters']:,}" in capsys.readouterr().out


def test_a_task_is_planned_from_its_starting_model(trained, cli):
    keys = ["--config=finetune:tag", f"--config.init_from={trained('bert')}", "--json"]
    (tuned,), (frozen,) = cli("plan", *keys), cli("plan", *keys, "--config.task.frozen")
    assert tuned["parameters"] == frozen["parameters"]
    assert frozen["bytes_by_kind"]["gradients"] == 0
    assert frozen["bytes_by_kind"]["optimizer"] < 100 < tuned["bytes_by_kind"]["optimizer"]


@pytest.mark.parametrize(
    "preset",
    [
        "cloze:base",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("bert:base_paper", "xlnet:base")),
    ],
)
def test_16_bits_need_less_memory_than_float32_and_a_kernel_less_again(cli, preset):
    single, plain, fused = (
        cli("plan", f"--config={preset}", "--json", f"--config.train.precision={precision}")[0]
        for precision in ("float32", "float16", "bfloat16")
    )
    assert single["bytes_per_device"] > 1.2 * plain["bytes_per_device"]
    # The paper's BERT drops attention weights, and XLNet adds to the scores.
    assert (fused["attention"] == "fused") == (preset == "cloze:base")
    saved = plain["bytes_per_device"] - fused["bytes_per_device"]
    assert saved > 2**30 if preset == "cloze:base" else saved == 0


def test_the_settings_for_a_devices_memory_fit_it_and_are_the_cheapest(cli, refusal, capsys):
    command = ("plan", "--config=cloze:tiny", "--devices=4", "--config.model.layers=6")

    def planned(*flags):
        return cli(*command, "--json", *flags)[0]

    roomy = planned("--memory=80")
    assert (roomy["fit"]["accumulate"], roomy["fit"]["remat"]) == (1, False)
    assert roomy["fit"]["mesh"] == roomy["mesh"]
    row = roomy["bytes_by_kind"]["activations"] / 8
    state = roomy["bytes_per_device"] - 8 * row
    assert roomy["fit"]["rows_per_device"] == (40 * 2**30 - state) // row

    # Half is kept free, so this holds a third of the state and three rows.
    memory = 2 * (state / 3 + 3 * row) / 2**30
    assert main([*command, f"--memory={memory}"]) == 0
    flags = capsys.readouterr().out.splitlines()[-1].split()
    assert {"--config.train.accumulate=4", "--config.train.remat=false"} < set(flags)
    assert planned(*flags)["bytes_per_device"] <= memory * 2**29
    assert planned("--memory=0.001")["fit"] is None
    assert "Not one sequence fits" in cli.stderr
    assert "--memory must be" in refusal(*command, "--memory=nan")


def test_flops_are_six_for_each_weight_used_and_twelve_for_each_key_seen():
    shape = samples.architecture("bert", width=16, layers=2, ffn_width=24, vocab_size=40)
    block, keys, head = 4 * 256 + 2 * 16 * 24, 10 * 16, 256 + 40 * 16
    # Half of the tokens are targets, and the others give the last block only keys and values.
    expected = 1.5 * (6 * block + 12 * keys) + 0.5 * 6 * (2 * 256 + head)
    work = samples.objective(shape, mask_share=0.5).work(10)
    assert family_of(shape).flops_per_token(shape, work) == expected


@pytest.mark.parametrize(
    "preset", ["cloze_paper:cnn_large", "bert:large", "xlnet:large", "modernbert:large"]
)
def test_the_step_lowers_for_gpus_and_tpus(preset):
    config = resolve(preset, {"train.precision": "bfloat16"}, needs_data=False)
    _, problem = problem_of(config, 1)
    trainer = trainer_of(config, problem, build_mesh(1, 1, 1), 1)
    batch = blank_batch(problem.template, config.train.batch_size, config.data.max_length)
    inputs = (trainer.abstract_state, batch, problem.hparams, np.uint32(0), np.float32(0))
    traced = trainer.update.trace(*inputs)
    for platform in ("cuda", "tpu"):
        assert "dot_general" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
def test_the_million_word_output_layer_takes_a_step_within_8_gib():
    config = resolve("cloze_paper:cnn_large", {"train.batch_size": 8}, needs_data=False)
    config = config.changed({"model.layers": 1, "model.characters": 0, "model.ffn_width": 64})
    _, problem = problem_of(config, 1)
    assert problem.encoder.architecture.clusters == [60_000, 160_000, 780_000]
    shape = dataclasses.replace(problem.encoder.architecture, characters=4)
    problem = samples.objective(shape, execution=Execution(loss_chunks=config.train.loss_chunks))
    trainer = trainer_of(config, problem, build_mesh(1, 1, 1), 1)
    # Every target is in the last tail, whose logits for this batch would take 12 GiB.
    batch = blank_batch(problem.template, 8, 512)
    batch["tokens"][:], batch["real"][:], batch["segment_ids"][:] = 999_999, True, 1
    inputs = (batch, {}, np.uint32(0), np.float32(0.1))
    step = trainer.update.lower(trainer.abstract_state, *inputs).compile()
    memory = step.memory_analysis()
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < 8 * 2**30
    assert 10 < step(trainer.init(), *inputs)[1]["loss"] < 100


def test_compiling_for_a_gpu_without_the_extra_gives_the_command_to_install(refusal, monkeypatch):
    monkeypatch.setattr("clozejax.devices.targets.has_cuda_compiler", lambda: False)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    assert 'pip install ".[cuda12]"' in refusal("plan", "--config=cloze:tiny", "--device=h100")
    assert "needs --device" in refusal("plan", "--config=cloze:tiny", "--program=step.txt")


def test_mfu_is_logged_where_the_peak_is_known(corpus, tmp_path, cli, trained, monkeypatch):
    assert not any("mfu" in line for line in samples.logged(trained("cloze")))
    monkeypatch.setattr("clozejax.training.step.peak_flops", lambda kind, dtype: 1e12)
    arguments = samples.train_arguments("cloze", corpus, tmp_path, train__steps=3)
    cli(*arguments)
    (plan,) = cli("plan", f"--config={tmp_path / 'config.json'}", "--json")
    for line in read_metrics(tmp_path):
        flops = line["tokens_per_second"] * plan["flops_per_token"]
        assert line["mfu"] == pytest.approx(flops / 1e12, rel=0.01)

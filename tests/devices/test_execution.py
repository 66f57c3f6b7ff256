"""The precision and the kernel that a run gets, and the trial that a kernel must pass."""

import dataclasses
import logging
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.devices import hosts, kernels, precision
from clozejax.devices.execution import execution_for
from clozejax.devices.mesh import build_mesh
from clozejax.errors import InputError
from clozejax.layers.architecture import Execution
from clozejax.layers.fused import Kernel
from clozejax.training.optimizer import OptimizerSettings
from clozejax.training.step import Trainer
from tests import samples

SOUND = Kernel("gpu", interpret=True)


def chosen(**changes):
    settings = {"precision": "bfloat16", "mesh_sizes": (-1, 1, 1), "remat": False, "unroll": False}
    settings |= {"loss_chunks": 1, "fused": True, "architecture": samples.architecture()}
    return execution_for(length=32, **settings | changes)


def faulty(change):
    return dataclasses.replace(SOUND, per_device=lambda run: lambda *x: change(run, *x))


def refusing(run, *inputs):
    raise NotImplementedError("No execution plans\nsupport the graph.")


def leaking(run, query, key, value, mask):
    return run(query, key, value, mask.at[:, :, -1].set(True))


def wrong_backward(run, query, key, value, mask):
    return run(query, jax.lax.stop_gradient(key), value, mask)


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("clozejax"), "propagate", True)
    return caplog


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (faulty(refusing), "NotImplementedError: No execution plans support the graph."),
        (faulty(leaking), "its output differs"),
        (faulty(wrong_backward), "its gradient of the keys differs from the plain form's by 100%"),
        (faulty(lambda run, *inputs: run(*inputs).at[0, 5].set(jnp.nan)), "its output differs"),
    ],
    ids=["raises", "leaks", "wrong backward", "NaN"],
)
def test_a_faulty_kernel_gives_way_to_the_plain_form_in_one_line(kernel, reason, monkeypatch, said):
    monkeypatch.setattr(kernels, "kernel_for", lambda dtype: kernel)
    assert chosen().kernel is None
    (line,) = said.messages
    assert line.startswith("Training with plain attention, since cudnn attention failed its trial")
    assert reason in line
    assert "\n" not in line


def test_a_sound_kernel_is_used_unless_any_host_finds_a_fault(monkeypatch, said):
    monkeypatch.setattr(kernels, "kernel_for", lambda dtype: SOUND)
    assert chosen().kernel.name == "cudnn"
    assert chosen(fused=False).kernel is None
    assert not said.messages
    monkeypatch.setattr(kernels, "trial", lambda *_: "")
    other = {str: "bfloat16", tuple: [True, "it broke over there"]}
    monkeypatch.setattr(hosts, "gather", lambda value: [value, other[type(value)]])
    assert chosen().kernel is None
    assert "it broke over there" in said.text


def test_cudnn_itself_fails_its_trial_without_a_gpu_and_passes_with_one():
    fault = kernels.trial(Kernel("gpu"), jnp.bfloat16, 64, 128)
    assert bool(fault) == (kernels.kernel_for(jnp.bfloat16) != Kernel("gpu")), fault


@pytest.mark.ci
def test_splash_attention_passes_its_trial_in_bfloat16():
    kernel = Kernel("tpu", interpret=jax.default_backend() != "tpu")
    assert kernels.trial(kernel, jnp.bfloat16, 64, 100, zero_slot=True) == ""


def test_every_width_of_head_is_tried():
    assert kernels.head_widths(samples.architecture(width=64, combination_heads=8)) == {32, 8}


@pytest.mark.parametrize(
    ("platform", "capability", "dtype", "expected"),
    [
        ("gpu", "7.0", jnp.float16, None),
        ("gpu", "9.0", jnp.bfloat16, "cudnn"),
        ("gpu", "10.0", jnp.float16, "cudnn"),
        ("gpu", "10.0", jnp.float32, None),
        ("gpu", "gfx942", jnp.bfloat16, None),
        ("tpu", None, jnp.bfloat16, "splash"),
        ("cpu", None, jnp.bfloat16, None),
    ],
)
def test_a_kernel_is_chosen_only_where_the_device_has_it(platform, capability, dtype, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    assert getattr(kernels.kernel_for(dtype, device), "name", None) == expected


@pytest.mark.parametrize(
    ("platform", "sign", "expected"),
    [
        ("cpu", "", "float32"),
        ("gpu", "7.0", "float16"),
        ("gpu", "10.0", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_is_16_bits_on_an_accelerator_alone(platform, sign, expected, monkeypatch):
    monkeypatch.delenv("CLOZEJAX_PRECISION", raising=False)
    device = types.SimpleNamespace(platform=platform, compute_capability=sign)
    assert precision.compute_dtype("auto", device) == expected
    for pinned in ("float32", "bfloat16"):
        monkeypatch.setenv("CLOZEJAX_PRECISION", pinned)
        assert precision.compute_dtype("auto", device) == pinned
    assert precision.compute_dtype("float16", device) == "float16"
    monkeypatch.setenv("CLOZEJAX_PRECISION", "fp32")
    with pytest.raises(InputError, match="CLOZEJAX_PRECISION=fp32 must be one of"):
        precision.compute_dtype("auto", device)


def test_hosts_that_would_differ_in_precision_all_take_float32(monkeypatch):
    monkeypatch.setenv("CLOZEJAX_PRECISION", "bfloat16")
    monkeypatch.setattr(hosts, "gather", lambda value: [value, "float32"])
    assert chosen(precision="auto", fused=False).dtype == jnp.float32


@pytest.mark.ci
@pytest.mark.parametrize(
    ("platform", "family", "calls"),
    # cuDNN's two calls, for each tower and the combination layer, or BERT's blocks and its last.
    # Splash attention's three, which the towers share, and which do not serve BERT's last block.
    [("cuda", "two_tower", 6), ("cuda", "bert", 4), ("tpu", "two_tower", 6), ("tpu", "bert", 3)],
)
def test_the_step_lowers_with_its_kernel(platform, family, calls, monkeypatch):
    # JAX asks the installed cuDNN for its version, and needs nothing else of it to lower.
    version = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
    monkeypatch.setattr(version, lambda: 91100)
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    execution = Execution(jnp.bfloat16, kernel=Kernel("tpu" if platform == "tpu" else "gpu"))
    problem = samples.objective(samples.architecture(family, width=128), execution=execution)
    trainer = Trainer.of(problem, OptimizerSettings("muon"), 1, build_mesh(-1, 1, 1), 2)
    batch = samples.packed(problem.template, [[samples.random_ids(50)]] * 2, 128)
    inputs = (trainer.abstract_state, batch, problem.hparams, np.uint32(0), np.float32(0))
    program = trainer.update.trace(*inputs).lower(lowering_platforms=(platform,)).as_text()
    assert len(re.findall(r"custom_call @\"?(__cudnn\$fmha|tpu_custom_call)", program)) == calls

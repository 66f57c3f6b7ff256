"""What training steps compile to on GPUs. `python -m benchmarks programs` looks into one."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from clozejax.devices.backends import untuned
from clozejax.devices.mesh import build_mesh
from clozejax.devices.targets import GPUS, JAX_MEMORY_SHARE, virtual_devices
from clozejax.spec.resolve import resolve
from clozejax.tools.gpu_plan import compile_step
from tests import samples

pytestmark = pytest.mark.cuda

REMATERIALISATION = "Involuntary full rematerialization"
# How far bytes may grow past the figures below. Lower a figure when a change gains.
SLACK = 1.02


class Run(NamedTuple):
    preset: str
    count: int
    gpu: str
    keys: str = ""

    def __str__(self):
        return f"{self.preset}-{self.count}x{self.gpu}-{self.keys}".rstrip("-")


# The attention, the GiB that kernels read and write on a device, and the MiB in collectives.
STORED = {
    Run("cloze:base", 1, "h100"): ("fused", 379.9, 0),
    Run("cloze:base", 8, "v100"): ("plain", 95.3, 434),
    Run("cloze:base", 8, "v100", "train.accumulate=4"): ("plain", 125.0, 434),
    Run("bert:base", 8, "h100"): ("fused", 42.9, 256),
    Run("cloze:large", 8, "h100"): ("fused", 297.5, 1208),
    Run("xlnet:base", 8, "h100"): ("plain", 7911.2, 270),
    Run("modernbert:base", 8, "a100", "mesh.fsdp=4,mesh.tensor=2"): ("fused", 590.2, 22074),
    Run("cloze_paper:bpe_large", 128, "v100"): ("plain", 55.7, 818),
}


def runs_in_the_manual():
    page = (samples.ROOT / "docs/results.md").read_text("utf-8")
    table = page.partition("### The devices that each preset fits")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(\S+)` \| (\d+) × (\w+) \|", table, re.MULTILINE)
    return [Run(preset, int(count), gpu.lower()) for preset, count, gpu in rows]


def test_the_manual_names_devices_for_each_kind_of_preset():
    named = {run.preset.partition(":")[0] for run in runs_in_the_manual()}
    assert named == {"cloze", "cloze_paper", "bert", "modernbert", "xlnet"}


@pytest.mark.parametrize("run", dict.fromkeys([*STORED, *runs_in_the_manual()]), ids=str)
def test_a_step_fits_its_devices_and_moves_no_more_than_it_did(run, capfd):
    keys = dict(key.split("=") for key in run.keys.split(",") if key)
    program = compile_step(resolve(run.preset, keys, needs_data=False), run.gpu, run.count)
    assert REMATERIALISATION not in capfd.readouterr().err
    assert program.bytes_per_device <= GPUS[run.gpu].memory_gib * 2**30 * JAX_MEMORY_SHARE
    if run in STORED:
        attention, traffic_gib, collective_mib = STORED[run]
        assert program.attention == attention
        assert program.profile.memory_traffic <= traffic_gib * 2**30 * SLACK
        assert program.profile.collective_bytes <= collective_mib * 2**20 * SLACK


def test_the_warning_that_is_looked_for_is_what_xla_says(capfd):
    mesh = build_mesh(1, 4, 2, virtual_devices("a100", 8))
    before = NamedSharding(mesh, PartitionSpec("fsdp"))
    after = NamedSharding(mesh, PartitionSpec(None, None, "tensor"))
    moved = jax.jit(lambda x: jax.lax.with_sharding_constraint(x * 2, after) + 1)
    moved.lower(jax.ShapeDtypeStruct((8, 8, 8), jnp.float32, sharding=before)).compile()
    assert REMATERIALISATION in capfd.readouterr().err


def test_the_compiler_takes_the_options_of_a_program_that_runs_once(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        options = untuned()
    on_gpu = jax.sharding.SingleDeviceSharding(virtual_devices("h100", 1)[0])
    square = jax.ShapeDtypeStruct((128, 128), jnp.float32, sharding=on_gpu)
    assert options
    assert jax.jit(jnp.matmul, compiler_options=options).lower(square, square).compile().as_text()

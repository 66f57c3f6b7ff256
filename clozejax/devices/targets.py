"""The accelerators that we have figures for, and GPUs to compile for that need not exist.

XLA's CUDA compiler runs on any machine. Given a GPU's figures from its data sheet, it builds the
program that such GPUs would run, without the autotuning that needs a real one.
"""

import dataclasses
import functools
import importlib.metadata
import math
import re

import jax
import jax.numpy as jnp
from jax.experimental import topologies

from clozejax.errors import InputError, require

GPUS_PER_MACHINE = 8
# JAX takes this share of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.
JAX_MEMORY_SHARE = 0.75


@dataclasses.dataclass(frozen=True)
class Gpu:
    """The SXM model of a GPU, as its data sheet describes it."""

    compute_capability: int
    multiprocessors: int
    cores_per_multiprocessor: int
    shared_memory_per_core: int
    shared_memory_per_block: int
    l2_cache_mib: int
    clock_ghz: float
    memory_gib: int
    bytes_per_second: float
    peak_flops: float
    """The FLOP/s of dense 16-bit matrix products."""
    sustained_flops: float
    """What a large product is assumed to reach, in an estimate."""
    sustained_bytes_per_second: float


GPUS = {
    "v100": Gpu(7, 80, 64, 98_304, 98_304, 6, 1.53, 16, 898e9, 125e12, 90e12, 0.8e12),
    "a100": Gpu(8, 108, 64, 167_936, 166_912, 40, 1.41, 80, 2039e9, 312e12, 260e12, 1.7e12),
    "h100": Gpu(9, 132, 128, 233_472, 232_448, 50, 1.98, 80, 3352e9, 989e12, 700e12, 2.9e12),
}

# Dense 16-bit FLOP/s from the makers' data sheets, by the first pattern that a device's kind has.
_PEAKS = [
    (r"V100S", 130e12),
    (r"V100.PCIE", 112e12),
    (r"V100", GPUS["v100"].peak_flops),
    (r"A100", GPUS["a100"].peak_flops),
    (r"H100 PCIe", 756e12),
    (r"H[12]00 NVL", 835e12),
    (r"H[12]00", GPUS["h100"].peak_flops),
    (r"T4", 65e12),
    (r"L4", 121e12),
    (r"TPU v4$", 275e12),
    (r"TPU v5( lite|e)", 197e12),
    (r"TPU v5p?$", 459e12),
    (r"TPU v6( lite|e)", 918e12),
]


def peak_flops(device_kind: str, dtype: jnp.dtype | str) -> float | None:
    """Returns a device's peak FLOP/s in a 16-bit `dtype`, or None if that is not known."""
    if jnp.dtype(dtype).itemsize != 2:
        return None
    matches = (peak for kind, peak in _PEAKS if re.search(rf"\b{kind}\b", device_kind, re.I))
    return next(matches, None)


def has_cuda_compiler() -> bool:
    plugins = importlib.metadata.entry_points(group="jax_plugins").names
    return any(name.startswith("xla_cuda") for name in plugins)


def _target_config(name: str) -> str:
    """Returns XLA's `GpuTargetConfigProto` as text, with the libraries of the cuda12 extra."""
    gpu = GPUS[name]
    return f"""
        platform_name: "CUDA"
        device_description_str: "{name}"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
          name: "{name}"
          cuda_compute_capability {{ major: {gpu.compute_capability} }}
          core_count: {gpu.multiprocessors}
          fpus_per_core: {gpu.cores_per_multiprocessor}
          clock_rate_ghz: {gpu.clock_ghz}
          device_memory_size: {gpu.memory_gib << 30}
          memory_bandwidth: {int(gpu.bytes_per_second)}
          l2_cache_size: {gpu.l2_cache_mib << 20}
          shared_memory_per_core: {gpu.shared_memory_per_core}
          shared_memory_per_block_optin: {gpu.shared_memory_per_block}
          shared_memory_per_block: 49152
          threads_per_warp: 32
          threads_per_block_limit: 1024
          threads_per_core_limit: 2048
          registers_per_block_limit: 65536
          registers_per_core_limit: 65536
          block_dim_limit_x: 2147483647
          block_dim_limit_y: 65535
          block_dim_limit_z: 65535
          dnn_version: "9.10.2"
          runtime_version: "12.9.0"
          driver_version: "12.9.0"
          compile_time_toolkit_version: "12.9.0"
        }}"""


@functools.cache
def virtual_devices(name: str, count: int) -> tuple[jax.Device, ...]:
    """Returns GPUs that a mesh can be built from and compiled for, eight to a machine.

    On a machine without a GPU, JAX loads the compiler only if `JAX_PLATFORMS` is `cpu`.
    """
    require(
        has_cuda_compiler(),
        "Compiling for a GPU takes XLA's CUDA compiler, which needs Linux but no GPU. In your "
        'clone of clozejax, run pip install ".[cuda12]" in an environment of its own. Or leave out '
        "the device, for a rougher estimate.",
    )
    per_machine = count if count <= GPUS_PER_MACHINE else math.gcd(count, GPUS_PER_MACHINE)
    try:
        topology = topologies.get_topology_desc(
            platform="cuda",
            target_config=_target_config(name),
            topology=f"1x{count // per_machine}x{per_machine}",
        )
    except NotImplementedError:
        raise InputError(
            "JAX found no GPU, and so has not loaded its CUDA compiler. Set JAX_PLATFORMS=cpu "
            "before Python starts."
        ) from None
    return tuple(topology.devices)

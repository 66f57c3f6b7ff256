"""Choosing an attention kernel, and trying it against the plain form before a run depends on it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.precision import before_ampere
from clozejax.layers.architecture import Architecture
from clozejax.layers.attention import attend
from clozejax.layers.fused import BLOCK, Kernel, MaskSpec

_LONGEST_TRIAL = 1024
# Of an array's largest value. Rounding to bfloat16 gives about a fifth of that.
_TOLERANCE = 0.04
_PARTS = ("output", "gradient of the queries", "gradient of the keys", "gradient of the values")


def kernel_for(dtype: Any, device: Any = None) -> Kernel | None:
    """The kernels round as 16-bit products do, and a GPU's needs NVIDIA's Ampere or later."""
    device = device or jax.local_devices()[0]
    if device.platform == "tpu":
        return Kernel("tpu") if dtype == jnp.bfloat16 else None
    nvidia = str(getattr(device, "compute_capability", ""))[:1].isdecimal()
    recent = device.platform == "gpu" and nvidia and not before_ampere(device)
    return Kernel("gpu") if recent and dtype != jnp.float32 else None


def head_widths(shape: Architecture) -> set[int]:
    """A family may give one of its layers a number of heads of its own."""
    fields = dataclasses.asdict(shape).items()
    return {shape.width // count for name, count in fields if name.endswith("heads") and count}


def trial(kernel: Kernel, dtype: Any, width: int, length: int, zero_slot: bool = False) -> str:
    """What is wrong with the kernel on this host's first device, in one line. Empty if nothing."""
    length = min(length + -length % BLOCK, _LONGEST_TRIAL)
    # Packed examples, one of a single token, and padding.
    ends = np.array([[length // 3, length // 3 + 1, length - 1], [length // 2] * 3])
    index_BL = (np.arange(length) >= ends[..., None]).sum(1)
    segment_ids_BL: Any = np.where(index_BL < 3, index_BL + 1, 0).astype(np.int32)
    for orders, slot in ((("up to",), zero_slot), (("before", "after"), False)):
        try:
            errors = _errors(kernel, dtype, width, MaskSpec(segment_ids_BL, orders), slot)
        except Exception as error:  # A missing module, a refusal or a compiler's fault.
            return " ".join(f"{type(error).__name__}: {error}".split())[:200]
        for part, distance in zip(_PARTS, errors, strict=True):
            if not distance <= _TOLERANCE:
                return f"its {part} differs from the plain form's by {distance:.0%}"
    return ""


def _errors(kernel: Kernel, dtype: Any, width: int, pattern: MaskSpec, slot: bool) -> list[float]:
    """For each of `_PARTS`, against the plain form in float32 on the same rounded inputs."""
    random, (rows, length) = np.random.default_rng(0), pattern.segment_ids_BL.shape
    query, cotangent = random.normal(size=(2, rows, length, 2, width)).astype(dtype)
    key, value = random.normal(size=(2, rows, length * len(pattern.orders), 2, width)).astype(dtype)

    def with_gradients(kernel: Kernel | None, pattern: MaskSpec, *arrays: jax.Array) -> Any:
        options: Any = {"zero_slot": slot, "pattern": pattern, "kernel": kernel}
        mixed, backward = jax.vjp(
            lambda q, k, v: attend(q, k, v, pattern.visible(), scale=width**-0.5, **options),
            *arrays[:3],
        )
        # Nothing reads padding, where a kernel may leave any finite value.
        real = (pattern.segment_ids_BL > 0)[..., None, None]
        return mixed * real, *backward(arrays[3] * real)

    @jax.jit
    def compare(pattern: MaskSpec, *arrays: jax.Array) -> list[jax.Array]:
        found = with_gradients(kernel, pattern, *arrays)
        expected = with_gradients(None, pattern, *(x.astype(jnp.float32) for x in arrays))
        # A compiler's maximum need not pass a NaN on.
        gaps = [
            jnp.nan_to_num(abs(a - b), nan=np.inf) for a, b in zip(found, expected, strict=True)
        ]
        return [gap.max() / abs(b).max() for gap, b in zip(gaps, expected, strict=True)]

    return list(map(float, compare(pattern, query, key, value, cotangent)))

"""Chooses a fused attention kernel, and tests it against plain attention before a run uses it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.backends import untuned
from clozejax.devices.precision import before_ampere
from clozejax.layers.architecture import Architecture
from clozejax.layers.attention import attend
from clozejax.layers.fused import BLOCK, Kernel, MaskSpec

_LONGEST_TRIAL = 1024
# The tolerance is relative to an array's largest value. Rounding to bfloat16 uses a fifth of it.
_TOLERANCE = 0.04
_PARTS = ("output", "gradient of the queries", "gradient of the keys", "gradient of the values")


def kernel_for(dtype: jnp.dtype, device: jax.Device | None = None) -> Kernel | None:
    """Returns the device's fused kernel, if it has one for this dtype.

    The kernels round as 16-bit products do, and a GPU's needs NVIDIA's Ampere or later.
    """
    device = device or jax.local_devices()[0]
    if device.platform == "tpu":
        return Kernel("tpu") if dtype == jnp.bfloat16 else None
    nvidia = str(getattr(device, "compute_capability", ""))[:1].isdecimal()
    recent = device.platform == "gpu" and nvidia and not before_ampere(device)
    return Kernel("gpu") if recent and dtype != jnp.float32 else None


def head_widths(config: Architecture) -> set[int]:
    """Returns all the model's head widths, since a layer may have its own number of heads."""
    fields = dataclasses.asdict(config).items()
    return {config.width // count for name, count in fields if name.endswith("heads") and count}


def trial(
    kernel: Kernel, dtype: jnp.dtype, width: int, length: int, zero_slot: bool = False
) -> str:
    """Tests the kernel on this host's first device. Returns its fault, or an empty string."""
    length = min(length + -length % BLOCK, _LONGEST_TRIAL)
    # Packed examples, one of a single token, and padding.
    ends = np.array([[length // 3, length // 3 + 1, length - 1], [length // 2] * 3])
    index_BL = (np.arange(length) >= ends[..., None]).sum(1)
    segment_ids_BL: Any = np.where(index_BL < 3, index_BL + 1, 0).astype(np.int32)
    for orders, with_slot in ((("up to",), zero_slot), (("before", "after"), False)):
        try:
            errors = _errors(kernel, dtype, width, MaskSpec(segment_ids_BL, orders), with_slot)
        except Exception as error:  # A missing module, a refusal or a compiler's fault.
            return " ".join(f"{type(error).__name__}: {error}".split())[:200]
        for part, distance in zip(_PARTS, errors, strict=True):
            if not distance <= _TOLERANCE:
                return f"its {part} differs from the plain form's by {distance:.0%}"
    return ""


def _compare(
    kernel: Kernel, zero_slot: bool, mask_spec: MaskSpec, *arrays: jax.Array
) -> list[jax.Array]:
    """Takes the queries, the keys, the values and the gradient of the output."""

    def with_gradients(kernel: Kernel | None, *arrays: jax.Array) -> Any:
        options: Any = {"zero_slot": zero_slot, "mask_spec": mask_spec, "kernel": kernel}
        options["scale"] = arrays[0].shape[-1] ** -0.5
        output, backward = jax.vjp(
            lambda q, k, v: attend(q, k, v, mask_spec.mask(), **options), *arrays[:3]
        )
        # Nothing reads padding, where a kernel may leave any finite value.
        real = (mask_spec.segment_ids_BL > 0)[..., None, None]
        return output * real, *backward(arrays[3] * real)

    actual = with_gradients(kernel, *arrays)
    expected = with_gradients(None, *(x.astype(jnp.float32) for x in arrays))
    # A compiler's maximum need not pass a NaN on.
    gaps = [jnp.nan_to_num(abs(a - b), nan=np.inf) for a, b in zip(actual, expected, strict=True)]
    return [gap.max() / abs(b).max() for gap, b in zip(gaps, expected, strict=True)]


def _errors(
    kernel: Kernel, dtype: jnp.dtype, width: int, mask_spec: MaskSpec, zero_slot: bool
) -> list[float]:
    """Returns the error in each of `_PARTS`, against plain float32 attention on the same inputs."""
    random, (batch_size, length) = np.random.default_rng(0), mask_spec.segment_ids_BL.shape
    keys = length * len(mask_spec.orders)
    query, cotangent = random.normal(size=(2, batch_size, length, 2, width)).astype(dtype)
    key, value = random.normal(size=(2, batch_size, keys, 2, width)).astype(dtype)
    compare = jax.jit(_compare, static_argnums=(0, 1), compiler_options=untuned())
    return list(map(float, compare(kernel, zero_slot, mask_spec, query, key, value, cotangent)))

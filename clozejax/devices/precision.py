"""The precision policy: what to compute in on each device.

Parameters, optimiser state, norms' statistics, softmaxes and the loss are always float32.
"""

import os

import jax
import jax.numpy as jnp

from clozejax.errors import require

_PRECISIONS = ("float32", "bfloat16", "float16")


def before_ampere(device: jax.Device) -> bool:
    """Says whether a GPU is older than Ampere, and so has no bfloat16 and no fused attention."""
    return str(getattr(device, "compute_capability", "")).partition(".")[0] in ("5", "6", "7")


def compute_dtype(name: str, device: jax.Device | None = None) -> jnp.dtype:
    """Returns the dtype that `train.precision` stands for on this device."""
    if name != "auto":
        return jnp.dtype(name)
    if pinned := os.environ.get("CLOZEJAX_PRECISION"):
        choices = ", ".join(_PRECISIONS)
        require(pinned in _PRECISIONS, f"CLOZEJAX_PRECISION={pinned} must be one of {choices}.")
        return jnp.dtype(pinned)
    return native_dtype(device or jax.local_devices()[0])


def native_dtype(device: jax.Device) -> jnp.dtype:
    """Returns the dtype that suits the device, whatever this machine's environment says."""
    if device.platform == "cpu":
        return jnp.dtype("float32")
    return jnp.dtype("float16" if before_ampere(device) else "bfloat16")

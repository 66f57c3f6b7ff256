"""The precision policy: what to compute in on each device.

Parameters, optimiser state, norms' statistics, softmaxes and the loss are always float32.
"""

from typing import Any

import jax
import jax.numpy as jnp


def compute_dtype(name: str, device: Any = None) -> Any:
    """The dtype that `train.precision` stands for on this device."""
    if name != "auto":
        return jnp.dtype(name)
    device = device or jax.devices()[0]
    if device.platform == "cpu":
        return jnp.dtype("float32")
    # GPUs before Ampere (8.0), such as the V100, have no bfloat16.
    capability = str(getattr(device, "compute_capability", ""))
    old = capability.split(".")[0] in ("5", "6", "7")
    return jnp.dtype("float16" if old else "bfloat16")

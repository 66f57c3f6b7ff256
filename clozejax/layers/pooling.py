"""Pooling: from token features to one vector for each text. The axis S is a sequence's texts."""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.layers.architecture import Batch
from clozejax.layers.basic import einsum

Array = TypeVar("Array", np.ndarray, jax.Array)


def pool(x_BLD: jax.Array, mask_BSL: jax.Array, mode: str) -> jax.Array:
    """Returns [B, S, D]: the `max` over each text's masked positions, or else their mean.

    Training, inference and the ONNX export all pool here. `cls` is the mean over that one token.
    """
    if mode == "max":
        return jnp.where(mask_BSL[..., None], x_BLD[:, None], -jnp.inf).max(2)
    weights_BSL = mask_BSL / jnp.maximum(mask_BSL.sum(2, keepdims=True), 1)
    return einsum("bsl,bld->bsd", weights_BSL, x_BLD)


def pool_examples(x_BLD: jax.Array, batch: Batch, texts: int, opening: int) -> jax.Array:
    """Returns the mean of each example's tokens, in the layout of `Features.pooled`.

    A pair with the means u and v gets u, v, |u − v| and u × v, as in InferSent (Conneau et al.,
    2017). `opening` is the number of special tokens before an example's first text.
    """
    slots = batch["pool_positions"].shape[1:-1]
    example_BSL = batch["segment_ids"][:, None] == jnp.arange(1, math.prod(slots) + 1)[:, None]
    if texts == 1:
        pooled_BSP = pool(x_BLD, example_BSL, "mean")
    else:
        real_BSL = example_BSL & batch["real"][:, None]
        is_first_BSL = jnp.cumsum(example_BSL & ~real_BSL, axis=-1) == opening
        u, v = (pool(x_BLD, real_BSL & mask, "mean") for mask in (is_first_BSL, ~is_first_BSL))
        pooled_BSP = jnp.concatenate([u, v, jnp.abs(u - v), u * v], axis=-1)
    return pooled_BSP if slots else pooled_BSP[:, 0]


def marked_by_text(batch: Batch) -> jax.Array:
    """Returns a packed batch's mask for `pool`: the `marked` positions of each of its texts."""
    segments_S1 = jnp.arange(1, batch["used"].shape[1] + 1)[:, None]
    return (batch["segment_ids"][:, None] == segments_S1) & batch["marked"][:, None]


def normalize(vectors: Array) -> Array:
    """Scales each vector to length 1, unless it is zero. It works on the host and on a device."""
    xp = jnp if isinstance(vectors, jax.Array) else np
    return vectors / xp.maximum(xp.sqrt((vectors * vectors).sum(-1, keepdims=True)), 1e-12)

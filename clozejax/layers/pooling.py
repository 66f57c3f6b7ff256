"""One vector for each example of a packed row. The axis S is the row's slots."""

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.layers.architecture import Batch
from clozejax.layers.basic import einsum


def unit(vectors: np.ndarray) -> np.ndarray:
    """On the host: each at length 1, unless it is zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def pool_marked(x_BLD: jax.Array, batch: Batch, pool: str) -> jax.Array:
    """[B, S, D]: the `max` over the positions that are `marked`, or else their mean."""
    numbers_S1 = jnp.arange(1, batch["used"].shape[1] + 1)[:, None]
    pooled_BSL = (batch["segment_ids"][:, None] == numbers_S1) & batch["marked"][:, None]
    if pool == "max":
        return jnp.where(pooled_BSL[..., None], x_BLD[:, None], -jnp.inf).max(2)
    shares_BSL = pooled_BSL / jnp.maximum(pooled_BSL.sum(2, keepdims=True), 1)
    return einsum("bsl,bld->bsd", shares_BSL, x_BLD)

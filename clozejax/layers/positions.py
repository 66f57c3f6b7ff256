"""Position encodings: absolute sinusoids, rotary turns and Transformer-XL's relative scores."""

import jax
import jax.numpy as jnp
import numpy as np


def _waves(positions: jax.Array, exponents: np.ndarray, base: float = 10000.0) -> jax.Array:
    angles = positions[..., None] * (base**-exponents).astype(np.float32)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def absolute_sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """The two-tower paper's: sines then cosines, the last frequency exactly 1/10000."""
    return _waves(positions, np.linspace(0, 1, width // 2))


def sinusoids(positions: jax.Array, width: int, base: float = 10000.0) -> jax.Array:
    """Sines then cosines at frequencies base^(-2k/width), for rotary and relative positions."""
    return _waves(positions, np.arange(0, width, 2) / width, base)


def by_distance(table: np.ndarray, places_BL: jax.Array) -> jax.Array:
    """[B, Q, K]: the entries for query − key, from a table whose middle is the distance 0.

    Its ends also stand for all distances beyond them.
    """
    farthest = len(table) // 2
    distances_BQK = (places_BL[:, :, None] - places_BL[:, None]).clip(-farthest, farthest)
    return jnp.asarray(table, jnp.int32)[distances_BQK + farthest]


def rotate(x_BLHE: jax.Array, waves_BLE: jax.Array) -> jax.Array:
    """Turns each pair of channels (k, k + E/2) by its position's angle."""
    sin, cos = jnp.split(waves_BLE[:, :, None].astype(x_BLHE.dtype), 2, axis=-1)
    first, second = jnp.split(x_BLHE, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def distances(length: int, keys: int) -> jax.Array:
    """The R = K + L distances from query to key that `align_distances` expects, falling."""
    return jnp.arange(keys, -length, -1)


def align_distances(scores_BHQR: jax.Array, keys: int, targets_BT: jax.Array | None) -> jax.Array:
    """Turns scores by distance into scores by key: [B, H, Q, K].

    The first L queries stand at 0 … L-1, and any further ones at `targets_BT`. The query at i
    finds key j in column L - i + j.
    """
    rows, heads, _, columns = scores_BHQR.shape
    length = columns - keys
    # Reading the flat array in lines one shorter moves each line one step to the left.
    flat = scores_BHQR[:, :, :length].reshape(rows, heads, -1)[..., length:]
    content_BHLK = flat.reshape(rows, heads, length, columns - 1)[..., :keys]
    if targets_BT is None:
        return content_BHLK

    def window(scores_HR: jax.Array, position: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(scores_HR, length - position, keys, axis=1)

    windows = jax.vmap(jax.vmap(window, in_axes=(1, 0), out_axes=1))
    return jnp.concatenate([content_BHLK, windows(scores_BHQR[:, :, length:], targets_BT)], axis=2)

"""Position encodings: absolute sinusoids, RoPE and Transformer-XL's relative scores."""

import jax
import jax.numpy as jnp
import numpy as np


def _sines_and_cosines(
    positions: jax.Array, exponents: np.ndarray, base: float = 10000.0
) -> jax.Array:
    angles = positions[..., None] * (base**-exponents).astype(np.float32)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def absolute_sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """Returns the two-tower paper's sines and cosines, whose last frequency is 1/10000."""
    return _sines_and_cosines(positions, np.linspace(0, 1, width // 2))


def sinusoids(positions: jax.Array, width: int, base: float = 10000.0) -> jax.Array:
    """Returns sines then cosines at the frequencies base^(-2k/width), for RoPE and XLNet."""
    return _sines_and_cosines(positions, np.arange(0, width, 2) / width, base)


def by_distance(table: np.ndarray, positions_BL: jax.Array) -> jax.Array:
    """Looks up the distance query − key in a table whose middle is the distance 0: [B, Q, K].

    Distances beyond the table get its first or last entry.
    """
    farthest = len(table) // 2
    distances_BQK = (positions_BL[:, :, None] - positions_BL[:, None]).clip(-farthest, farthest)
    return jnp.asarray(table, jnp.int32)[distances_BQK + farthest]


def rotate(x_BLHE: jax.Array, rope_BLE: jax.Array) -> jax.Array:
    """Applies RoPE: rotates each pair of channels (k, k + E/2) by its position's angle."""
    sin, cos = jnp.split(rope_BLE[:, :, None].astype(x_BLHE.dtype), 2, axis=-1)
    first, second = jnp.split(x_BLHE, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def distances(length: int, keys: int) -> jax.Array:
    """Returns the K + L distances that `align_distances` expects, in falling order."""
    return jnp.arange(keys, -length, -1)


def align_distances(scores_BHQR: jax.Array, keys: int, targets_BT: jax.Array | None) -> jax.Array:
    """Turns scores by distance into scores by key: [B, H, Q, K].

    The first L queries stand at 0 … L-1, and any further ones at `targets_BT`. The query at i
    finds key j in column L - i + j.
    """
    batch_size, heads, _, columns = scores_BHQR.shape
    length = columns - keys
    # Reading the flat array in lines one shorter moves each line one step to the left.
    flat = scores_BHQR[:, :, :length].reshape(batch_size, heads, -1)[..., length:]
    content_BHLK = flat.reshape(batch_size, heads, length, columns - 1)[..., :keys]
    if targets_BT is None:
        return content_BHLK

    def window(scores_HR: jax.Array, position: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(scores_HR, length - position, keys, axis=1)

    windows = jax.vmap(jax.vmap(window, in_axes=(1, 0), out_axes=1))
    return jnp.concatenate([content_BHLK, windows(scores_BHQR[:, :, length:], targets_BT)], axis=2)

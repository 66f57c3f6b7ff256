"""Sliding-window attention, and chunked global attention, in memory linear in the length.

The axis C is a chunk's positions.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from clozejax.layers.dropout import Seeds, branch

QUERY_CHUNK_SIZE = 256

AttentionFn = Callable[..., jax.Array]
"""An attention function: `(query, key, value, mask_BQK, seeds_B=...) -> output`."""


class LocalAttention(flax.struct.PyTreeNode):
    """The inputs of a stack in which every `global_every`-th block is global.

    The other blocks are local, and see `window` positions to either side.
    """

    rope_BLE: jax.Array
    """The RoPE of the local blocks, which has its own base."""
    positions_BL: jax.Array
    window: int = flax.struct.field(pytree_node=False)
    global_every: int = flax.struct.field(pytree_node=False)
    is_global: jax.Array | bool = False
    """Whether the current block is global."""

    @property
    def is_long(self) -> bool:
        """Whether the sequence is long enough to be worth computing in chunks."""
        length = self.positions_BL.shape[1]
        known = not jax.export.is_symbolic_dim(length)
        return known and length > max(QUERY_CHUNK_SIZE, 4 * self.window)

    def window_mask(self, positions_BQ: jax.Array) -> jax.Array:
        """Returns [B, Q, K]: which keys are in the window of the queries at these positions."""
        distances_BQK = abs(positions_BQ[:, :, None] - self.positions_BL[:, None])
        return self.is_global | (distances_BQK <= self.window)


def _chunks(x_BL: jax.Array, size: int, margin: int = 0) -> jax.Array:
    """Reshapes to [B, chunks, C, ...], padded with zeros and `margin` empty chunks at each end."""
    ends = (margin * size, margin * size + -x_BL.shape[1] % size)
    padded = jnp.pad(x_BL, [(0, 0), ends] + [(0, 0)] * (x_BL.ndim - 2))
    return padded.reshape(len(x_BL), -1, size, *x_BL.shape[2:])


def banded(
    attention_fn: AttentionFn,
    segment_ids_BL: jax.Array,
    window: int,
    size: int,
    seeds_B: Seeds,
    *qkv_BLHE: jax.Array,
) -> jax.Array:
    """Computes sliding-window attention.

    Each chunk of `size` queries is treated as a sequence, whose keys are those of the chunk and
    `window` more to either side. A chunk is at least as long as the window.
    """
    query, key, value = qkv_BLHE
    batch_size, length, *head = query.shape

    def in_chunks(x_BL: jax.Array) -> jax.Array:
        return _chunks(x_BL, size).reshape(-1, size, *x_BL.shape[2:])

    def with_margins(x_BL: jax.Array) -> jax.Array:
        x = _chunks(x_BL, size, 1)
        parts = [x[:, :-2, size - window :], x[:, 1:-1], x[:, 2:, :window]]
        return jnp.concatenate(parts, axis=2).reshape(-1, size + 2 * window, *x_BL.shape[2:])

    if isinstance(seeds_B, jax.Array):
        chunk_seeds: Any = branch(seeds_B[:, None], jnp.arange(-(-length // size)))
        seeds_B = chunk_seeds.ravel()

    keys_B1K = with_margins(segment_ids_BL)[:, None]
    window_CK = abs(jnp.arange(size)[:, None] - jnp.arange(-window, size + window)) <= window
    mask_BCK = (in_chunks(segment_ids_BL)[:, :, None] == keys_B1K) & (keys_B1K > 0) & window_CK
    output = attention_fn(
        in_chunks(query), with_margins(key), with_margins(value), mask_BCK, seeds_B=seeds_B
    )
    return output.reshape(batch_size, -1, *head)[:, :length]


def chunked(
    attention_fn: AttentionFn,
    mask_of: Callable[[jax.Array], jax.Array],
    seeds_B: Seeds,
    *qkv_BLHE: jax.Array,
) -> jax.Array:
    """Computes global attention for a chunk of queries at a time, against all the keys.

    `mask_of` maps the queries' positions [B, C] to their mask [B, C, K].
    """
    query, key, value = qkv_BLHE
    batch_size, length, *head = query.shape
    count = -(-length // QUERY_CHUNK_SIZE)
    size = -(-length // count)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one_chunk(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        query_BCHE, index = chunk
        queries_C = jnp.minimum(index * size + jnp.arange(size), length - 1)
        mask_BCK = mask_of(jnp.broadcast_to(queries_C, (batch_size, size)))
        return attention_fn(query_BCHE, key, value, mask_BCK, seeds_B=branch(seeds_B, index))

    output = jax.lax.map(one_chunk, (_chunks(query, size).swapaxes(0, 1), jnp.arange(count)))
    return output.swapaxes(0, 1).reshape(batch_size, -1, *head)[:, :length]

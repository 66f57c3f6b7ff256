"""Local attention, and attention over long rows, in memory that grows linearly with the length.

C is a chunk's positions. Scores are recomputed in the backward pass, and never kept.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from clozejax.layers.dropout import Seeds, branch

QUERIES_AT_ONCE = 256

Mix = Callable[..., jax.Array]
"""Attention: `(query, key, value, visible_BQK, seeds_B=...)`."""


class Local(flax.struct.PyTreeNode):
    """Every `every`-th block is global. The others see `reach` positions either way."""

    waves_BLE: jax.Array
    """The local blocks' own rotary turns."""
    places_BL: jax.Array
    reach: int = flax.struct.field(pytree_node=False)
    every: int = flax.struct.field(pytree_node=False)
    is_global: Any = False
    """Of the block at hand."""

    @property
    def is_long(self) -> bool:
        """Whether a row is worth taking in chunks."""
        length = self.places_BL.shape[1]
        known = not jax.export.is_symbolic_dim(length)
        return known and length > max(QUERIES_AT_ONCE, 4 * self.reach)

    def within(self, places_BQ: jax.Array) -> jax.Array:
        """[B, Q, K]: the keys that queries at these places can reach."""
        distances_BQK = abs(places_BQ[:, :, None] - self.places_BL[:, None])
        return self.is_global | (distances_BQK <= self.reach)


def _chunks(x_BL: jax.Array, size: int, margin: int = 0) -> jax.Array:
    """[B, chunks, C, ...], filled up with zeros, and with `margin` empty chunks at each end."""
    ends = (margin * size, margin * size + -x_BL.shape[1] % size)
    padded = jnp.pad(x_BL, [(0, 0), ends] + [(0, 0)] * (x_BL.ndim - 2))
    return padded.reshape(len(x_BL), -1, size, *x_BL.shape[2:])


def banded(
    mix: Mix, segment_ids_BL: jax.Array, reach: int, seeds_B: Seeds, *inputs_BLHE: jax.Array
) -> jax.Array:
    """Each chunk of `reach` queries becomes a row, whose keys are its own and its neighbours'."""
    rows, length, *head = inputs_BLHE[0].shape

    def own(x_BL: jax.Array) -> jax.Array:
        return _chunks(x_BL, reach).reshape(-1, reach, *x_BL.shape[2:])

    def around(x_BL: jax.Array) -> jax.Array:
        x = _chunks(x_BL, reach, 1)
        three = jnp.concatenate([x[:, :-2], x[:, 1:-1], x[:, 2:]], axis=2)
        return three.reshape(-1, 3 * reach, *x_BL.shape[2:])

    if isinstance(seeds_B, jax.Array):
        each: Any = branch(seeds_B[:, None], jnp.arange(-(-length // reach)))
        seeds_B = each.ravel()

    @jax.checkpoint
    def run(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        keys_B1K = around(segment_ids_BL)[:, None]
        near_CK = abs(jnp.arange(reach)[:, None] - jnp.arange(-reach, 2 * reach)) <= reach
        visible_BCK = (own(segment_ids_BL)[:, :, None] == keys_B1K) & (keys_B1K > 0) & near_CK
        return mix(own(query), around(key), around(value), visible_BCK, seeds_B=seeds_B)

    return run(*inputs_BLHE).reshape(rows, -1, *head)[:, :length]


def chunked(
    mix: Mix, visible: Callable[[jax.Array], jax.Array], seeds_B: Seeds, *inputs_BLHE: jax.Array
) -> jax.Array:
    """A few queries at a time, against all the keys. `visible` turns [B, C] into [B, C, K]."""
    query, key, value = inputs_BLHE
    rows, length, *head = query.shape
    count = -(-length // QUERIES_AT_ONCE)
    size = -(-length // count)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one_chunk(given: tuple[jax.Array, jax.Array]) -> jax.Array:
        query_BCHE, index = given
        queries_C = jnp.minimum(index * size + jnp.arange(size), length - 1)
        visible_BCK = visible(jnp.broadcast_to(queries_C, (rows, size)))
        return mix(query_BCHE, key, value, visible_BCK, seeds_B=branch(seeds_B, index))

    mixed = jax.lax.map(one_chunk, (_chunks(query, size).swapaxes(0, 1), jnp.arange(count)))
    return mixed.swapaxes(0, 1).reshape(rows, -1, *head)[:, :length]

"""Dropout from a counter-based hash, with one seed per sequence.

A sequence's mask depends on its seed alone, so it is the same on any mesh and under any gradient
accumulation. The hash is a few integer operations that fuse into their neighbours.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp


class PartialSeeds(NamedTuple):
    """Seeds for selected positions, which get the masks that they have in the whole sequence."""

    seeds_B: jax.Array
    positions_BT: jax.Array
    length: int


Seeds = jax.Array | PartialSeeds | None
"""uint32 [B], or None for no dropout."""

_GOLDEN_RATIO = 0x9E3779B9


def _hash(bits: jax.Array) -> jax.Array:
    """Applies MurmurHash3's 32-bit finaliser, a bijection in which each bit affects all others."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def dropout_seeds(keys_B: jax.Array) -> jax.Array:
    """Derives a dropout seed from each sequence's PRNG key."""
    return jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, 0xD0)))(keys_B)


def branch(seeds_B: Seeds, index: int | jax.Array) -> Seeds:
    """Derives independent seeds for the `index`-th use, as `jax.random.fold_in` does for keys."""
    if seeds_B is None:
        return None
    if isinstance(seeds_B, PartialSeeds):
        return seeds_B._replace(seeds_B=_branched(seeds_B.seeds_B, index))
    return _branched(seeds_B, index)


def _branched(seeds_B: jax.Array, index: int | jax.Array) -> jax.Array:
    return _hash(seeds_B + jnp.uint32(_GOLDEN_RATIO) * jnp.asarray(index + 1, jnp.uint32))


def dropout(x: jax.Array, rate: float, seeds_B: Seeds) -> jax.Array:
    """Zeroes each element of `x` [B, ...] with probability `rate`, and keeps its expectation."""
    if seeds_B is None or rate == 0:
        return x
    if isinstance(seeds_B, PartialSeeds):
        seeds_B, positions_BT, length = seeds_B
        # The positions are the last axis but one. Only the heads may stand before them.
        offsets_BHT = jnp.arange(math.prod(x.shape[1:-2]))[:, None] * length + positions_BT[:, None]
        counter = offsets_BHT[..., None] * x.shape[-1] + jnp.arange(x.shape[-1])
        counter = counter.astype(jnp.uint32).reshape(x.shape)
    else:
        counter = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    bits = _hash(counter ^ seeds_B.reshape(-1, *[1] * (x.ndim - 1)))
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)

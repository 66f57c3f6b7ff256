"""Dropout from a counter-based hash, with one seed per row.

A row's mask depends on its seed alone, so it is the same on any mesh and under any gradient
accumulation. The hash is a few integer operations that fuse into their neighbours.
"""

import math

import jax
import jax.numpy as jnp

Seeds = jax.Array | None
"""uint32 [B], or None for no dropout."""

_GOLDEN_RATIO = 0x9E3779B9


def _scramble(bits: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser: a bijection in which each bit affects all the others."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def row_seeds(keys_B: jax.Array) -> jax.Array:
    """Dropout seeds from one PRNG key per row."""
    return jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, 0xD0)))(keys_B)


def branch(seeds_B: Seeds, index: int | jax.Array) -> Seeds:
    """Independent seeds for the `index`-th place that needs some."""
    if seeds_B is None:
        return None
    return _scramble(seeds_B + jnp.uint32(_GOLDEN_RATIO) * jnp.asarray(index + 1, jnp.uint32))


def dropout(x: jax.Array, rate: float, seeds_B: Seeds) -> jax.Array:
    """Zeroes each element of `x` [B, ...] with probability `rate`, and keeps its expectation."""
    if seeds_B is None or rate == 0:
        return x
    counter = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    bits = _scramble(counter ^ seeds_B.reshape(-1, *[1] * (x.ndim - 1)))
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)

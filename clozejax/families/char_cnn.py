"""Word vectors from a word's bytes: convolutions, a highway layer and a projection.

Each distinct word of a batch is encoded once. Shapes are static, so the distinct words are moved to
the front and encoded in chunks, and the chunks after the last of them are passed over. The axis S
is the devices that share the batch, W their words, and C a word's bytes.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families.two_tower_words import TwoTowerArchitecture
from clozejax.layers.basic import Layer, gather
from clozejax.text.spelling import MARKER_CODES, WORD_BYTES

FILTERS = {1: 1, 2: 2, 3: 3, 4: 4, 5: 4, 6: 4}
"""For each width, how many filters: a multiple of the byte vectors' size."""
_CHUNKS, _LARGEST_CHUNK = 16, 512


def word_products(shape: TwoTowerArchitecture) -> int:
    """The multiplications for one word."""
    size, filters = shape.characters, shape.characters * sum(FILTERS.values())
    convolutions = sum((WORD_BYTES - w + 1) * w * size**2 * share for w, share in FILTERS.items())
    return convolutions + filters * (2 * filters + shape.width)


class WordEncoder(Layer):
    architecture: TwoTowerArchitecture

    @nn.compact
    def __call__(self, bytes_SWC: jax.Array) -> jax.Array:
        shape, length = self.architecture, bytes_SWC.shape[-1]
        table = self.table("byte_embedding", 257, shape.characters).astype(self.execution.dtype)
        x_SWCE = jnp.where(bytes_SWC[..., None] > 0, table[bytes_SWC.astype(jnp.int32)], 0)
        peaks = []
        for span, share in FILTERS.items():
            shifted = [x_SWCE[:, :, at : length - span + 1 + at] for at in range(span)]
            filters = self.dense(share * shape.characters, f"filters_{span}")
            peaks.append(filters(jnp.concatenate(shifted, -1)).max(2))
        x_SWF = jax.nn.relu(jnp.concatenate(peaks, -1))

        size = x_SWF.shape[-1]
        # The gate starts mostly open.
        start = nn.initializers.constant(jnp.repeat(jnp.array([0.0, 1.0]), size))
        highway = self.dense(2 * size, "highway", bias_init=start)
        update_SWF, gate_SWF = jnp.split(highway(x_SWF), 2, axis=-1)
        gate_SWF = jax.nn.sigmoid(gate_SWF)
        x_SWF = gate_SWF * x_SWF + (1 - gate_SWF) * jax.nn.relu(update_SWF)
        x_SWD = self.dense(shape.width, "projection")(x_SWF)

        markers = self.table("marker_embedding", len(MARKER_CODES)).astype(x_SWD.dtype)
        for code, marker_D in zip(MARKER_CODES, markers, strict=True):
            x_SWD = jnp.where(bytes_SWC[..., :1] == code, marker_D, x_SWD)
        return x_SWD


def distinct_words(bytes_WC: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The distinct words first and then padding; each word's place among those; their number."""
    # A hash brings equal words together. If two others collide, one may be encoded twice.
    factors_C = jnp.cumprod(jnp.full(bytes_WC.shape[1], 0x9E3779B1, jnp.uint32))
    order_W = jnp.argsort((bytes_WC * factors_C).sum(-1))
    sorted_WC = bytes_WC[order_W]
    changes_W = jnp.pad((sorted_WC[1:] != sorted_WC[:-1]).any(-1), (1, 0))
    place_W = jnp.cumsum(changes_W)
    distinct_WC = jnp.zeros_like(bytes_WC).at[place_W].set(sorted_WC)
    return distinct_WC, jnp.zeros_like(place_W).at[order_W].set(place_W), place_W[-1] + 1


def _each_once(
    encode: Callable[[Any, jax.Array], jax.Array], params: Any, bytes_SWC: jax.Array
) -> jax.Array:
    shards, words, _ = bytes_SWC.shape
    distinct_SWC, place_SW, count_S = jax.vmap(distinct_words)(bytes_SWC)
    size = min(math.ceil(words / _CHUNKS), _LARGEST_CHUNK)
    distinct_SWC = jnp.pad(distinct_SWC, [(0, 0), (0, -words % size), (0, 0)])
    chunks = distinct_SWC.reshape(shards, -1, size, bytes_SWC.shape[-1]).swapaxes(0, 1)
    blank = jax.eval_shape(encode, params, chunks[0])

    # Recomputing keeps only one chunk's activations, which are 50 times a word's vector.
    @jax.checkpoint
    def if_needed(params: Any, chunk: jax.Array, needed: jax.Array) -> jax.Array:
        return jax.lax.cond(needed, encode, lambda *_: jnp.zeros_like(blank), params, chunk)

    needed = jnp.arange(len(chunks)) * size < count_S.max()
    vectors = jax.lax.map(lambda chunk: if_needed(params, *chunk), (chunks, needed))
    return gather(vectors.swapaxes(0, 1).reshape(shards, -1, vectors.shape[-1]), place_SW)


class CharacterCNN(Layer):
    @nn.compact
    def __call__(self, bytes_BLC: jax.Array) -> jax.Array:
        rows, length, longest = bytes_BLC.shape
        bytes_SWC = bytes_BLC.reshape(math.gcd(rows, self.execution.local_shards), -1, longest)
        words = self.part(WordEncoder, "words")
        if self.is_initializing():
            return words(bytes_SWC).reshape(rows, length, -1)
        module, variables = words.unbind()
        return _each_once(module.apply, variables, bytes_SWC).reshape(rows, length, -1)

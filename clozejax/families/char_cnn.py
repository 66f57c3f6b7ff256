"""The character CNN: word vectors from bytes, by convolutions, a highway layer and a projection.

Each distinct word of a batch is encoded once. Shapes are static, so the distinct words are moved to
the front and encoded in chunks, and the chunks after the last of them are skipped. The axis S is
the batch's shards, W a shard's words, and C a word's bytes.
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
"""For each window size, the number of filters as a multiple of the byte embeddings' width."""
_CHUNKS, _LARGEST_CHUNK = 16, 512


def word_multiply_adds(config: TwoTowerArchitecture) -> int:
    """Counts the multiply-adds that it takes to encode one word."""
    size, filters = config.characters, config.characters * sum(FILTERS.values())
    convolutions = sum(
        (WORD_BYTES - w + 1) * w * size**2 * multiple for w, multiple in FILTERS.items()
    )
    return convolutions + filters * (2 * filters + config.width)


class WordEncoder(Layer):
    architecture: TwoTowerArchitecture

    @nn.compact
    def __call__(self, bytes_SWC: jax.Array) -> jax.Array:
        config, length = self.architecture, bytes_SWC.shape[-1]
        table = self.table("byte_embedding", 257, config.characters).astype(self.execution.dtype)
        x_SWCE = jnp.where(bytes_SWC[..., None] > 0, table[bytes_SWC.astype(jnp.int32)], 0)
        pooled = []
        for window, multiple in FILTERS.items():
            shifted = [x_SWCE[:, :, at : length - window + 1 + at] for at in range(window)]
            filters = self.dense(multiple * config.characters, f"filters_{window}")
            pooled.append(filters(jnp.concatenate(shifted, -1)).max(2))
        x_SWF = jax.nn.relu(jnp.concatenate(pooled, -1))

        size = x_SWF.shape[-1]
        # The gate starts mostly open.
        start = nn.initializers.constant(jnp.repeat(jnp.array([0.0, 1.0]), size))
        highway = self.dense(2 * size, "highway", bias_init=start)
        update_SWF, gate_SWF = jnp.split(highway(x_SWF), 2, axis=-1)
        gate_SWF = jax.nn.sigmoid(gate_SWF)
        x_SWF = gate_SWF * x_SWF + (1 - gate_SWF) * jax.nn.relu(update_SWF)
        x_SWD = self.dense(config.width, "projection")(x_SWF)

        markers = self.table("marker_embedding", len(MARKER_CODES)).astype(x_SWD.dtype)
        for code, marker_D in zip(MARKER_CODES, markers, strict=True):
            x_SWD = jnp.where(bytes_SWC[..., :1] == code, marker_D, x_SWD)
        return x_SWD


def distinct_words(bytes_WC: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the distinct words, padded; each word's index among them; and their count."""
    # A hash brings equal words together. If two others collide, one may be encoded twice.
    factors_C = jnp.cumprod(jnp.full(bytes_WC.shape[1], 0x9E3779B1, jnp.uint32))
    order_W = jnp.argsort((bytes_WC * factors_C).sum(-1))
    sorted_WC = bytes_WC[order_W]
    changes_W = jnp.pad((sorted_WC[1:] != sorted_WC[:-1]).any(-1), (1, 0))
    index_W = jnp.cumsum(changes_W)
    distinct_WC = jnp.zeros_like(bytes_WC).at[index_W].set(sorted_WC)
    return distinct_WC, jnp.zeros_like(index_W).at[order_W].set(index_W), index_W[-1] + 1


def _encode_distinct(
    encode: Callable[[Any, jax.Array], jax.Array], params: Any, bytes_SWC: jax.Array
) -> jax.Array:
    """Applies `encode` to each distinct word once, and returns a vector for every word."""
    shards, words, _ = bytes_SWC.shape
    distinct_SWC, index_SW, count_S = jax.vmap(distinct_words)(bytes_SWC)
    size = min(math.ceil(words / _CHUNKS), _LARGEST_CHUNK)
    distinct_SWC = jnp.pad(distinct_SWC, [(0, 0), (0, -words % size), (0, 0)])
    chunks = distinct_SWC.reshape(shards, -1, size, bytes_SWC.shape[-1]).swapaxes(0, 1)
    output_shape = jax.eval_shape(encode, params, chunks[0])

    # Recomputing keeps only one chunk's activations, which are 50 times a word's vector.
    @jax.checkpoint
    def if_needed(params: Any, chunk: jax.Array, needed: jax.Array) -> jax.Array:
        return jax.lax.cond(needed, encode, lambda *_: jnp.zeros_like(output_shape), params, chunk)

    needed = jnp.arange(len(chunks)) * size < count_S.max()
    vectors = jax.lax.map(lambda chunk: if_needed(params, *chunk), (chunks, needed))
    return gather(vectors.swapaxes(0, 1).reshape(shards, -1, vectors.shape[-1]), index_SW)


class CharacterCNN(Layer):
    @nn.compact
    def __call__(self, bytes_BLC: jax.Array) -> jax.Array:
        batch_size, length, longest = bytes_BLC.shape
        bytes_SWC = bytes_BLC.reshape(
            math.gcd(batch_size, self.execution.local_shards), -1, longest
        )
        words = self.part(WordEncoder, "words")
        if self.is_initializing():
            return words(bytes_SWC).reshape(batch_size, length, -1)
        module, variables = words.unbind()
        return _encode_distinct(module.apply, variables, bytes_SWC).reshape(batch_size, length, -1)

"""Runs a masked language model in three streams, so that it predicts every token in one pass.

Each position has a forward state, a backward state and a query, as in Transcormer (Song et al.,
2022). Here they are three copies of the sequence, laid end to end, with the same position ids. To
support this, an encoder only needs to use the batch's `positions`, its attention mask `stream_mask`
[B, 3L, 3L], and its `stream_vectors` [3L, D], which are added to the embeddings.
"""

import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.fused import MaskSpec
from clozejax.layers.whole_words import after_word, word_ends

STREAMS = 3
_BY_POSITION = ("segment_ids", "positions", "type_ids", "real")


def _stream_mask(batch: Batch, whole_words: bool) -> jax.Array:
    """Builds the mask [B, 3L, 3L] over the forward, backward and query streams.

    No path through it leads from a token to its own query nor, with `whole_words`, to the queries
    of the earlier tokens of its word.
    """
    same_example_BLL, real_BL = MaskSpec(batch["segment_ids"]).mask(), batch["real"]
    index_L = jnp.arange(real_BL.shape[1])
    before_LL, itself_LL = index_L[:, None] > index_L, index_L[:, None] == index_L
    after = after_word(word_ends(batch["word_starts"])) if whole_words else before_LL.T

    def tower(order_LL: jax.Array) -> jax.Array:
        # Pretrained models use the special tokens as attention sinks, so every token sees those.
        # They see no text in turn, since they would leak a token to its own query.
        return same_example_BLL & (~real_BL[:, None, :] | (real_BL[:, :, None] & order_LL))

    nothing_BLL = jnp.zeros_like(same_example_BLL)
    return jnp.block(
        [
            [tower(before_LL | itself_LL), nothing_BLL, nothing_BLL],
            [nothing_BLL, tower(before_LL.T | itself_LL), nothing_BLL],
            [same_example_BLL & order for order in (before_LL, after, itself_LL)],
        ]
    )


def in_streams(batch: Batch, mask_id: int, vectors_3D: jax.Array, whole_words: bool) -> Batch:
    """Returns the batch with sequences three times as long. Token i has its query at 2L + i."""
    tokens_BL = batch["tokens"]
    return {name: jnp.tile(batch[name], STREAMS) for name in _BY_POSITION} | {
        "tokens": jnp.hstack([tokens_BL, tokens_BL, jnp.full_like(tokens_BL, mask_id)]),
        "pool_positions": batch["pool_positions"],
        "stream_mask": _stream_mask(batch, whole_words),
        "stream_vectors": jnp.tile(vectors_3D, tokens_BL.shape[1]).reshape(-1, vectors_3D.shape[1]),
    }


def positions_of(batch: Batch) -> jax.Array:
    """Returns positions whose differences are the distances within an example.

    They are [B, L] for a batch in streams. Otherwise they are [1, L], the same for all sequences.
    """
    if "stream_mask" in batch:
        return batch["positions"]
    return jnp.arange(batch["tokens"].shape[1])[None]


def attention_inputs_of(batch: Batch, rope_BLE: jax.Array | None) -> AttentionInputs:
    """Returns inputs for bidirectional attention within each example, or for the three streams."""
    if "stream_mask" in batch:
        return AttentionInputs(batch["stream_mask"], rope_BLE, rope_BLE)
    return AttentionInputs.of(MaskSpec(batch["segment_ids"]), rope_BLE)

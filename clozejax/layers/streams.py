"""Three streams through one masked encoder, which then predicts every token in a single pass.

Each position has a forward state, a backward state and a query, as in Transcormer (Song et al.,
2022). Here they are three copies of the row, laid end to end, each at the token's own position.
So an encoder needs only to honour a batch's `visible`, `shift` and `positions`.
"""

import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.fused import MaskSpec

STREAMS = 3
_BY_POSITION = ("segment_ids", "positions", "type_ids", "real")


def _visible(segment_ids_BL: jax.Array, real_BL: jax.Array) -> jax.Array:
    """[B, 3L, 3L]: forward, backward and query. No path leads from a token to its own query."""
    together_BLL = MaskSpec(segment_ids_BL).visible()
    at_L = jnp.arange(real_BL.shape[1])
    before_LL, itself_LL = at_L[:, None] > at_L, at_L[:, None] == at_L

    def tower(order_LL: jax.Array) -> jax.Array:
        # Published models park attention on the markers, so everything sees those. They in turn
        # see no text, which they would carry to its query.
        return together_BLL & (~real_BL[:, None, :] | (real_BL[:, :, None] & order_LL))

    nothing_BLL = jnp.zeros_like(together_BLL)
    return jnp.block(
        [
            [tower(before_LL | itself_LL), nothing_BLL, nothing_BLL],
            [nothing_BLL, tower(before_LL.T | itself_LL), nothing_BLL],
            [together_BLL & order_LL for order_LL in (before_LL, before_LL.T, itself_LL)],
        ]
    )


def in_streams(batch: Batch, mask: int, vectors_3D: jax.Array) -> Batch:
    """The batch with rows three times as long. Position i has its query at 2L + i."""
    tokens_BL = batch["tokens"]
    return {name: jnp.tile(batch[name], STREAMS) for name in _BY_POSITION} | {
        "tokens": jnp.hstack([tokens_BL, tokens_BL, jnp.full_like(tokens_BL, mask)]),
        "pool_positions": batch["pool_positions"],
        "visible": _visible(batch["segment_ids"], batch["real"]),
        "shift": jnp.tile(vectors_3D, tokens_BL.shape[1]).reshape(-1, vectors_3D.shape[1]),
    }


def places_of(batch: Batch) -> jax.Array:
    """[B, L], to take distances within an example by. Plain rows all have the same: [1, L]."""
    return batch["positions"] if "visible" in batch else jnp.arange(batch["tokens"].shape[1])[None]


def geometry_of(batch: Batch, waves_BLE: jax.Array | None) -> AttentionInputs:
    """Each example sees all of itself, unless the batch is in streams."""
    if "visible" in batch:
        return AttentionInputs(batch["visible"], waves_BLE, waves_BLE)
    return AttentionInputs.of(MaskSpec(batch["segment_ids"]), waves_BLE)

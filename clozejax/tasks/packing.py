"""Runs the encoder on a packed training batch, for a head that reads one example in each row.

A packed batch comes as [R, S, ...]: R sequences, each with S slots for an example's padded row.
Tasks see it as R × S plain rows, of which the unused ones are padding. Only around the encoder are
the rows of a sequence joined, so that it computes R rows and not R × S.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch, Features
from clozejax.layers.basic import gather
from clozejax.layers.dropout import Seeds, branch

_BY_TOKEN = ("tokens", "segment_ids", "positions", "type_ids", "real", "word_starts", "bytes")

Encode = Callable[[Batch, Seeds], Features]


def slots_of(batch: Batch) -> int:
    """Returns how many consecutive rows share a sequence, which is 1 without packing."""
    return batch["packed"].shape[-1] if "packed" in batch else 1


def as_rows(batch: Batch, seeds_R: jax.Array | None) -> tuple[Batch, jax.Array | None]:
    """Returns a batch with a row and a seed for each slot. Without packing, nothing changes."""
    if "packed" not in batch:
        return batch, seeds_R
    slots = slots_of(batch)
    rows = {name: x.reshape(-1, *x.shape[2:]) for name, x in batch.items()}
    # Only the shape of this array is read.
    rows["packed"] = jnp.ones((len(rows["tokens"]), slots), bool)
    if seeds_R is None:
        return rows, None
    return rows, jnp.ravel(branch(seeds_R[:, None], jnp.arange(slots)))  # type: ignore[arg-type]


def encode_packed(encode: Encode, rows: Batch, seeds_B: Seeds) -> Features:
    """Returns `encode(rows, seeds_B)`, but for dropout's masks and the features of padding."""
    if "packed" not in rows:
        return encode(rows, seeds_B)
    slots, length = slots_of(rows), rows["tokens"].shape[1]
    by_slot = {name: x.reshape(-1, slots, *x.shape[1:]) for name, x in rows.items()}
    is_token_RSL = by_slot["segment_ids"] > 0
    sizes_RS = is_token_RSL.sum(-1)
    starts_RS1 = (sizes_RS.cumsum(1) - sizes_RS)[..., None]
    places_RSL = jnp.where(is_token_RSL, starts_RS1 + is_token_RSL.cumsum(-1) - 1, length)

    def join(places_SL: jax.Array, x_SL: jax.Array) -> jax.Array:
        return jnp.zeros_like(x_SL[0]).at[places_SL].set(x_SL, mode="drop")

    # A row may hold several segments of its own, as `embed` has one for each text.
    segments_RS = by_slot["segment_ids"].max(-1)
    by_slot["segment_ids"] += (segments_RS.cumsum(1) - segments_RS)[..., None]
    packed = {name: jax.vmap(join)(places_RSL, by_slot[name]) for name in _BY_TOKEN if name in rows}
    places_BL = jnp.where(is_token_RSL, places_RSL, 0).reshape(-1, length)
    pool_positions = gather(places_BL, rows["pool_positions"])
    packed["pool_positions"] = pool_positions.reshape(by_slot["pool_positions"].shape)
    features = encode(packed, seeds_B[::slots] if isinstance(seeds_B, jax.Array) else None)

    def split(x_RLD: jax.Array | None) -> jax.Array | None:
        if x_RLD is None:
            return None
        # An encoder that was asked only for its pooled features has computed no tokens.
        places = places_BL.reshape(len(x_RLD), slots, length)[..., : x_RLD.shape[1]]
        return gather(x_RLD, places).reshape(len(places_BL), *x_RLD.shape[1:])

    return Features(
        split(features.tokens),  # type: ignore[arg-type]
        features.pooled.reshape(-1, *features.pooled.shape[2:]),
        None if features.layers is None else jax.vmap(split)(features.layers),
        directions=features.directions and tuple(map(split, features.directions)),  # type: ignore[arg-type]
        prepared=split(features.prepared),
    )

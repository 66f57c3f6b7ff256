"""XLNet (Yang et al., 2019): Transformer-XL with a content stream and a query stream.

The streams share all weights, so they run as one sequence: the row's L tokens, then T queries.
"""

import dataclasses

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights
from clozejax.families.xlnet_names import XLNET
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features
from clozejax.layers.attention import AttentionInputs, Relative
from clozejax.layers.basic import Pooler, gather
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import distances, sinusoids
from clozejax.layers.stack import Stack


class Memory(flax.struct.PyTreeNode):
    """Each block's input at the M positions before the row, and which of those exist."""

    states_BNMD: jax.Array
    filled_BM: jax.Array


@dataclasses.dataclass(frozen=True)
class XLNetArchitecture(ClassTokenArchitecture):
    max_distance: int = 0


class XLNet(Encoder):
    architecture: XLNetArchitecture

    @nn.compact
    def __call__(
        self,
        batch: Batch,
        seeds_B: Seeds = None,
        all_layers: bool = False,
        precedes_BLL: jax.Array | None = None,
        targets_BT: jax.Array | None = None,
        memory: Memory | None = None,
    ) -> Features:
        """`precedes_BLL[b, i, j]` lets i see j. A token also sees itself; its query never does.

        `batch["reversed"]` [B], if present, marks the rows whose text runs backwards.
        """
        shape = self.architecture
        rows, length = batch["tokens"].shape
        x_BQD = self.table("embedding", shape.vocab_size)[batch["tokens"]]
        query_start_1D = self.table("query_embedding", 1)

        itself_LL = jnp.eye(length, dtype=bool)
        allowed_BLL = MaskSpec(batch["segment_ids"]).visible()
        if precedes_BLL is not None:
            allowed_BLL &= precedes_BLL
        visible_BQK = allowed_BLL | itself_LL
        query_types_BQ = key_types_BK = batch["type_ids"]
        if targets_BT is not None:
            starts_BTD = jnp.broadcast_to(query_start_1D, (*targets_BT.shape, shape.width))
            x_BQD = jnp.concatenate([x_BQD, starts_BTD], axis=1)
            visible_BTL = gather(allowed_BLL & ~itself_LL, targets_BT)
            visible_BQK = jnp.concatenate([visible_BQK, visible_BTL], axis=1)
            query_types_BQ = jnp.hstack([query_types_BQ, gather(query_types_BQ, targets_BT)])
        if memory is not None:
            filled_BQM = jnp.repeat(memory.filled_BM[:, None], x_BQD.shape[1], axis=1)
            visible_BQK = jnp.concatenate([filled_BQM, visible_BQK], axis=2)
            first_type_BM = jnp.zeros((rows, filled_BQM.shape[-1]), key_types_BK.dtype)
            key_types_BK = jnp.hstack([first_type_BM, key_types_BK])

        distances_R = distances(length, key_types_BK.shape[1])
        if shape.max_distance:
            distances_R = distances_R.clip(-shape.max_distance, shape.max_distance)
        relative = Relative(
            waves_RD=sinusoids(distances_R, shape.width),
            other_type_BQK=query_types_BQ[:, :, None] != key_types_BK[:, None, :],
            reversed_B=batch.get("reversed"),
            targets_BT=targets_BT,
        )
        x_BQD, layers_NBQD, _ = self.part(Stack, "stack")(
            dropout(x_BQD.astype(self.execution.dtype), shape.dropout, branch(seeds_B, 0)),
            AttentionInputs(visible_BQK, relative=relative),
            branch(seeds_B, 1),
            all_layers,
            None if memory is None else jax.lax.stop_gradient(memory.states_BNMD),
        )
        x_BQD = dropout(x_BQD, shape.dropout, branch(seeds_B, 2))
        tokens_BLD = x_BQD[:, :length]
        return Features(
            tokens=tokens_BLD,
            pooled=self.part(Pooler, "pooler")(tokens_BLD, batch["pool_positions"]),
            layers=layers_NBQD[:, :, :length] if all_layers else None,
            queries=None if targets_BT is None else x_BQD[:, length:],
        )


def _products(shape: XLNetArchitecture, work: Work) -> float:
    width, keys = shape.width, work.length + work.memory
    each = block_weights(shape) - 2 * width**2 + 3 * keys * width
    block = (1 + work.queries) * each + 2 * width**2 * keys / work.length
    return shape.layers * block + work.targets * shape.vocab_size * width


FAMILY = Family(
    title="XLNet",
    shape=XLNetArchitecture,
    encoder=XLNet,
    word_head=WordHead,
    template=XLNET.template,
    objectives=("permutation", "masked"),
    positions=("relative",),
    products=_products,
    keys=tuple(f"objective.{name}" for name in ("next_sentence", "memory", "reuse", "reverse")),
    published={"xlnet": XLNET},
)

"""XLNet (Yang et al., 2019): Transformer-XL with a content stream and a query stream.

The streams share all weights, so they run as one sequence: the L tokens, then T queries.
"""

import dataclasses

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights
from clozejax.families.xlnet_names import XLNET
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features
from clozejax.layers.attention import AttentionInputs, RelativePositions
from clozejax.layers.basic import Pooler, gather
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import distances, sinusoids
from clozejax.layers.stack import Stack


class Memory(flax.struct.PyTreeNode):
    """The cached inputs of each block at the M positions before the sequence, and which exist."""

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
        """Encodes a batch and, with `targets_BT`, also the query stream at those positions.

        `precedes_BLL[b, i, j]` lets i see j. A token also sees itself, but its query never does.
        `batch["reversed"]` [B], if present, marks the sequences whose text runs backwards.
        """
        config = self.architecture
        batch_size, length = batch["tokens"].shape
        x_BQD = self.table("embedding", config.vocab_size)[batch["tokens"]]
        query_start_1D = self.table("query_embedding", 1)

        itself_LL = jnp.eye(length, dtype=bool)
        allowed_BLL = MaskSpec(batch["segment_ids"]).mask()
        if precedes_BLL is not None:
            allowed_BLL &= precedes_BLL
        mask_BQK = allowed_BLL | itself_LL
        query_types_BQ = key_types_BK = batch["type_ids"]
        if targets_BT is not None:
            starts_BTD = jnp.broadcast_to(query_start_1D, (*targets_BT.shape, config.width))
            x_BQD = jnp.concatenate([x_BQD, starts_BTD], axis=1)
            mask_BTL = gather(allowed_BLL & ~itself_LL, targets_BT)
            mask_BQK = jnp.concatenate([mask_BQK, mask_BTL], axis=1)
            query_types_BQ = jnp.hstack([query_types_BQ, gather(query_types_BQ, targets_BT)])
        if memory is not None:
            filled_BQM = jnp.repeat(memory.filled_BM[:, None], x_BQD.shape[1], axis=1)
            mask_BQK = jnp.concatenate([filled_BQM, mask_BQK], axis=2)
            first_type_BM = jnp.zeros((batch_size, filled_BQM.shape[-1]), key_types_BK.dtype)
            key_types_BK = jnp.hstack([first_type_BM, key_types_BK])

        distances_R = distances(length, key_types_BK.shape[1])
        if config.max_distance:
            distances_R = distances_R.clip(-config.max_distance, config.max_distance)
        relative = RelativePositions(
            sinusoids_RD=sinusoids(distances_R, config.width),
            other_type_BQK=query_types_BQ[:, :, None] != key_types_BK[:, None, :],
            reversed_B=batch.get("reversed"),
            targets_BT=targets_BT,
        )
        x_BQD, layers_NBQD, _ = self.part(Stack, "stack")(
            dropout(x_BQD.astype(self.execution.dtype), config.dropout, branch(seeds_B, 0)),
            AttentionInputs(mask_BQK, relative=relative),
            branch(seeds_B, 1),
            all_layers,
            None if memory is None else jax.lax.stop_gradient(memory.states_BNMD),
        )
        x_BQD = dropout(x_BQD, config.dropout, branch(seeds_B, 2))
        tokens_BLD = x_BQD[:, :length]
        return Features(
            tokens=tokens_BLD,
            pooled=self.part(Pooler, "pooler")(tokens_BLD, batch["pool_positions"]),
            layers=layers_NBQD[:, :, :length] if all_layers else None,
            queries=None if targets_BT is None else x_BQD[:, length:],
        )


def _multiply_adds(config: XLNetArchitecture, work: Work) -> float:
    width, keys = config.width, work.length + work.memory
    per_query = block_weights(config) - 2 * width**2 + 3 * keys * width
    block = (1 + work.queries) * per_query + 2 * width**2 * keys / work.length
    return config.layers * block + work.targets * config.vocab_size * width


FAMILY = Family(
    title="XLNet",
    architecture=XLNetArchitecture,
    encoder=XLNet,
    word_head=WordHead,
    template=XLNET.template,
    objectives=("permutation", "masked"),
    positions=("relative",),
    multiply_adds=_multiply_adds,
    keys=tuple(f"objective.{name}" for name in ("next_sentence", "memory", "reuse", "reverse")),
    published={"xlnet": XLNET},
)

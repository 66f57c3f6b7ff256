"""ModernBERT (Warner et al., 2024): pre-norm blocks with gated feed-forward layers and rotary
positions, most of which attend only to a token's neighbours."""

import dataclasses
import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families.bert import BertArchitecture, BertWordHead
from clozejax.families.family import Encoder, Family, Work, bert_multiply_adds
from clozejax.families.modernbert_names import MODERNBERT
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import ACTIVATIONS, Layer, gather
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.local import QUERY_CHUNK_SIZE, LocalAttention
from clozejax.layers.pooling import pool
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.layers.streams import attention_inputs_of, positions_of


@dataclasses.dataclass(frozen=True)
class ModernBertArchitecture(BertArchitecture):
    token_types: int = 0
    word_activation: str = "gelu"
    window: int = 64
    global_every: int = 3
    global_base: float = 160_000.0
    local_base: float = 10_000.0
    pooling: str = "mean"
    """How a task pools an example: `mean` or `cls`."""

    @property
    def gated(self) -> bool:
        return True

    @property
    def norm_in_first_block(self) -> bool:
        """False with pre-norm blocks, since the embeddings have just been normalised."""
        return not self.pre_norm

    def queries_at_once(self, length: int) -> int:
        return length if length <= 4 * self.window else min(length, QUERY_CHUNK_SIZE)

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """Adds the pooler for token-level tasks too, since every head reads its output."""
        return super().for_task(pooled or not frozen, frozen)


class PredictionHead(Layer):
    """The layers before every task's classifier, which have the form of the word head's."""

    architecture: ModernBertArchitecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        config = self.architecture
        activation = ACTIVATIONS[config.word_activation]
        return self.norm("norm")(activation(self.dense(config.width, "dense")(x)))


def _mean_pool(x_BLD: jax.Array, segment_ids_BL: jax.Array, positions: jax.Array) -> jax.Array:
    """Averages the states of each example that holds one of the `positions` [B, ...]."""
    ids_BS = gather(segment_ids_BL, positions).reshape(positions.shape[0], -1)
    in_example_BSL = ids_BS[:, :, None] == segment_ids_BL[:, None]
    means_BSD = pool(x_BLD.astype(jnp.float32), in_example_BSL, "mean")
    return means_BSD.reshape(*positions.shape, x_BLD.shape[-1]).astype(x_BLD.dtype)


class ModernBert(Encoder):
    architecture: ModernBertArchitecture

    @nn.compact
    def __call__(self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False) -> Features:
        config = self.architecture
        x_BLD = self.norm("embedding_norm")(self.embed(batch, learned_positions=False))
        x_BLD = dropout(x_BLD, config.dropout, branch(seeds_B, 0))

        global_BLE, local_BLE = (
            sinusoids(batch["positions"], config.width // config.heads, base)
            for base in (config.global_base, config.local_base)
        )
        local = LocalAttention(local_BLE, positions_of(batch), config.window, config.global_every)
        attention_inputs = attention_inputs_of(batch, global_BLE).replace(local=local)
        x_BLD, layers, _ = self.part(Stack, "stack")(
            x_BLD, attention_inputs, branch(seeds_B, 1), all_layers
        )

        positions = batch["pool_positions"][..., 0]
        if config.pooling == "mean":
            pooled = _mean_pool(x_BLD, batch["segment_ids"], positions)
        else:
            pooled = gather(x_BLD, positions)
        if not config.pooler:
            return Features(x_BLD, pooled, layers)
        prediction_head = self.part(PredictionHead, "pooler")
        return Features(x_BLD, prediction_head(pooled), layers, prepared=prediction_head(x_BLD))


def _for_new_head(params: Params) -> Params:
    """Initialises a task's `PredictionHead` from the word head, as `transformers` does."""
    head = params.get("head", {})
    if "pooler" in params or "transform" not in head:
        return params
    return params | {"pooler": {"dense": head["transform"], "norm": head["norm"]}}


def _multiply_adds(config: ModernBertArchitecture, work: Work) -> float:
    local_share = 1 - math.ceil(config.layers / config.global_every) / config.layers
    window_share = min(2 * config.window + 1, work.length) / work.length
    keys = work.keys * (1 - local_share + local_share * window_share)
    return bert_multiply_adds(config, work, keys)


FAMILY = Family(
    title="ModernBERT",
    architecture=ModernBertArchitecture,
    encoder=ModernBert,
    word_head=BertWordHead,
    template=MODERNBERT.template,
    objectives=("masked", "streams"),
    positions=("rotary",),
    multiply_adds=_multiply_adds,
    published={"modernbert": MODERNBERT},
    for_new_head=_for_new_head,
)

"""ModernBERT (Warner et al., 2024): pre-norm blocks with gated feed-forward layers and rotary
positions, most of which attend only to a token's neighbours."""

import dataclasses
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families.bert import BertArchitecture, BertWords
from clozejax.families.family import Encoder, Family, Work, plain_products
from clozejax.families.modernbert_names import MODERNBERT
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import ACTIVATIONS, Layer, einsum, gather
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.local import QUERIES_AT_ONCE, Local
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.layers.streams import geometry_of, places_of


@dataclasses.dataclass(frozen=True)
class ModernBertArchitecture(BertArchitecture):
    token_types: int = 0
    word_activation: str = "gelu"
    window: int = 64
    global_every: int = 3
    global_base: float = 160_000.0
    local_base: float = 10_000.0
    pooling: str = "mean"
    """Of a task's example: `mean` or `cls`."""

    @property
    def gated(self) -> bool:
        return True

    @property
    def first_norm(self) -> bool:
        """The embeddings have just had one."""
        return not self.pre_norm

    def queries_at_once(self, length: int) -> int:
        return length if length <= 4 * self.window else min(length, QUERIES_AT_ONCE)

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """Each token goes through the pooler too, on its way to a head that reads tokens."""
        return super().for_task(pooled or not frozen, frozen)


class Preparation(Layer):
    """What precedes every task's classifier: the word head's layers, under the same names."""

    architecture: ModernBertArchitecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.architecture
        activation = ACTIVATIONS[shape.word_activation]
        return self.norm("norm")(activation(self.dense(shape.width, "dense")(x)))


def _means(x_BLD: jax.Array, segment_ids_BL: jax.Array, places: jax.Array) -> jax.Array:
    """[B, ..., D]: over each of the examples that hold the `places` [B, ...]."""
    ids_BS = gather(segment_ids_BL, places).reshape(places.shape[0], -1)
    inside_BSL = (ids_BS[:, :, None] == segment_ids_BL[:, None]).astype(jnp.float32)
    shares_BSL = inside_BSL / inside_BSL.sum(-1, keepdims=True)
    means_BSD = einsum("bsl,bld->bsd", shares_BSL, x_BLD.astype(jnp.float32))
    return means_BSD.reshape(*places.shape, x_BLD.shape[-1]).astype(x_BLD.dtype)


class ModernBert(Encoder):
    architecture: ModernBertArchitecture

    @nn.compact
    def __call__(self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False) -> Features:
        shape = self.architecture
        x_BLD = self.norm("embedding_norm")(self.embedded(batch, False))
        x_BLD = dropout(x_BLD, shape.dropout, branch(seeds_B, 0))

        global_BLE, local_BLE = (
            sinusoids(batch["positions"], shape.width // shape.heads, base)
            for base in (shape.global_base, shape.local_base)
        )
        local = Local(local_BLE, places_of(batch), shape.window, shape.global_every)
        geometry = geometry_of(batch, global_BLE).replace(local=local)
        x_BLD, layers, _ = self.part(Stack, "stack")(
            x_BLD, geometry, branch(seeds_B, 1), all_layers
        )

        places = batch["pool_positions"][..., 0]
        by_mean = shape.pooling == "mean"
        pooled = _means(x_BLD, batch["segment_ids"], places) if by_mean else gather(x_BLD, places)
        if not shape.pooler:
            return Features(x_BLD, pooled, layers)
        prepare = self.part(Preparation, "pooler")
        return Features(x_BLD, prepare(pooled), layers, prepared=prepare(x_BLD))


def _for_new_head(params: Params) -> Params:
    """As in `transformers`, a task's layers start from the word head's."""
    head = params.get("head", {})
    if "pooler" in params or "transform" not in head:
        return params
    return params | {"pooler": {"dense": head["transform"], "norm": head["norm"]}}


def _products(shape: ModernBertArchitecture, work: Work) -> float:
    local = 1 - -(-shape.layers // shape.global_every) / shape.layers
    seen = min(2 * shape.window + 1, work.length) / work.length
    return plain_products(shape, work, work.keys * (1 - local + local * seen))


FAMILY = Family(
    title="ModernBERT",
    shape=ModernBertArchitecture,
    encoder=ModernBert,
    word_head=BertWords,
    template=MODERNBERT.template,
    objectives=("masked", "streams"),
    positions=("rotary",),
    products=_products,
    published={"modernbert": MODERNBERT},
    for_new_head=_for_new_head,
)

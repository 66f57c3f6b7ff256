"""BERT (Devlin et al., 2019), which with other settings is also RoBERTa, ALBERT and ELECTRA."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families import bert_names
from clozejax.families.albert import ALBERT
from clozejax.families.electra import ELECTRA
from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights, plain_products
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features, Params
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import ACTIVATIONS, Pooler
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.layers.streams import geometry_of


@dataclasses.dataclass(frozen=True)
class BertArchitecture(ClassTokenArchitecture):
    word_activation: str = ""
    """In the word head, if that does not have the blocks' own."""
    embedding_width: int = 0
    """If the embeddings have a width of their own, and are projected to the blocks'."""
    shared_weights: bool = False

    @property
    def word_width(self) -> int:
        return self.embedding_width or self.width

    @property
    def one_block(self) -> bool:
        return self.shared_weights

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        shape = super().for_task(pooled, frozen)
        if self.positions != "rotary" or self.pooler:
            return shape
        # As transformers has it with rotary positions, so that the model can be exported.
        return dataclasses.replace(shape, pooler_activation=self.activation)


class Bert(Encoder):
    architecture: BertArchitecture

    @nn.compact
    def __call__(
        self,
        batch: Batch,
        seeds_B: Seeds = None,
        all_layers: bool = False,
        only_BT: jax.Array | None = None,
    ) -> Features:
        """With `only_BT`, the features' `tokens` are those at these positions alone."""
        shape = self.architecture
        x_BLD = self.norm("embedding_norm")(self.embedded(batch, shape.positions != "rotary"))
        x_BLD = dropout(x_BLD, shape.dropout, branch(seeds_B, 0))
        if shape.embedding_width:
            x_BLD = self.dense(shape.width, "embedding_projection")(x_BLD)

        geometry = self.geometry(batch)
        stack, pool_positions = self.part(Stack, "stack"), batch["pool_positions"][..., :1]
        if only_BT is None:
            x_BLD, layers, _ = stack(x_BLD, geometry, branch(seeds_B, 1), all_layers)
            return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, pool_positions), layers)

        rows, count = only_BT.shape
        wanted_BT = jnp.hstack([only_BT, pool_positions.reshape(rows, -1)])
        x_BTD = stack(x_BLD, geometry, branch(seeds_B, 1), only_BT=wanted_BT).output_BQD
        places = jnp.tile(jnp.arange(count, wanted_BT.shape[1]), (rows, 1)).reshape(
            pool_positions.shape
        )
        return Features(x_BTD[:, :count], self.part(Pooler, "pooler")(x_BTD, places))

    @nn.nowrap
    def geometry(self, batch: Batch) -> AttentionInputs:
        shape, waves_BLE = self.architecture, None
        if shape.positions == "rotary":
            waves_BLE = sinusoids(batch["positions"], shape.width // shape.heads)
        return geometry_of(batch, waves_BLE)

    @nn.nowrap
    def features_at(
        self, params: Params, batch: Batch, seeds_B: Seeds, positions_BT: jax.Array
    ) -> Any:
        return self.apply({"params": params}, batch, seeds_B, only_BT=positions_BT)


class BertWords(WordHead):
    architecture: BertArchitecture

    @nn.nowrap
    def transform(self, x_BTD: jax.Array) -> jax.Array:
        shape = self.architecture
        activation = ACTIVATIONS[shape.word_activation or shape.activation]
        return self.norm("norm")(activation(self.dense(shape.word_width, "transform")(x_BTD)))


def _products(shape: BertArchitecture, work: Work) -> float:
    block = block_weights(shape) + 2 * work.keys * shape.width
    # In the last block, the tokens that are no targets only give keys and values.
    spared = (1 + work.queries - work.targets) * (block - 2 * shape.width**2) * bool(work.targets)
    return plain_products(shape, work, work.keys) - spared


FAMILY = Family(
    title="BERT",
    shape=BertArchitecture,
    encoder=Bert,
    word_head=BertWords,
    template=bert_names.TEMPLATE,
    objectives=("masked", "streams"),
    positions=("learned", "rotary"),
    products=_products,
    keys=("objective.next_sentence",),
    published=bert_names.PUBLISHED | {"albert": ALBERT, "electra": ELECTRA},
)

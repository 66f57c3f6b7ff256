"""BERT (Devlin et al., 2019), which with other settings is also DistilBERT and RoBERTa."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families import bert_names
from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features, Params
from clozejax.layers.basic import ACTIVATIONS, Pooler
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.layers.streams import geometry_of


@dataclasses.dataclass(frozen=True)
class BertArchitecture(ClassTokenArchitecture):
    word_activation: str = ""
    """In the word head, if that does not have the blocks' own."""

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
        x_BLD = self.table("embedding", shape.vocab_size)[batch["tokens"]] + batch.get("shift", 0)
        if shape.token_types:
            x_BLD += self.table("type_embedding", shape.token_types)[batch["type_ids"]]
        waves_BLE = None
        if shape.positions == "rotary":
            waves_BLE = sinusoids(batch["positions"], shape.width // shape.heads)
        else:
            table = self.table("position_embedding", shape.max_positions + shape.position_offset)
            x_BLD += table[batch["positions"] + shape.position_offset]
        x_BLD = dropout(self.norm("embedding_norm")(x_BLD), shape.dropout, branch(seeds_B, 0))

        geometry = geometry_of(batch, waves_BLE)
        stack, anchors = self.part(Stack, "stack"), batch["anchors"][..., :1]
        if only_BT is None:
            x_BLD, layers, _ = stack(x_BLD, geometry, branch(seeds_B, 1), all_layers)
            return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, anchors), layers)

        rows, count = only_BT.shape
        wanted_BT = jnp.hstack([only_BT, anchors.reshape(rows, -1)])
        x_BTD = stack(x_BLD, geometry, branch(seeds_B, 1), only_BT=wanted_BT).output_BQD
        places = jnp.tile(jnp.arange(count, wanted_BT.shape[1]), (rows, 1)).reshape(anchors.shape)
        return Features(x_BTD[:, :count], self.part(Pooler, "pooler")(x_BTD, places))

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
        return self.norm("norm")(activation(self.dense(shape.width, "transform")(x_BTD)))


def _products(shape: BertArchitecture, work: Work) -> float:
    width = shape.width
    # Of the three streams, two see half of the row.
    keys = work.length * (2 / 3 if work.queries else 1)
    block = block_weights(shape) + 2 * keys * width
    # In the last block, the tokens that are no targets only give keys and values.
    states = 1 + work.queries
    spared = (states - work.targets) * (block - 2 * width**2) * bool(work.targets)
    head = work.targets * (shape.vocab_size + width) * width
    return states * shape.layers * block - spared + head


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
    published=bert_names.PUBLISHED,
)

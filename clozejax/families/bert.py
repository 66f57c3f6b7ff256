"""BERT (Devlin et al., 2019), which with other settings is also RoBERTa, ALBERT and ELECTRA."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.families import bert_names
from clozejax.families.albert import ALBERT
from clozejax.families.electra import ELECTRA
from clozejax.families.family import (
    Encoder,
    Family,
    WordHead,
    Work,
    bert_multiply_adds,
    block_weights,
)
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features, Params
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import ACTIVATIONS, Pooler
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.layers.streams import attention_inputs_of


@dataclasses.dataclass(frozen=True)
class BertArchitecture(ClassTokenArchitecture):
    word_activation: str = ""
    """The activation in the word head. If empty, it is that of the blocks."""
    embedding_width: int = 0
    """The width of the embeddings, if they are projected to the model's width; otherwise 0."""
    shared_weights: bool = False
    """Whether all layers share one block's weights, as in ALBERT."""

    @property
    def word_width(self) -> int:
        return self.embedding_width or self.width

    @property
    def shares_one_block(self) -> bool:
        return self.shared_weights

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        config = super().for_task(pooled, frozen)
        if self.positions != "rotary" or self.pooler:
            return config
        # RoFormer in `transformers` has this activation, and the model must be exportable as one.
        return dataclasses.replace(config, pooler_activation=self.activation)


class Bert(Encoder):
    architecture: BertArchitecture

    @nn.compact
    def __call__(
        self,
        batch: Batch,
        seeds_B: Seeds = None,
        all_layers: bool = False,
        output_positions_BT: jax.Array | None = None,
    ) -> Features:
        """Encodes a batch. With `output_positions_BT`, `tokens` holds only those positions."""
        config = self.architecture
        x_BLD = self.norm("embedding_norm")(self.embed(batch, config.positions != "rotary"))
        x_BLD = dropout(x_BLD, config.dropout, branch(seeds_B, 0))
        if config.embedding_width:
            x_BLD = self.dense(config.width, "embedding_projection")(x_BLD)

        attention_inputs = self.attention_inputs(batch)
        stack, pool_positions = self.part(Stack, "stack"), batch["pool_positions"][..., :1]
        if output_positions_BT is None:
            x_BLD, layers, _ = stack(x_BLD, attention_inputs, branch(seeds_B, 1), all_layers)
            return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, pool_positions), layers)

        batch_size, count = output_positions_BT.shape
        needed_BT = jnp.hstack([output_positions_BT, pool_positions.reshape(batch_size, -1)])
        x_BTD = stack(
            x_BLD, attention_inputs, branch(seeds_B, 1), output_positions_BT=needed_BT
        ).output_BQD
        pool_indices = jnp.tile(jnp.arange(count, needed_BT.shape[1]), (batch_size, 1))
        pool_indices = pool_indices.reshape(pool_positions.shape)
        return Features(x_BTD[:, :count], self.part(Pooler, "pooler")(x_BTD, pool_indices))

    @nn.nowrap
    def attention_inputs(self, batch: Batch) -> AttentionInputs:
        config, rope_BLE = self.architecture, None
        if config.positions == "rotary":
            rope_BLE = sinusoids(batch["positions"], config.width // config.heads)
        return attention_inputs_of(batch, rope_BLE)

    @nn.nowrap
    def features_at(
        self, params: Params, batch: Batch, seeds_B: Seeds, positions_BT: jax.Array
    ) -> Any:
        return self.apply({"params": params}, batch, seeds_B, output_positions_BT=positions_BT)


class BertWordHead(WordHead):
    """BERT's masked language modelling head: a dense layer, an activation and a norm."""

    architecture: BertArchitecture

    @nn.nowrap
    def transform(self, x_BTD: jax.Array) -> jax.Array:
        config = self.architecture
        activation = ACTIVATIONS[config.word_activation or config.activation]
        return self.norm("norm")(activation(self.dense(config.word_width, "transform")(x_BTD)))


def _multiply_adds(config: BertArchitecture, work: Work) -> float:
    block = block_weights(config) + 2 * work.keys * config.width
    saved = 0.0
    if work.targets:
        # In the last block, positions that are not targets only provide keys and values.
        saved = (1 + work.queries - work.targets) * (block - 2 * config.width**2)
    return bert_multiply_adds(config, work, work.keys) - saved


FAMILY = Family(
    title="BERT",
    architecture=BertArchitecture,
    encoder=Bert,
    word_head=BertWordHead,
    template=bert_names.TEMPLATE,
    objectives=("masked", "streams"),
    positions=("learned", "rotary"),
    multiply_adds=_multiply_adds,
    keys=("model.qk_norm", "objective.next_sentence"),
    published=bert_names.PUBLISHED | {"albert": ALBERT, "electra": ELECTRA},
)

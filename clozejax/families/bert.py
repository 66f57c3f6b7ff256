"""BERT (Devlin et al., 2019), which with other settings is also DistilBERT and RoBERTa."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch, Features
from clozejax.layers.attention import Geometry
from clozejax.layers.basic import Layer, Pooler
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.fused import Pattern
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack


class Bert(Layer):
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
        x_BLD = self.table("embedding", shape.vocab_size)[batch["tokens"]]
        if shape.token_types:
            x_BLD += self.table("type_embedding", shape.token_types)[batch["type_ids"]]
        waves_BLE = None
        if shape.positions == "rotary":
            waves_BLE = sinusoids(batch["positions"], shape.width // shape.heads)
        else:
            table = self.table("position_embedding", shape.max_positions + shape.position_offset)
            x_BLD += table[batch["positions"] + shape.position_offset]
        x_BLD = dropout(self.norm("embedding_norm")(x_BLD), shape.dropout, branch(seeds_B, 0))

        geometry = Geometry.of(Pattern(batch["segment_ids"]), waves_BLE)
        stack, anchors = self.part(Stack, "stack"), batch["anchors"][..., :1]
        if only_BT is None:
            x_BLD, layers, _ = stack(x_BLD, geometry, branch(seeds_B, 1), all_layers)
            return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, anchors), layers)

        rows, count = only_BT.shape
        wanted_BT = jnp.hstack([only_BT, anchors.reshape(rows, -1)])
        x_BTD = stack(x_BLD, geometry, branch(seeds_B, 1), only_BT=wanted_BT).output_BQD
        places = jnp.tile(jnp.arange(count, wanted_BT.shape[1]), (rows, 1)).reshape(anchors.shape)
        return Features(x_BTD[:, :count], self.part(Pooler, "pooler")(x_BTD, places))

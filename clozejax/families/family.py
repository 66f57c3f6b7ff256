"""What a family of encoders says about itself. Code elsewhere asks this, and never its name."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from clozejax.families.published import Published
from clozejax.layers.architecture import (
    Architecture,
    Batch,
    ClassTokenArchitecture,
    Features,
    Params,
)
from clozejax.layers.basic import Layer, gather
from clozejax.layers.cross_entropy import OutputLayer
from clozejax.layers.dropout import Seeds


class Encoder(Layer):
    """`(batch, seeds_B=None, all_layers=False) -> Features`."""

    @nn.nowrap
    def features_at(
        self, params: Params, batch: Batch, seeds_B: Seeds, positions_BT: jax.Array
    ) -> Features:
        """With `tokens` at the positions alone, for which an encoder may do less work."""
        features: Any = self.apply({"params": params}, batch, seeds_B)
        return features.replace(tokens=gather(features.tokens, positions_BT))


class WordHead(Layer):
    """From an encoder's states and its word table, to the states to score and the output layer."""

    architecture: ClassTokenArchitecture

    @nn.nowrap
    def transform(self, x_BTD: jax.Array) -> jax.Array:
        return x_BTD

    @nn.compact
    def __call__(self, x_BTD: jax.Array, table_VD: jax.Array) -> tuple[jax.Array, OutputLayer]:
        shape, x_BTD = self.architecture, self.transform(x_BTD)
        table_VD = self.execution.whole_rows(table_VD)
        if not shape.tied_output:
            table_VD = self.table("output_embedding", shape.vocab_size)
        bias_V = self.param("bias", nn.initializers.zeros, (shape.vocab_size,))
        return x_BTD, OutputLayer(table_VD, bias_V)


class Work(NamedTuple):
    """What a problem asks of a row that one example fills."""

    length: int
    targets: float = 0.0
    """Words predicted for each token."""
    queries: float = 0.0
    """Positions for each token that are computed besides its own."""
    memory: int = 0


@dataclasses.dataclass(frozen=True)
class Family:
    title: str
    """What messages call it."""
    shape: type[Architecture]
    encoder: type[Encoder]
    word_head: type[Layer]
    template: str
    """Where its special tokens go, as `text.layout` reads that."""
    objectives: tuple[str, ...]
    """Those that train it. The first is its own."""
    positions: tuple[str, ...]
    products: Callable[[Any, Work], float]
    """The multiplications in a token's matrix products, forward, over visible keys only."""
    keys: tuple[str, ...] = ()
    """Config keys that are refused for the families that do not list them."""
    published: Mapping[str, Published] = dataclasses.field(default_factory=dict)
    """By Hugging Face's `model_type`. An export takes the first whose positions are the model's."""

    def flops_per_token(self, shape: Architecture, work: Work) -> int:
        """Forward and backward. Neither recomputation nor the optimiser counts."""
        return round(6 * self.products(shape, work))


def block_weights(shape: Architecture) -> int:
    """In a block's matrices."""
    width = shape.width
    return 4 * width**2 + (2 + (shape.activation == "swiglu")) * width * shape.ffn_width

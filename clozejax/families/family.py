"""What a family of encoders says about itself. Code elsewhere asks this, and never its name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from clozejax.families.published import HFMapping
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
    def embedded(self, batch: Batch, learned_positions: bool) -> jax.Array:
        """[B, L, word width]: the sum of a token's, its type's and its position's embeddings."""
        shape: Any = self.architecture
        table = functools.partial(self.table, width=shape.word_width)
        x_BLD = table("embedding", shape.vocab_size)[batch["tokens"]] + batch.get("shift", 0)
        if shape.token_types:
            x_BLD += table("type_embedding", shape.token_types)[batch["type_ids"]]
        if learned_positions:
            table_LD = table("position_embedding", shape.max_positions + shape.position_offset)
            x_BLD += table_LD[batch["positions"] + shape.position_offset]
        return x_BLD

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

    @nn.nowrap
    def output(self, table_VD: jax.Array) -> OutputLayer:
        size = (self.architecture.vocab_size,)
        return OutputLayer(table_VD, self.param("bias", nn.initializers.zeros, size))

    @nn.compact
    def __call__(self, x_BTD: jax.Array, table_VD: jax.Array) -> tuple[jax.Array, OutputLayer]:
        shape, x_BTD = self.architecture, self.transform(x_BTD)
        table_VD = self.execution.whole_rows(table_VD)
        if not shape.tied_output:
            table_VD = self.table("output_embedding", shape.vocab_size, shape.word_width)
        return x_BTD, self.output(table_VD)


class Work(NamedTuple):
    """What a problem asks of a row that one example fills."""

    length: int
    targets: float = 0.0
    """Words predicted for each token."""
    queries: float = 0.0
    """Positions for each token that are computed besides its own."""
    memory: int = 0

    @property
    def keys(self) -> float:
        """That a masked encoder's position sees. Of the three streams, two see half of the row."""
        return self.length * (2 / 3 if self.queries else 1)


@dataclasses.dataclass(frozen=True)
class Family:
    title: str
    """What messages call it."""
    shape: type[Architecture]
    encoder: type[Encoder]
    word_head: type[Layer]
    template: str
    """Where its special tokens go, as `text.template` reads that."""
    objectives: tuple[str, ...]
    """Those that train it. The first is its own."""
    positions: tuple[str, ...]
    products: Callable[[Any, Work], float]
    """The multiplications in a token's matrix products, forward, over visible keys only."""
    keys: tuple[str, ...] = ()
    """Config keys that are refused for the families that do not list them."""
    published: Mapping[str, HFMapping] = dataclasses.field(default_factory=dict)
    """By Hugging Face's `model_type`. An export takes the first whose positions are the model's."""
    for_new_head: Callable[[Params], Params] = lambda params: params
    """Takes what a task can use out of a head that is about to be replaced."""

    def flops_per_token(self, shape: Architecture, work: Work) -> int:
        """Forward and backward. Neither recomputation nor the optimiser counts."""
        return round(6 * self.products(shape, work))


def block_weights(shape: Architecture) -> int:
    """In a block's matrices."""
    width = shape.width
    return 4 * width**2 + (2 + shape.gated) * width * shape.ffn_width


def plain_products(shape: Architecture, work: Work, keys: float) -> float:
    """Of a stack whose blocks compute every position against so many keys, and BERT's word head."""
    block = block_weights(shape) + 2 * keys * shape.width
    head = work.targets * (shape.vocab_size + shape.width) * shape.word_width
    return (1 + work.queries) * shape.layers * block + head

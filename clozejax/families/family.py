"""What a family of encoders provides. Other code asks a `Family`, and never compares its name."""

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
    """The base class of encoders, whose call is `(batch, seeds_B=None, all_layers=False)`.

    It returns `Features`. `seeds_B` turns dropout on, and `all_layers` asks for every hidden state.
    """

    @nn.nowrap
    def embed(self, batch: Batch, learned_positions: bool) -> jax.Array:
        """Sums the token, token type and position embeddings: [B, L, word width]."""
        config: Any = self.architecture
        table = functools.partial(self.table, width=config.word_width)
        x_BLD = table("embedding", config.vocab_size)[batch["tokens"]] + batch.get(
            "stream_vectors", 0
        )
        if config.token_types:
            x_BLD += table("type_embedding", config.token_types)[batch["type_ids"]]
        if learned_positions:
            table_LD = table("position_embedding", config.max_positions + config.position_offset)
            x_BLD += table_LD[batch["positions"] + config.position_offset]
        return x_BLD

    @nn.nowrap
    def features_at(
        self, params: Params, batch: Batch, seeds_B: Seeds, positions_BT: jax.Array
    ) -> Features:
        """Encodes a batch, and keeps only the `tokens` at these positions.

        An encoder may override this to skip the work for the other positions.
        """
        features: Any = self.apply({"params": params}, batch, seeds_B)
        return features.replace(tokens=gather(features.tokens, positions_BT))


class WordHead(Layer):
    """The language modelling head, which predicts tokens from an encoder's states.

    Given the states and the embedding table, it returns the transformed states and the output
    layer. It computes no logits, so that the loss can do so in chunks.
    """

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
        config, x_BTD = self.architecture, self.transform(x_BTD)
        table_VD = self.execution.unshard_columns(table_VD)
        if not config.tied_output:
            table_VD = self.table("output_embedding", config.vocab_size, config.word_width)
        return x_BTD, self.output(table_VD)


class Work(NamedTuple):
    """The computation that a problem needs for one unpacked sequence, for counting FLOPs."""

    length: int
    targets: float = 0.0
    """The number of tokens predicted, per input token."""
    queries: float = 0.0
    """The number of extra positions computed, per input token, such as XLNet's query stream."""
    memory: int = 0

    @property
    def keys(self) -> float:
        """The mean number of keys that a query sees. Two of the three streams see half of them."""
        return self.length * (2 / 3 if self.queries else 1)


class Recipe(NamedTuple):
    """How to fine-tune a model that the presets' defaults would not suit."""

    keys: Mapping[str, object] = {}
    """Config keys, with their values."""
    learning_rates: tuple[float, ...] = ()
    """Those that its authors chose from, which a sweep then tries."""
    description: str = "the settings of this model's paper"


@dataclasses.dataclass(frozen=True)
class Family:
    """Everything that is particular to one kind of encoder."""

    title: str
    """The family's name in messages."""
    architecture: type[Architecture]
    encoder: type[Encoder]
    word_head: type[Layer]
    template: str
    """Where its special tokens go, in the notation of `text.template`."""
    objectives: tuple[str, ...]
    """The objectives that can train it. The first is the default."""
    positions: tuple[str, ...]
    """The position encodings that it supports."""
    multiply_adds: Callable[[Any, Work], float]
    """Counts a token's multiply-adds in the forward pass, without masked keys."""
    keys: tuple[str, ...] = ()
    """Config keys that are refused for the families that do not list them."""
    published: Mapping[str, HFMapping] = dataclasses.field(default_factory=dict)
    """Its mappings, by Hugging Face's `model_type`. An export uses the first that has the model's
    position encoding."""
    for_new_head: Callable[[Params], Params] = lambda params: params
    """Moves the weights that a task can reuse out of a head that is about to be replaced."""
    recipe: Callable[[Any, str, str], Recipe] = lambda architecture, task, head: Recipe()
    """Takes its architecture, and the names of a task and of a head."""

    def flops_per_token(self, config: Architecture, work: Work) -> int:
        """Counts the forward and backward passes' FLOPs, without recomputation or the optimiser."""
        return round(6 * self.multiply_adds(config, work))


def block_weights(config: Architecture) -> int:
    """Counts the weights in one block's matrices."""
    width = config.width
    ffn_matrices = 3 if config.gated else 2
    return 4 * width**2 + ffn_matrices * width * config.ffn_width


def bert_multiply_adds(config: Architecture, work: Work, keys: float) -> float:
    """Counts a token's multiply-adds in a stack that attends to `keys` keys, and in BERT's head."""
    block = block_weights(config) + 2 * keys * config.width
    head = work.targets * (config.vocab_size + config.width) * config.word_width
    return (1 + work.queries) * config.layers * block + head

"""What defines an encoder, and what every encoder takes and returns.

Array names end in their axes: B rows, L positions, Q queries, K keys, T targets, M memory,
D width, H heads, E a head's width, N layers, V vocabulary.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from clozejax.layers.fused import Kernel

Batch = Mapping[str, Any]
"""`tokens`, `segment_ids` (0 pads), `positions`, `type_ids` and `real` (false for special tokens),
each [B, L]; and `anchors` [B, ..., A], the positions of the markers that each example pools.
A character CNN also reads `bytes` [B, L, 50], as `text.spelling` makes them."""

Params = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that decides an encoder's weights and outputs. It is saved with the model."""

    encoder: str
    vocab_size: int
    width: int
    layers: int
    heads: int
    ffn_width: int
    activation: str = "relu"
    pre_norm: bool = True
    norm_epsilon: float = 1e-5
    bias: bool = True
    positions: str = "sinusoidal"
    init: str = "xavier"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    # Two-tower.
    zero_slot: bool = False
    query: str = "sum"
    combination_heads: int = 0
    scale_combination: bool = True
    combination: bool = True
    characters: int = 0
    cutoffs: str = ""
    # BERT and XLNet.
    max_positions: int = 512
    position_offset: int = 0
    token_types: int = 2
    max_distance: int = 0
    pooler: bool = False
    pooler_activation: str = "tanh"
    tied_output: bool = True
    word_activation: str = ""
    """In the word head, if that does not have the blocks' own."""

    @property
    def clusters(self) -> list[int]:
        """The sizes of an adaptive softmax's head and tails. A small vocabulary has fewer tails."""
        starts = [int(part) for part in self.cutoffs.split(",") if part]
        bounds = [0, *(start for start in starts if start < self.vocab_size), self.vocab_size]
        return [end - start for start, end in itertools.pairwise(bounds)]


@dataclasses.dataclass(frozen=True)
class Execution:
    """How an encoder is computed. These change speed and memory, and results only by rounding."""

    dtype: Any = jnp.float32
    remat: bool = False
    unroll: bool = False
    loss_chunks: int = 1
    shards: int = 1
    """How many devices share a batch's rows. Work that mixes rows stays within each one's."""
    by_rows: Callable[[jax.Array], jax.Array] = lambda x: x
    """Tells the compiler that those devices share an array's first axis."""
    whole_rows: Callable[[jax.Array], jax.Array] = lambda x: x
    """Tells it to fetch a table's rows whole before they are used."""
    kernel: Kernel | None = None


class Features(flax.struct.PyTreeNode):
    """An encoder's output."""

    tokens: jax.Array
    """[B, L, D]: the last layer."""
    pooled: jax.Array
    """[B, ..., P]: a vector for each example in `anchors`."""
    layers: jax.Array | None = None
    """[N, B, L, D], on request: the embeddings, then every layer. The last is `tokens`."""
    queries: jax.Array | None = None
    """[B, T, D]: XLNet's query stream, when there are targets."""
    directions: tuple[jax.Array, jax.Array] | None = None
    """[B, L, D] each: the towers' F[i-1] and B[i+1], before their last norms."""

"""What defines an encoder, and what every encoder takes and returns.

Array names end in their axes: B rows, L positions, Q queries, K keys, T targets, M memory,
D width, H heads, E a head's width, N layers, V vocabulary.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.struct
import jax
import jax.numpy as jnp

from clozejax.errors import require
from clozejax.layers.fused import Kernel

Batch = Mapping[str, Any]
"""`tokens`, `segment_ids` (0 pads), `positions`, `type_ids` and `real` (false for special tokens),
each [B, L]; and `pool_positions` [B, ..., A], the positions of the markers that each example pools.
A character CNN also reads `bytes` [B, L, 50], as `text.spelling` makes them.
A batch in `streams` also has `visible` [B, L, L], and `shift` [L, D] to add to the embeddings."""

Params = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that decides an encoder's weights and outputs. It is saved with the model.

    These are the fields of the shared layers. A family's own are in its subclass.
    """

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
    zero_slot: bool = False
    max_positions: int = 512

    @property
    def limit(self) -> int | None:
        """The longest example, if the positions have an end."""
        return self.max_positions if self.positions == "learned" else None

    @property
    def depth(self) -> int:
        """How many `layers` the features have."""
        return self.layers + 1

    @property
    def spelt(self) -> bool:
        """Whether it reads each word's bytes, and so has no table of words."""
        return False

    @property
    def word_width(self) -> int:
        """Of a row in the table of words."""
        return self.width

    @property
    def gated(self) -> bool:
        """Whether a linear layer multiplies the feed-forward layer's activations."""
        return self.activation == "swiglu"

    @property
    def first_norm(self) -> bool:
        """Whether the first block uses its attention's norm."""
        return True

    @property
    def one_block(self) -> bool:
        """Whether all the layers share a single block's weights."""
        return False

    @property
    def score_terms(self) -> int:
        """How many dot products the scale of an attention score allows for."""
        return 1

    @property
    def biased_scores(self) -> bool:
        """Whether attention adds something to its scores, which no fused kernel does here."""
        return self.positions == "relative"

    @property
    def causal(self) -> bool:
        """Whether a token knows only those before it."""
        return False

    @property
    def clusters(self) -> list[int]:
        """The sizes of the softmaxes that predict a word."""
        return [self.vocab_size]

    @property
    def score_maps(self) -> int:
        """How many [L, L] arrays of attention scores its widest layer holds for a row."""
        return self.heads

    def queries_at_once(self, length: int) -> int:
        """How many of a row's queries have their scores at one time."""
        return length

    def check(self) -> None:
        require(self.width % 2 == 0, f"model.width={self.width} must be even.")
        self._check_heads("heads", self.heads)

    def _check_heads(self, name: str, heads: int) -> None:
        width = self.width
        require(width % heads == 0, f"model.{name}={heads} must divide model.width={width}.")
        require(
            self.positions != "rotary" or width // heads % 2 == 0,
            f"Rotary positions need model.width / model.{name} to be even.",
        )

    def for_objective(self, name: str, pooled: bool) -> Self:
        """With the parts that an objective trains. `pooled` says that it reads those features."""
        return self

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """With the parts that a task's head reads."""
        return self


@dataclasses.dataclass(frozen=True)
class ClassTokenArchitecture(Architecture):
    """Of an encoder that pools an example at one token, as the published ones do."""

    token_types: int = 2
    position_offset: int = 0
    pooler: bool = False
    pooler_activation: str = "tanh"
    tied_output: bool = True

    def for_objective(self, name: str, pooled: bool) -> Self:
        return dataclasses.replace(self, pooler=self.pooler or pooled)

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """A new pooler could learn nothing in a frozen encoder."""
        return dataclasses.replace(self, pooler=pooled and (self.pooler or not frozen))


@dataclasses.dataclass(frozen=True)
class Execution:
    """How an encoder is computed. These change speed and memory, and results only by rounding."""

    dtype: Any = jnp.float32
    remat: bool = False
    unroll: bool = False
    loss_chunks: int = 1
    shards: int = 1
    """How many devices share a batch's rows. Work that mixes rows stays within each one's."""
    shard_batch_axis: Callable[[jax.Array], jax.Array] = lambda x: x
    """Tells the compiler that those devices share an array's first axis."""
    whole_rows: Callable[[jax.Array], jax.Array] = lambda x: x
    """Tells it to fetch a table's rows whole before they are used."""
    kernel: Kernel | None = None

    @property
    def local_shards(self) -> int:
        """How many devices share the rows at hand, which is one within a `shard_map`."""
        return 1 if jax.sharding.get_abstract_mesh().manual_axes else self.shards


class Features(flax.struct.PyTreeNode):
    """An encoder's output."""

    tokens: jax.Array
    """[B, L, D]: the last layer."""
    pooled: jax.Array
    """[B, ..., P]: a vector for each example in `pool_positions`."""
    layers: jax.Array | None = None
    """[N, B, L, D], on request: the embeddings, then every layer. The last is `tokens`."""
    queries: jax.Array | None = None
    """[B, T, D]: XLNet's query stream, when there are targets."""
    directions: tuple[jax.Array, jax.Array] | None = None
    """[B, L, D] each: the towers' F[i-1] and B[i+1], before their last norms."""
    prepared: jax.Array | None = None
    """[B, L, D]: what a task's head reads in place of `tokens`, if the family has a layer there."""

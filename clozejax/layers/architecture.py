"""The settings that define an encoder, and the types that every encoder takes and returns.

Array names end in their axes: B batch, L sequence length, Q queries, K keys, T targets, M memory, D
model width, H heads, E head width, N layers, V vocabulary, R relative distances.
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
"""The arrays that an encoder reads. A sequence may hold several examples, packed end to end.

`tokens`, `segment_ids` (the example's number from 1, and 0 for padding), `positions`, `type_ids`
and `real` (false for special tokens and padding) are each [B, L]. `pool_positions` [B, ..., A] has
the positions of the A special tokens at which each example is pooled. A character CNN also reads
`bytes` [B, L, 50], from `text.spelling`. `layers.streams` adds two more arrays, and the two-tower
model hides whole words if there are `word_ends` [B, L], from `layers.whole_words`.
"""

Params = dict[str, Any]
"""A model's weights, as nested dicts of arrays."""

PyTree = Any
"""Arrays in any nest of containers that `jax.tree` can walk."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that decides an encoder's weights and outputs. It is saved with the model.

    These are the fields that the shared layers read. Each family adds its own in a subclass.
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
    qk_norm: bool = False

    @property
    def limit(self) -> int | None:
        """The maximum sequence length, or None if the position encoding sets none."""
        return self.max_positions if self.positions == "learned" else None

    @property
    def depth(self) -> int:
        """The number of hidden states in `Features.layers`."""
        return self.layers + 1

    @property
    def reads_bytes(self) -> bool:
        """Whether the encoder reads each word's bytes, and so has no embedding table of words."""
        return False

    @property
    def word_width(self) -> int:
        """The width of a token's embedding."""
        return self.width

    @property
    def gated(self) -> bool:
        """Whether the feed-forward layer is a gated linear unit."""
        return self.activation == "swiglu"

    @property
    def norm_in_first_block(self) -> bool:
        """Whether the first block applies its attention norm."""
        return True

    @property
    def shares_one_block(self) -> bool:
        """Whether all the layers share a single block's weights."""
        return False

    @property
    def attention_score_terms(self) -> int:
        """The number of dot products in an attention score, which sets its scale."""
        return 1

    @property
    def has_attention_bias(self) -> bool:
        """Whether attention adds a bias to its scores, which rules out the fused kernels."""
        return self.positions == "relative"

    @property
    def causal(self) -> bool:
        """Whether a token attends only to itself and to earlier tokens."""
        return False

    @property
    def clusters(self) -> list[int]:
        """The sizes of the output softmax's clusters. A plain softmax has one."""
        return [self.vocab_size]

    @property
    def attention_maps(self) -> int:
        """The most [L, L] arrays of attention scores that any layer holds for one sequence."""
        return self.heads

    def queries_at_once(self, length: int) -> int:
        """Returns how many of a sequence's queries have their scores in memory at one time."""
        return length

    def check(self) -> None:
        """Raises `InputError` if the settings do not fit together."""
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
        """Returns the architecture with the parts that the named objective trains.

        `pooled` says whether the objective reads `Features.pooled`.
        """
        return self

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """Returns the architecture with the parts that a task's head reads."""
        return self


@dataclasses.dataclass(frozen=True)
class ClassTokenArchitecture(Architecture):
    """The settings of an encoder that pools an example at one token, such as BERT's `[CLS]`."""

    token_types: int = 2
    position_offset: int = 0
    pooler: bool = False
    pooler_activation: str = "tanh"
    tied_output: bool = True

    def for_objective(self, name: str, pooled: bool) -> Self:
        return dataclasses.replace(self, pooler=self.pooler or pooled)

    def for_task(self, pooled: bool, frozen: bool) -> Self:
        """Keeps or adds a pooler, but adds none to a frozen encoder, where it could not learn."""
        return dataclasses.replace(self, pooler=pooled and (self.pooler or not frozen))


@dataclasses.dataclass(frozen=True)
class Execution:
    """How an encoder is computed. These change speed and memory, and results only by rounding."""

    dtype: jnp.dtype = jnp.float32
    remat: bool = False
    unroll: bool = False
    loss_chunks: int = 1
    shards: int = 1
    """The number of shards of the batch axis. Work that mixes sequences stays within each."""
    shard_batch_axis: Callable[[jax.Array], jax.Array] = lambda x: x
    """Constrains an array's first axis to be sharded over those devices."""
    unshard_columns: Callable[[jax.Array], jax.Array] = lambda x: x
    """Constrains an embedding table so that no row of it is split between devices."""
    kernel: Kernel | None = None
    """The fused attention kernel, or None for plain attention."""

    @property
    def local_shards(self) -> int:
        """The number of batch shards that the traced code sees, which is 1 inside `shard_map`."""
        return 1 if jax.sharding.get_abstract_mesh().manual_axes else self.shards


class Features(flax.struct.PyTreeNode):
    """An encoder's output."""

    tokens: jax.Array
    """[B, L, D]: the last hidden state."""
    pooled: jax.Array
    """[B, ..., P]: a vector for each example in `pool_positions`."""
    layers: jax.Array | None = None
    """[N, B, L, D], with `all_layers`: the embeddings, then each layer's output."""
    queries: jax.Array | None = None
    """[B, T, D]: XLNet's query stream, when there are targets."""
    directions: tuple[jax.Array, jax.Array] | None = None
    """[B, L, D] each: the towers' F[i-1] and B[i+1], before their last norms."""
    prepared: jax.Array | None = None
    """[B, L, D]: `tokens` after the layers that ModernBERT puts before every task's head."""

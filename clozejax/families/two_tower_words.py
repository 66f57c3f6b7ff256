"""The two-tower model's settings, and its word head: tied embeddings or an adaptive softmax."""

import dataclasses
import itertools
from typing import Self

import flax.linen as nn
import jax

from clozejax.errors import require
from clozejax.layers.adaptive_softmax import AdaptiveSoftmax, Tail
from clozejax.layers.architecture import Architecture
from clozejax.layers.basic import ACTIVATIONS, Layer
from clozejax.layers.cross_entropy import OutputLayer

POSITIONS = ("sinusoidal", "rotary")
_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "positions": POSITIONS,
    "query": ("sum", "concat", "residual"),
    "init": ("xavier", "normal"),
}


@dataclasses.dataclass(frozen=True)
class TwoTowerArchitecture(Architecture):
    query: str = "sum"
    """How the combination layer makes its query from the towers: `sum`, `concat` or `residual`."""
    combination_heads: int = 0
    scale_combination: bool = True
    combination: bool = True
    """Whether there is a combination layer. A `bilm` model has none."""
    characters: int = 0
    """The width of the character CNN's byte embeddings, or 0 for an embedding table of tokens."""
    cutoffs: str = ""
    """The ids at which an adaptive softmax's tails start, such as `60000,220000`."""

    @property
    def depth(self) -> int:
        return self.layers + 2

    @property
    def reads_bytes(self) -> bool:
        return bool(self.characters)

    @property
    def clusters(self) -> list[int]:
        """The sizes of the adaptive softmax's head and tails. A small vocabulary has fewer."""
        starts = [int(part) for part in self.cutoffs.split(",") if part]
        bounds = [0, *(start for start in starts if start < self.vocab_size), self.vocab_size]
        return [end - start for start, end in itertools.pairwise(bounds)]

    @property
    def attention_maps(self) -> int:
        if not self.combination:
            return self.heads
        return max(self.heads, 2 * (self.combination_heads or self.heads))

    def check(self) -> None:
        super().check()
        self._check_heads("combination_heads", self.combination_heads or self.heads)
        listed = [part.strip() for part in self.cutoffs.split(",") if self.cutoffs]
        starts = [0, *(int(part) if part.isdecimal() else 0 for part in listed)]
        require(
            starts == sorted(set(starts)),
            f"model.cutoffs must be rising numbers such as 60000,220000, not {self.cutoffs!r}.",
        )

    def for_objective(self, name: str, pooled: bool) -> Self:
        return dataclasses.replace(self, combination=name != "bilm")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TwoTowerConfig(TwoTowerArchitecture):
    """The settings for building `TwoTower` by hand. Only `vocab_size` is required.

    The other fields are the config's `model` keys. The kind of block is that of the `cloze` preset.
    """

    vocab_size: int
    encoder: str = "two_tower"
    width: int = 256
    layers: int = 4
    heads: int = 4
    ffn_width: int = 0
    """The feed-forward layer's width. 0 is 3 × `width`."""
    activation: str = "relu2"
    bias: bool = False
    positions: str = "rotary"
    query: str = "residual"
    qk_norm: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "ffn_width", self.ffn_width or 3 * self.width)
        for name in ("vocab_size", "width", "layers", "heads", "ffn_width"):
            require(getattr(self, name) > 0, f"{name}={getattr(self, name)} must be positive.")
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            require(value in choices, f"{name}={value!r} must be one of {', '.join(choices)}.")
        self.check()


class TwoTowerWordHead(Layer):
    architecture: TwoTowerArchitecture

    @nn.nowrap
    def _adaptive(self) -> AdaptiveSoftmax:
        """Builds the adaptive softmax. Each tail is a quarter as wide as the cluster before it."""
        width, (frequent, *rare) = self.architecture.width, self.architecture.clusters
        tails = []
        for number, size in enumerate(rare, 1):
            tail_width = max(width // 4**number, 1)
            init = nn.initializers.xavier_uniform()
            projection = self.param(f"tail_{number}_kernel", init, (width, tail_width))
            table = self.table(f"tail_{number}_embedding", size, tail_width)
            tails.append(Tail(projection, OutputLayer(table)))
        head = OutputLayer(self.table("output_embedding", frequent + len(rare)))
        return AdaptiveSoftmax(head, tuple(tails))

    @nn.compact
    def __call__(
        self, x_BTD: jax.Array, table_VD: jax.Array
    ) -> tuple[jax.Array, OutputLayer | AdaptiveSoftmax]:
        if self.architecture.characters or self.architecture.cutoffs:
            return x_BTD, self._adaptive()
        return x_BTD, OutputLayer(self.execution.unshard_columns(table_VD))

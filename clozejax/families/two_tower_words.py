"""The two-tower model's shape, and its output layer: its word table, or an adaptive softmax."""

import dataclasses
import itertools
from typing import Self

import flax.linen as nn
import jax

from clozejax.errors import require
from clozejax.layers.adaptive_softmax import AdaptiveSoftmax, Tail
from clozejax.layers.architecture import Architecture
from clozejax.layers.basic import Layer
from clozejax.layers.cross_entropy import OutputLayer


@dataclasses.dataclass(frozen=True)
class TwoTowerArchitecture(Architecture):
    query: str = "sum"
    combination_heads: int = 0
    scale_combination: bool = True
    combination: bool = True
    characters: int = 0
    cutoffs: str = ""

    @property
    def depth(self) -> int:
        return self.layers + 2

    @property
    def spelt(self) -> bool:
        return bool(self.characters)

    @property
    def clusters(self) -> list[int]:
        """An adaptive softmax's head and tails. A small vocabulary has fewer tails."""
        starts = [int(part) for part in self.cutoffs.split(",") if part]
        bounds = [0, *(start for start in starts if start < self.vocab_size), self.vocab_size]
        return [end - start for start, end in itertools.pairwise(bounds)]

    @property
    def score_maps(self) -> int:
        return max(self.heads, 2 * (self.combination_heads or self.heads) * self.combination)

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


class TwoTowerWords(Layer):
    architecture: TwoTowerArchitecture

    @nn.nowrap
    def _adaptive(self) -> AdaptiveSoftmax:
        """Each tail is a quarter as wide as the cluster before it."""
        width, (common, *rare) = self.architecture.width, self.architecture.clusters
        tails = []
        for number, size in enumerate(rare, 1):
            narrow = max(width // 4**number, 1)
            init = nn.initializers.xavier_uniform()
            projection = self.param(f"tail_{number}_kernel", init, (width, narrow))
            table = self.table(f"tail_{number}_embedding", size, narrow)
            tails.append(Tail(projection, OutputLayer(table)))
        head = OutputLayer(self.table("output_embedding", common + len(rare)))
        return AdaptiveSoftmax(head, tuple(tails))

    @nn.compact
    def __call__(
        self, x_BTD: jax.Array, table_VD: jax.Array
    ) -> tuple[jax.Array, OutputLayer | AdaptiveSoftmax]:
        if self.architecture.characters or self.architecture.cutoffs:
            return x_BTD, self._adaptive()
        return x_BTD, OutputLayer(self.execution.whole_rows(table_VD))

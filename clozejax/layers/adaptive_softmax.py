"""The adaptive softmax (Grave et al., 2017), which computes a rare word's logits only for those.

A word in a tail has the probability of that tail in the head, times its own within the tail. Each
row's targets in a tail are moved to its front, so only the first chunks are computed. If all its
targets are there, all the chunks are, and none is ever dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import OutputLayer
from clozejax.layers.products import einsum


class Tail(NamedTuple):
    projection_DE: jax.Array
    output: OutputLayer

    def narrow(self, states: jax.Array) -> jax.Array:
        return einsum("...d,de->...e", states, self.projection_DE.astype(states.dtype))


class _Cluster(NamedTuple):
    output: OutputLayer
    targets: tuple[jax.Array, jax.Array, jax.Array]
    """States, labels, and which of them count."""
    order_BT: jax.Array | None


class AdaptiveSoftmax(NamedTuple):
    """It has the methods of an `OutputLayer`. The head ends with a row for each tail."""

    head: OutputLayer
    tails: tuple[Tail, ...]

    @property
    def _common(self) -> int:
        return self.head.size - len(self.tails)

    @property
    def size(self) -> int:
        return self._common + sum(tail.output.size for tail in self.tails)

    def log_distribution(self, states: jax.Array) -> jax.Array:
        head = self.head.log_distribution(states)
        tails = [
            head[..., row, None] + tail.output.log_distribution(tail.narrow(states))
            for row, tail in enumerate(self.tails, self._common)
        ]
        return jnp.concatenate([head[..., : self._common], *tails], axis=-1)

    def _clusters(
        self, states_BTD: jax.Array, labels_BT: jax.Array, counted_BT: jax.Array
    ) -> Iterator[_Cluster]:
        start, head_labels_BT = self._common, labels_BT
        for row, tail in enumerate(self.tails, self._common):
            inside_BT = (labels_BT >= start) & (labels_BT < start + tail.output.size)
            head_labels_BT = jnp.where(inside_BT, row, head_labels_BT)
            own_labels_BT = jnp.where(inside_BT, labels_BT - start, 0)
            own = (tail.narrow(states_BTD), own_labels_BT, inside_BT & counted_BT)
            order_BT = jnp.argsort(~own[2], axis=1)
            yield _Cluster(tail.output, jax.tree.map(gather, own, (order_BT,) * 3), order_BT)
            start += tail.output.size
        yield _Cluster(self.head, (states_BTD, head_labels_BT, counted_BT), None)

    def log_probabilities(
        self, states_BTD: jax.Array, labels_BT: jax.Array, counted_BT: jax.Array, chunks: int
    ) -> jax.Array:
        total_BT = jnp.zeros(labels_BT.shape)
        for output, targets, order_BT in self._clusters(states_BTD, labels_BT, counted_BT):
            part_BT = output.log_probabilities(*targets, chunks)
            total_BT += part_BT if order_BT is None else gather(part_BT, jnp.argsort(order_BT))
        return total_BT

    def loss(
        self,
        states_BTD: jax.Array,
        labels_BT: jax.Array,
        counted_BT: jax.Array,
        chunks: int,
        shards: int = 1,
    ) -> jax.Array:
        losses = [
            output.loss(*targets, chunks, shards, mostly_full=output is self.head)
            for output, targets, _ in self._clusters(states_BTD, labels_BT, counted_BT)
        ]
        return jnp.stack(losses).sum()

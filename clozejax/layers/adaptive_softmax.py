"""The adaptive softmax (Grave et al., 2017), which computes the logits of a cluster of rare words
only for the targets in that cluster.

The probability of a word in a tail is the head's probability of that tail, times the word's
probability within the tail. A tail's targets are sorted to the front of each sequence, so the
chunks behind them can be skipped. No target is ever dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import OutputLayer
from clozejax.layers.products import einsum


class Tail(NamedTuple):
    """A cluster of rare words, with a projection to a smaller width and its own output layer."""

    projection_DE: jax.Array
    output: OutputLayer

    def project(self, states: jax.Array) -> jax.Array:
        return einsum("...d,de->...e", states, self.projection_DE.astype(states.dtype))


class _Cluster(NamedTuple):
    """One softmax, with the targets that it has to score."""

    output: OutputLayer
    targets: tuple[jax.Array, jax.Array, jax.Array]
    """The states, the labels and the loss mask."""
    order_BT: jax.Array | None
    """The permutation that sorted the targets, or None if they are in their first order."""


class AdaptiveSoftmax(NamedTuple):
    """Stands in for an `OutputLayer`. The head's last classes are the tails."""

    head: OutputLayer
    tails: tuple[Tail, ...]

    @property
    def _frequent_words(self) -> int:
        return self.head.size - len(self.tails)

    @property
    def size(self) -> int:
        return self._frequent_words + sum(tail.output.size for tail in self.tails)

    def log_distribution(self, states: jax.Array) -> jax.Array:
        head = self.head.log_distribution(states)
        tails = [
            head[..., tail_class, None] + tail.output.log_distribution(tail.project(states))
            for tail_class, tail in enumerate(self.tails, self._frequent_words)
        ]
        return jnp.concatenate([head[..., : self._frequent_words], *tails], axis=-1)

    def logits(self, states: jax.Array) -> jax.Array:
        """Returns the log-probabilities, since the clusters' own logits are not comparable."""
        return self.log_distribution(states)

    def _clusters(
        self, states_BTD: jax.Array, labels_BT: jax.Array, loss_mask_BT: jax.Array
    ) -> Iterator[_Cluster]:
        start, head_labels_BT = self._frequent_words, labels_BT
        for tail_class, tail in enumerate(self.tails, self._frequent_words):
            in_tail_BT = (labels_BT >= start) & (labels_BT < start + tail.output.size)
            head_labels_BT = jnp.where(in_tail_BT, tail_class, head_labels_BT)
            tail_labels_BT = jnp.where(in_tail_BT, labels_BT - start, 0)
            states_BTE, tail_mask_BT = tail.project(states_BTD), in_tail_BT & loss_mask_BT
            order_BT = jnp.argsort(~tail_mask_BT, axis=1)
            targets = (states_BTE, tail_labels_BT, tail_mask_BT)
            yield _Cluster(tail.output, jax.tree.map(gather, targets, (order_BT,) * 3), order_BT)
            start += tail.output.size
        yield _Cluster(self.head, (states_BTD, head_labels_BT, loss_mask_BT), None)

    def log_probabilities(
        self, states_BTD: jax.Array, labels_BT: jax.Array, loss_mask_BT: jax.Array, chunks: int
    ) -> jax.Array:
        total_BT = jnp.zeros(labels_BT.shape)
        for output, targets, order_BT in self._clusters(states_BTD, labels_BT, loss_mask_BT):
            part_BT = output.log_probabilities(*targets, chunks)
            total_BT += part_BT if order_BT is None else gather(part_BT, jnp.argsort(order_BT))
        return total_BT

    def loss(
        self,
        states_BTD: jax.Array,
        labels_BT: jax.Array,
        loss_mask_BT: jax.Array,
        chunks: int,
        shards: int = 1,
    ) -> jax.Array:
        losses = [
            output.loss(*targets, chunks, shards, mostly_full=output is self.head)
            for output, targets, _ in self._clusters(states_BTD, labels_BT, loss_mask_BT)
        ]
        return jnp.stack(losses).sum()

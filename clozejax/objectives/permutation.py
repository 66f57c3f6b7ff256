"""XLNet's objective: predict spans of tokens one after another, in a random order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import dropout_seeds
from clozejax.objectives.recurrence import RecurrentObjective
from clozejax.problem import Carry, Hparams, Terms


class Factorisation(NamedTuple):
    """One sequence's factorisation order as a mask, its targets, and which of those count."""

    precedes_LL: jax.Array
    targets_T: jax.Array
    loss_mask_T: jax.Array


class Permutation(RecurrentObjective):
    def work(self, length: int) -> Work:
        share = 1 / self.settings.partial
        return Work(length, share, share, self.settings.memory)

    def _priorities(self, key: jax.Array, word_starts_L: jax.Array) -> jax.Array:
        """Draws a priority for each token: in [0, 1) inside a span, and otherwise in [1, 2).

        The lowest are predicted. Contexts of K × n words tile the sequence, and each holds one span
        of n words, where K is `settings.partial`.
        """
        size_key, offset_key, phase_key, span_key, filler_key = jax.random.split(key, 5)
        partial, longest = self.settings.partial, self.settings.max_span
        length = len(word_starts_L)
        spans = length // partial + longest + 1
        size_logits = -jnp.log(jnp.arange(1, longest + 1))
        size_S = jax.random.categorical(size_key, size_logits, shape=(spans,)) + 1
        context_S = size_S * partial
        # Starting before the sequence gives its first words the same chance as the others.
        phase = jax.random.randint(phase_key, (), 0, longest * partial)
        start_S = jnp.cumsum(context_S) - context_S - phase
        start_S += jax.random.randint(offset_key, (spans,), 0, context_S - size_S + 1)
        word_L1 = (jnp.cumsum(word_starts_L) - 1)[:, None]
        inside_LS = (word_L1 >= start_S) & (word_L1 < start_S + size_S)
        in_span_L = jnp.where(inside_LS, jax.random.uniform(span_key, (spans,)), 2).min(-1)
        return jnp.minimum(in_span_L, 1 + jax.random.uniform(filler_key, (length,)))

    def draw(self, key: jax.Array, sequence: Batch) -> Factorisation:
        """Chooses one sequence's targets and their order.

        Exactly 1/K of the tokens are predicted: spans are dropped if they cover more, and single
        tokens added if they cover less.
        """
        span_key, order_key = jax.random.split(key)
        real_L = sequence["real"]
        length, partial = len(real_L), self.settings.partial
        priority_L = jnp.where(real_L, self._priorities(span_key, sequence["word_starts"]), 3)
        targets_T = jnp.argsort(priority_L)[: max(length // partial, 1)]
        loss_mask_T = jnp.arange(len(targets_T)) < jnp.ceil(real_L.sum() / partial - 0.5)

        # Targets and special tokens get a random order, and the rest share rank 0. The part of the
        # sequence that becomes memory comes before all of the remainder.
        ordered_L = jnp.zeros(length, bool).at[targets_T].set(loss_mask_T) | ~real_L
        rank_L = jnp.where(ordered_L, jax.random.permutation(order_key, length) + 1, 0)
        rank_L += (jnp.arange(length) >= self.settings.reuse) * (length + 1)
        precedes_LL = jnp.where(ordered_L, rank_L < rank_L[:, None], rank_L <= rank_L[:, None])
        return Factorisation(precedes_LL, targets_T, loss_mask_T)

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        precedes_BLL, targets_BT, loss_mask_BT = jax.vmap(self.draw)(keys_B, batch)
        seeds_B = dropout_seeds(keys_B) if train else None
        features, carry = self.encode(
            params, carry, batch, seeds_B, precedes_BLL=precedes_BLL, targets_BT=targets_BT
        )
        assert features.queries is not None
        labels_BT = gather(batch["tokens"], targets_BT)
        terms = self.word_loss(params, features.queries, labels_BT, loss_mask_BT)
        return terms | self.sentence_term(params, features, batch), carry

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the query stream. Hidden tokens come last in the order, so nothing sees them."""
        features: Any = self.encoder.apply(
            {"params": params}, batch, precedes_BLL=~masked_BL[:, None, :], targets_BT=targets_BT
        )
        return features.queries

"""BERT's masked language modelling objective: hide a share of the tokens, and predict those."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import dropout_seeds
from clozejax.objectives.recurrence import RecurrentObjective
from clozejax.problem import Carry, Hparams, Terms

# Whole words overshoot the quota by up to half a word.
_WORD_SLACK = 4


class Masking(NamedTuple):
    """One sequence's corrupted tokens, the positions to predict, and which of those count."""

    tokens_L: jax.Array
    targets_T: jax.Array
    loss_mask_T: jax.Array


class Masked(RecurrentObjective):
    """Masks tokens inside the step, so that the shares can change without a new compilation.

    The array of targets has a fixed size: `settings.mask_share` of the sequence length or, in a
    tuned run, `settings.max_mask_share` of it.
    """

    @property
    def hparams(self) -> dict[str, float]:
        names = ("mask_share", "keep_share", "random_share")
        return {name: getattr(self.settings, name) for name in names}

    def work(self, length: int) -> Work:
        return Work(length, self.settings.mask_share, memory=self.settings.memory)

    def draw(
        self, key: jax.Array, sequence: Batch, hparams: Hparams, train: bool = True
    ) -> Masking:
        """Chooses and corrupts the targets of one sequence."""
        order_key, quota_key, action_key, token_key = jax.random.split(key, 4)
        real_L = sequence["real"]
        length = len(real_L)
        slack = _WORD_SLACK if self.settings.whole_words else 0
        share = self.settings.mask_share
        if train and self.settings.max_mask_share:
            share = self.settings.max_mask_share
        capacity = min(length, math.ceil(share * length) + slack)

        # Put the units (tokens or words) in a random order, and take them up to the quota.
        unit_L = jnp.arange(length)
        if self.settings.whole_words:
            unit_L = jnp.cumsum(sequence["word_starts"]) - 1
        priority_L = jnp.where(real_L, jax.random.uniform(order_key, (length,))[unit_L], 2)
        order_L = jnp.argsort(priority_L)
        rank_L = jnp.zeros(length, int).at[order_L].set(jnp.arange(length))
        first_L = jax.ops.segment_min(rank_L, unit_L, length)[unit_L]
        last_L = jax.ops.segment_max(rank_L, unit_L, length)[unit_L]
        # Rounding at random keeps the share exact on average, even in short sequences.
        quota = hparams["mask_share"] * real_L.sum() - jax.random.uniform(quota_key)
        chosen_L = real_L & ((first_L + last_L) / 2 < quota) & (last_L < capacity)

        action_L = jax.random.uniform(action_key, (length,))
        replaced_L = jnp.where(
            action_L < hparams["keep_share"] + hparams["random_share"],
            self._random_tokens(token_key, length),
            self.template.specials.mask,
        )
        changed_L = chosen_L & (action_L >= hparams["keep_share"])
        targets_T = order_L[:capacity]
        tokens_L = jnp.where(changed_L, replaced_L, sequence["tokens"])
        return Masking(tokens_L, targets_T, chosen_L[targets_T])

    def _random_tokens(self, key: jax.Array, count: int) -> jax.Array:
        """Draws tokens uniformly from those that are not special."""
        reserved = jnp.array(self.template.specials.reserved)
        ordinary = self.encoder.architecture.vocab_size - len(reserved)
        drawn = jax.random.randint(key, (count,), 0, ordinary)
        return drawn + (drawn[:, None] >= reserved - jnp.arange(len(reserved))).sum(-1)

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        draw = functools.partial(self.draw, hparams=hparams, train=train)
        tokens_BL, targets_BT, loss_mask_BT = jax.vmap(draw)(keys_B, batch)
        seeds_B = dropout_seeds(keys_B) if train else None
        corrupted = {**batch, "tokens": tokens_BL}
        if self.settings.memory:
            features, carry = self.encode(params, carry, corrupted, seeds_B)
            states_BTD = gather(features.tokens, targets_BT)
        else:
            features = self.encoder.features_at(params, corrupted, seeds_B, targets_BT)
            states_BTD = features.tokens
        terms = self.word_loss(
            params, states_BTD, gather(batch["tokens"], targets_BT), loss_mask_BT
        )
        return terms | self.sentence_term(params, features, batch), carry

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        tokens_BL = jnp.where(masked_BL, self.template.specials.mask, batch["tokens"])
        hidden = {**batch, "tokens": tokens_BL}
        return self.encoder.features_at(params, hidden, None, targets_BT).tokens

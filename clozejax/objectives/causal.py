"""The causal language modelling objective, which predicts each token from those before it."""

from typing import Any

import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch, Params
from clozejax.layers.dropout import dropout_seeds
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Hparams, Terms


class Causal(Objective):
    """Every example starts with a special token, so no prediction crosses into another example."""

    one_pass = True
    conditioning = "left"

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        seeds_B = dropout_seeds(keys_B) if train else None
        features: Any = self.encoder.apply({"params": params}, batch, seeds_B)
        states_BLD = jnp.roll(features.tokens, 1, axis=1)
        return self.word_loss(params, states_BLD, batch["tokens"], batch["real"]), carry

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the states before the targets. It cannot hide tokens, so ignores `masked_BL`."""
        return self.encoder.features_at(params, batch, None, jnp.maximum(targets_BT - 1, 0)).tokens

"""The cloze objective: every token, from all the others, in one pass."""

from typing import Any

import jax

from clozejax.models.architecture import Batch, Params
from clozejax.models.dropout import row_seeds
from clozejax.models.layers import gather
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Knobs, Terms


class Cloze(Objective):
    one_pass = True

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        knobs: Knobs,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        seeds_B = row_seeds(keys_B) if train else None
        features: Any = self.encoder.apply({"params": params}, batch, seeds_B, cloze=True)
        # Boundary markers are trivial to predict and would flatter the loss.
        return self.word_term(params, features.tokens, batch["tokens"], batch["real"]), carry

    def states_at(
        self, params: Params, batch: Batch, hidden_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """This model cannot hide a token from the others, so `hidden_BL` has no effect."""
        features: Any = self.encoder.apply({"params": params}, batch, cloze=True)
        return gather(features.tokens, targets_BT)

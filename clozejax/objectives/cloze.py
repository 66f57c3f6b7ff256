"""The two-tower model's objectives, which predict every token in one pass."""

from typing import Any

import jax

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import dropout_seeds
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Hparams, Term, Terms


class Cloze(Objective):
    """Predicts each token from all the others."""

    one_pass = True
    predictions = 1

    def work(self, length: int) -> Work:
        return Work(length, self.predictions)

    def _scoring_states(self, features: Features) -> jax.Array:
        return features.tokens

    def _term(self, params: Params, states_BLD: jax.Array, batch: Batch) -> Term:
        # Special tokens are trivial to predict, and would make the loss look better than it is.
        return self.word_loss(params, states_BLD, batch["tokens"], batch["real"])["words"]

    def _directions(self, params: Params, features: Features, batch: Batch) -> list[Term]:
        assert features.directions is not None
        return [self._term(params, states_BLD, batch) for states_BLD in features.directions]

    def _terms(self, params: Params, features: Features, batch: Batch) -> Terms:
        return {"words": self._term(params, features.tokens, batch)}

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
        features: Any = self.encoder.apply({"params": params}, batch, seeds_B, cloze=True)
        return self._terms(params, features, batch), carry

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the targets' states. No other token can be hidden, so `masked_BL` is unused."""
        features: Any = self.encoder.apply({"params": params}, batch, cloze=True)
        return gather(self._scoring_states(features), targets_BT)


class Bilm(Cloze):
    """Predicts each token from those before it and, separately, from those after it."""

    conditioning = "left"
    predictions = 2

    def _scoring_states(self, features: Features) -> jax.Array:
        assert features.directions is not None
        return features.directions[0]

    def _terms(self, params: Params, features: Features, batch: Batch) -> Terms:
        forward, backward = self._directions(params, features, batch)
        return {"forward": forward, "backward": backward}


class Triplet(Cloze):
    """Adds a weighted loss for each direction to the cloze loss."""

    predictions = 3

    def _terms(self, params: Params, features: Features, batch: Batch) -> Terms:
        forward, backward = self._directions(params, features, batch)
        total = self.settings.direction_weight * (forward.total + backward.total)
        return super()._terms(params, features, batch) | {"directions": Term(total, forward.count)}

"""The two-tower model's objectives, which predict every token in one pass."""

from typing import Any

import jax

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import Seeds, dropout_seeds
from clozejax.layers.whole_words import word_ends
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Hparams, Term, Terms


class Cloze(Objective):
    """Predicts each token from the others. `whole_words` hides the rest of its word too."""

    one_pass = True
    can_hide_words = True
    predictions = 1

    def __init_subclass__(cls) -> None:
        # One that calls the encoder itself might hide words in training and not in scoring.
        if {"loss", "states_at"} & vars(cls).keys() and "can_hide_words" not in vars(cls):
            cls.can_hide_words = False

    def work(self, length: int) -> Work:
        return Work(length, self.predictions)

    def _features(self, params: Params, batch: Batch, seeds_B: Seeds) -> Features:
        if self.settings.whole_words and self.can_hide_words:
            batch = {**batch, "word_ends": word_ends(batch["word_starts"])}
        features: Any = self.encoder.apply({"params": params}, batch, seeds_B, cloze=True)
        return features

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
        return self._terms(params, self._features(params, batch, seeds_B), batch), carry

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the targets' states. No other token can be hidden, so `masked_BL` is unused."""
        return gather(self._scoring_states(self._features(params, batch, None)), targets_BT)


class Bilm(Cloze):
    """Predicts each token from those before it and, separately, from those after it."""

    can_hide_words = False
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

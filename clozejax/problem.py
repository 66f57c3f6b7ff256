"""The interface between training and what is trained: a pretraining objective or a task."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from clozejax.families import family_of
from clozejax.families.family import Encoder, Work
from clozejax.layers.architecture import Batch, Params, PyTree

Carry = PyTree
"""State that passes from step to step. Every array in it has the batch axis first."""

Hparams = Mapping[str, jax.Array | float]
"""Scalar hyperparameters. They are traced, so changing one needs no new compilation."""


class Term(NamedTuple):
    """One term of the loss. Sums and counts add up across batches and hosts; means would not."""

    total: jax.Array
    count: jax.Array | int  # type: ignore[assignment]


Terms = dict[str, Term]


def mean_loss(terms: Terms) -> jax.Array:
    """Returns the sum of the terms' means. A term with a count of zero adds zero."""
    return jnp.asarray(sum(term.total / jnp.maximum(term.count, 1) for term in terms.values()))


class Problem(abc.ABC):
    """What an encoder is trained to do: its parameters and its loss.

    The parameters are the encoder's, with the problem's own beside them under `head`.
    """

    encoder: Encoder
    coupled: ClassVar[bool] = False
    """Whether a sequence's loss depends on the rest of the batch, as a contrastive loss does."""

    @property
    def is_built_in(self) -> bool:
        """Whether it runs only this package's code, which no notebook redefines between runs."""
        kinds = type(self), type(self.encoder), family_of(self.encoder.architecture).word_head
        return all(kind.__module__.startswith("clozejax.") for kind in kinds)

    @property
    def hparams(self) -> dict[str, float]:
        """The configured hyperparameters, which training starts with and validation keeps."""
        return {}

    def is_trainable(self, part: str) -> bool:
        """Says whether training updates the parameters under this top-level name.

        The others are constants to the step: they get no gradient and no optimiser state.
        """
        return True

    def trainable(self, params: Params) -> Params:
        """Selects the parameters that training updates."""
        return {part: x for part, x in params.items() if self.is_trainable(part)}

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Params:
        """Returns newly initialised parameters."""

    def initial_params(self, pretrained: Params) -> Params:
        """Returns the arrays that replace new ones at the start of a run, where they fit."""
        return pretrained

    def kept(self, params: Params) -> Params:
        """Selects the parameters to save as the model, without those that only serve training."""
        return params

    def work(self, length: int) -> Work:
        """Describes the computation for one sequence of this length, for counting FLOPs."""
        return Work(length)

    def flops_per_token(self, length: int) -> int:
        """Counts the forward and backward passes' FLOPs, without recomputation or the optimiser."""
        architecture = self.encoder.architecture
        return family_of(architecture).flops_per_token(architecture, self.work(length))

    def init_carry(self, batch_size: int) -> Carry:
        """Returns the carry for the first step."""
        return ()

    @abc.abstractmethod
    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        """Returns the loss terms, and the next step's carry. `train` turns dropout on.

        Each sequence has its own key, so it draws the same masks however the batch is split. The
        terms' counts must not depend on `params`.
        """

    def coupled_loss(
        self, params: Params, batch: Batch, keys_B: jax.Array, in_parts: Callable[..., PyTree]
    ) -> Terms:
        """Returns a coupled problem's training loss under gradient accumulation.

        Run the encoder through `in_parts(function, params, *arrays)`. That returns
        `function(params, *arrays)`, but holds the activations of only one microbatch at a time.
        """
        raise NotImplementedError

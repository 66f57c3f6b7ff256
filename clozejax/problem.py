"""A problem is what an encoder is trained to do: a pretraining objective or a task."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from clozejax.families import family_of
from clozejax.families.family import Encoder, Work
from clozejax.layers.architecture import Batch, Params

Carry = Any
"""State between steps. Every array in it has the batch's rows on its first axis."""

Hparams = Mapping[str, Any]
"""Scalars that are traced, so that changing one compiles nothing."""


class Term(NamedTuple):
    """A part of the loss. Sums and counts add up across batches and hosts; means would not."""

    total: Any
    count: Any


Terms = dict[str, Term]


def mean_loss(terms: Terms) -> jax.Array:
    """The sum of the terms' means. A term that counted nothing adds zero."""
    return jnp.asarray(sum(term.total / jnp.maximum(term.count, 1) for term in terms.values()))


class Problem(abc.ABC):
    """Parameters are the encoder's, with the problem's own beside them under `head`."""

    encoder: Encoder
    coupled: ClassVar[bool] = False
    """Whether a row's loss depends on other rows, so that the losses of parts do not add up."""

    @property
    def hparams(self) -> dict[str, float]:
        """The configured knobs: where a run starts, and what validation always uses."""
        return {}

    def is_trainable(self, part: str) -> bool:
        """Whether training moves the parameters under this top-level name.

        The others are constants to the step: they get no gradient and no optimiser state.
        """
        return True

    def trainable(self, params: Params) -> Params:
        """The parts that training moves."""
        return {part: x for part, x in params.items() if self.is_trainable(part)}

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Params:
        """Fresh parameters."""

    def starting_from(self, pretrained: Params) -> Params:
        """The arrays that replace fresh ones at the start of a run, wherever they fit."""
        return pretrained

    def kept(self, params: Params) -> Params:
        """Those that belong to the model, without any that only serve its training."""
        return params

    def work(self, length: int) -> Work:
        """Describes what a sequence of this length asks of the encoder."""
        return Work(length)

    def flops_per_token(self, length: int) -> int:
        """Counts the forward and backward passes' FLOPs, without recomputation or the optimiser."""
        architecture = self.encoder.architecture
        return family_of(architecture).flops_per_token(architecture, self.work(length))

    def init_carry(self, rows: int) -> Carry:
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
        """The loss terms, and the next step's carry. `train` turns dropout on.

        Each row has its own key, so it draws the same masks however the batch is divided.
        Counts must not depend on `params`.
        """

    def coupled_loss(self, params: Params, batch: Batch, keys_B: jax.Array, in_parts: Any) -> Terms:
        """A coupled problem's training loss, whose heavy work is `in_parts(function, *rows)`.

        That gives `function(*rows)`, with the activations of only some rows in memory at once.
        """
        raise NotImplementedError

"""The two heads that point at an answer: BERT's and XLNet's."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch, Features
from clozejax.layers.basic import EXACT, gather
from clozejax.layers.dropout import Seeds, dropout
from clozejax.tasks.heads import Head

_BEAM = 5
HIDDEN = -1e9


class Pointers(NamedTuple):
    """Logits, which are `HIDDEN` outside the context and the class token."""

    start_BL: jax.Array
    end_BL: jax.Array
    """If the end depends on the start, given the gold one."""
    beam_BK: jax.Array | None = None
    beam_end_BKL: jax.Array | None = None
    """The likeliest starts, and the end given each."""
    unanswerable_B: jax.Array | None = None


def _allowed(batch: Batch) -> jax.Array:
    is_class_BL = jnp.arange(batch["tokens"].shape[1]) == batch["pool_positions"][:, :1]
    return batch["is_word"] | is_class_BL


class IndependentEnds(Head):
    is_light: ClassVar[bool] = True

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> Pointers:
        logits_BL2 = self.classifier(self.tokens(features), seeds_B, 2)
        logits_BL2 = jnp.where(_allowed(batch)[..., None], logits_BL2, HIDDEN)
        return Pointers(logits_BL2[..., 0], logits_BL2[..., 1])


class EndGivenStart(Head):
    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> Pointers:
        width, allowed_BL = self.architecture.width, _allowed(batch)
        x_BLD = dropout(self.tokens(features).astype(jnp.float32), self.rate, seeds_B)

        def dense(outputs: int, name: str, bias: bool = True) -> nn.Dense:
            init = nn.initializers.normal(0.02)
            return nn.Dense(outputs, bias, kernel_init=init, precision=EXACT, name=name)

        start_BL = jnp.where(allowed_BL, dense(1, "start")(x_BLD)[..., 0], HIDDEN)
        starts_BK = batch["span"][:, :1]
        if seeds_B is None:
            _, beam_BK = jax.lax.top_k(jnp.where(batch["is_word"], start_BL, HIDDEN), _BEAM)
            starts_BK = jnp.hstack([starts_BK, beam_BK])
        pairs = jnp.broadcast_arrays(x_BLD[:, None], gather(x_BLD, starts_BK)[:, :, None])
        hidden_BKLD = jnp.tanh(dense(width, "end_hidden")(jnp.concatenate(pairs, -1)))
        norm = nn.LayerNorm(self.architecture.norm_epsilon, name="end_norm")
        end_BKL = jnp.where(allowed_BL[:, None], dense(1, "end")(norm(hidden_BKLD))[..., 0], HIDDEN)

        expected_BD = (jax.nn.softmax(start_BL)[..., None] * x_BLD).sum(1)
        summary = jnp.concatenate([expected_BD, gather(x_BLD, batch["pool_positions"][:, 0])], -1)
        null_B = dense(1, "null", bias=False)(jnp.tanh(dense(width, "null_hidden")(summary)))[:, 0]
        return Pointers(start_BL, end_BKL[:, 0], starts_BK[:, 1:], end_BKL[:, 1:], null_B)

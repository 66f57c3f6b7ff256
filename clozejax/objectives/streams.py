"""Teaching a trained masked model to predict every token in one pass, through three streams."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import Seeds, row_seeds
from clozejax.layers.streams import STREAMS, in_streams
from clozejax.objectives.masked import Masked
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Hparams, Term, Terms

TEACHER = "teacher"
"""Where a run keeps its copy of the original's weights."""
_LONGEST_AT_ONCE = 128


class Streams(Objective):
    """The streams' vectors belong to the head, so the encoder is still the masked model's."""

    one_pass = True
    lr_multiplier = 2.0

    @property
    def masked(self) -> Masked:
        """The same weights with full attention, which can hide several tokens at once."""
        return Masked(
            self.encoder, self.template, dataclasses.replace(self.settings, name="masked")
        )

    def work(self, length: int) -> Work:
        return Work(length, targets=1, queries=STREAMS - 1)

    def is_trainable(self, part: str) -> bool:
        """A short text has too few of the words and positions to move their tables evenly."""
        return part != TEACHER and not part.endswith("embedding")

    def init(self, key: jax.Array) -> Params:
        params = self.starting_from(super().init(key))
        vectors_3D = jnp.zeros((STREAMS, self.encoder.architecture.word_width))
        return params | {"head": params["head"] | {"streams": vectors_3D}}

    def starting_from(self, pretrained: Params) -> Params:
        if not self.settings.teacher:
            return pretrained
        return pretrained | {TEACHER: {k: x for k, x in pretrained.items() if self.is_trainable(k)}}

    def kept(self, params: Params) -> Params:
        return {part: x for part, x in params.items() if part != TEACHER}

    def _queries(
        self, params: Params, batch: Batch, seeds_B: Seeds, targets_BT: jax.Array
    ) -> jax.Array:
        streams = in_streams(batch, self.template.specials.mask, params["head"]["streams"])
        queries_BT = (STREAMS - 1) * batch["tokens"].shape[1] + targets_BT
        return self.encoder.features_at(params, streams, seeds_B, queries_BT).tokens

    def states_at(
        self, params: Params, batch: Batch, hidden_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """The streams cannot hide a token from the others, so `hidden_BL` has no effect."""
        rows, length = hidden_BL.shape
        if jax.export.is_symbolic_dim(length) or length <= _LONGEST_AT_ONCE:
            return self._queries(params, batch, None, targets_BT)

        # The streams have nine times the attention scores, so eighths take a plain pass's memory.
        # They are cut by hand, since JAX cannot `vmap` cuDNN's attention with a mask.
        size = math.gcd(rows, max(rows // 8, 1))
        parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), (batch, targets_BT))
        states = jax.lax.map(lambda part: self._queries(params, part[0], None, part[1]), parts)
        return states.reshape(rows, *states.shape[2:])

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        real_BL, execution = batch["real"], self.encoder.execution
        all_BL = jnp.broadcast_to(jnp.arange(real_BL.shape[1]), real_BL.shape)
        states_BLD = self._queries(params, batch, row_seeds(keys_B) if train else None, all_BL)
        states_BLD, output = self.read_out(params, states_BLD)
        output = jax.lax.stop_gradient(output)
        total = output.loss(
            states_BLD, batch["tokens"], real_BL, execution.loss_chunks, execution.local_shards
        )
        if not (train and self.settings.teacher):
            return {"words": Term(total, real_BL.sum())}, carry

        targets_BT, counted_BT, taught_BTV = self._lesson(params, batch, keys_B)
        learnt_BTV = output.log_distribution(gather(states_BLD, targets_BT))
        divergence_BT = (jnp.exp(taught_BTV) * (taught_BTV - learnt_BTV)).sum(-1)
        share = self.settings.teacher
        return {
            "words": Term((1 - share) * total, real_BL.sum()),
            "teacher": Term(share * (divergence_BT * counted_BT).sum(), counted_BT.sum()),
        }, carry

    def _lesson(self, params: Params, batch: Batch, keys_B: jax.Array) -> tuple[jax.Array, ...]:
        """The original's log-probabilities, in one strided pass: where, which count, and what."""
        stride, length = self.settings.teacher_stride, batch["tokens"].shape[1]
        first_B1 = jax.vmap(lambda key: jax.random.randint(key, (1,), 0, stride))(keys_B)
        hidden_BL = batch["real"] & (jnp.arange(length) % stride == first_B1)
        targets_BT = first_B1 + jnp.arange(0, length, stride)
        inside_BT, targets_BT = targets_BT < length, jnp.minimum(targets_BT, length - 1)
        teacher = params | params[TEACHER]
        states_BTD = self.masked.states_at(teacher, batch, hidden_BL, targets_BT)
        states_BTD, output = self.read_out(teacher, states_BTD)
        counted_BT = inside_BT & gather(hidden_BL, targets_BT)
        return targets_BT, counted_BT, output.log_distribution(states_BTD)

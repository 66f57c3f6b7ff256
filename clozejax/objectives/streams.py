"""The objective that adapts a trained masked model to predict every token in one pass.

`layers/streams.py` describes the three streams that it uses.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp

from clozejax.families.family import Work
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.dropout import Seeds, dropout_seeds
from clozejax.layers.streams import STREAMS, in_streams
from clozejax.layers.whole_words import with_rest_of_words
from clozejax.objectives.masked import Masked
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry, Hparams, Term, Terms

TEACHER = "teacher"
"""The key of the original model's frozen weights, which are kept for distillation."""
_LONGEST_AT_ONCE = 128


class Streams(Objective):
    """Trains the three streams. Their vectors are in the head, so the encoder keeps its form."""

    one_pass = True
    can_hide_words = True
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
        """Freezes the teacher, and the embeddings, which a short text would update unevenly."""
        return part != TEACHER and not part.endswith("embedding")

    def init(self, key: jax.Array) -> Params:
        params = self.initial_params(super().init(key))
        vectors_3D = jnp.zeros((STREAMS, self.encoder.architecture.word_width))
        return params | {"head": params["head"] | {"streams": vectors_3D}}

    def initial_params(self, pretrained: Params) -> Params:
        if not self.settings.teacher:
            return pretrained
        return pretrained | {TEACHER: {k: x for k, x in pretrained.items() if self.is_trainable(k)}}

    def kept(self, params: Params) -> Params:
        return {part: x for part, x in params.items() if part != TEACHER}

    def _query_states(
        self, params: Params, batch: Batch, seeds_B: Seeds, targets_BT: jax.Array
    ) -> jax.Array:
        mask_id, vectors_3D = self.template.specials.mask, params["head"]["streams"]
        streams = in_streams(batch, mask_id, vectors_3D, self.settings.whole_words)
        queries_BT = (STREAMS - 1) * batch["tokens"].shape[1] + targets_BT
        return self.encoder.features_at(params, streams, seeds_B, queries_BT).tokens

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the query stream. No other token can be hidden, so `masked_BL` is unused."""
        batch_size, length = masked_BL.shape
        if jax.export.is_symbolic_dim(length) or length <= _LONGEST_AT_ONCE:
            return self._query_states(params, batch, None, targets_BT)

        # The streams have nine times as many attention scores, so an eighth of the batch takes
        # about the memory of a plain pass. JAX cannot `vmap` cuDNN's attention with a mask, which
        # rules out the `batch_size` of `lax.map`.
        size = math.gcd(batch_size, max(batch_size // 8, 1))
        parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), (batch, targets_BT))
        states = jax.lax.map(lambda part: self._query_states(params, part[0], None, part[1]), parts)
        return states.reshape(batch_size, *states.shape[2:])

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
        states_BLD = self._query_states(
            params, batch, dropout_seeds(keys_B) if train else None, all_BL
        )
        states_BLD, output = self.apply_word_head(params, states_BLD)
        output = jax.lax.stop_gradient(output)
        total = output.loss(
            states_BLD, batch["tokens"], real_BL, execution.loss_chunks, execution.local_shards
        )
        if not (train and self.settings.teacher):
            return {"words": Term(total, real_BL.sum())}, carry

        targets_BT, loss_mask_BT, teacher_BTV = self._teacher_predictions(params, batch, keys_B)
        student_BTV = output.log_distribution(gather(states_BLD, targets_BT))
        divergence_BT = (jnp.exp(teacher_BTV) * (teacher_BTV - student_BTV)).sum(-1)
        share = self.settings.teacher
        return {
            "words": Term((1 - share) * total, real_BL.sum()),
            "teacher": Term(share * (divergence_BT * loss_mask_BT).sum(), loss_mask_BT.sum()),
        }, carry

    def _teacher_predictions(
        self, params: Params, batch: Batch, keys_B: jax.Array
    ) -> tuple[jax.Array, ...]:
        """Runs the original model with every `teacher_stride`-th token masked.

        Returns the masked positions, their loss mask, and the model's log-probabilities there.
        """
        stride, length = self.settings.teacher_stride, batch["tokens"].shape[1]
        first_B1 = jax.vmap(lambda key: jax.random.randint(key, (1,), 0, stride))(keys_B)
        masked_BL = taught_BL = batch["real"] & (jnp.arange(length) % stride == first_B1)
        if self.settings.whole_words:
            masked_BL = with_rest_of_words(taught_BL, batch["word_starts"])
            # In a word longer than the stride, the teacher would not see a token's earlier tokens.
            taught_BL &= batch["word_starts"] | ~jnp.roll(masked_BL, 1, axis=1)
        targets_BT = first_B1 + jnp.arange(0, length, stride)
        inside_BT, targets_BT = targets_BT < length, jnp.minimum(targets_BT, length - 1)
        teacher = params | params[TEACHER]
        states_BTD = self.masked.states_at(teacher, batch, masked_BL, targets_BT)
        states_BTD, output = self.apply_word_head(teacher, states_BTD)
        loss_mask_BT = inside_BT & gather(taught_BL, targets_BT)
        return targets_BT, loss_mask_BT, output.log_distribution(states_BTD)

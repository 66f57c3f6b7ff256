"""The layers between an encoder's features and a task's scores. Scores are float32."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch, Features
from clozejax.layers.basic import EXACT, Layer, gather
from clozejax.layers.dropout import Seeds, branch, dropout

_LSTM_WIDTH = 256

TagLogits = tuple[jax.Array, jax.Array | None]
"""Each word's logits, and a CRF's transitions if the head has them."""


class Head(Layer):
    outputs: int = 1
    rate: float = 0.0

    pooled: ClassVar[bool | None] = False
    """Whether it reads the pooled features, and not each token's. None leaves a pooler as it is."""
    pools_by_mean: ClassVar[bool] = False
    """Whether those are the mean of the tokens' features, in place of what the encoder pools."""
    normalizes: ClassVar[bool] = False
    """Whether that mean is scaled to a root mean square of 1."""
    frozen: ClassVar[bool] = False
    """Whether the encoder under it must stay as it is."""
    is_light: ClassVar[bool] = False
    """Whether it costs next to nothing beside the encoder, also on rows of mostly padding."""
    dropout_rate: ClassVar[float] = 0.1
    """The `rate`, if the config has none."""

    @nn.nowrap
    def classifier(self, x: jax.Array, seeds_B: Seeds, outputs: int = 0) -> jax.Array:
        """It starts at zero, so that the first updates do not disturb the encoder."""
        layer = nn.Dense(
            outputs or self.outputs,
            kernel_init=nn.initializers.zeros,
            precision=EXACT,
            name="classifier",
        )
        return layer(dropout(x.astype(jnp.float32), self.rate, seeds_B))

    @nn.nowrap
    def tokens(self, features: Features) -> jax.Array:
        """The last layer or, from a frozen encoder, a learned mix of all of them."""
        if features.layers is None:
            return features.tokens if features.prepared is None else features.prepared
        shares_N = self.param("layer_mix", nn.initializers.zeros, (len(features.layers),))
        # A pre-norm stack's layers differ greatly in size.
        layers_NBLD = jax.nn.standardize(features.layers.astype(jnp.float32), epsilon=1e-6)
        return (jax.nn.softmax(shares_N)[:, None, None, None] * layers_NBLD).sum(0)


class PooledHead(Head):
    pooled: ClassVar[bool | None] = True
    is_light: ClassVar[bool] = True

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> jax.Array:
        return self.classifier(features.pooled, seeds_B)


class MeanHead(PooledHead):
    pools_by_mean: ClassVar[bool] = True


class NormalizedMeanHead(MeanHead):
    normalizes: ClassVar[bool] = True


class WordsHead(Head):
    """Scores each word by its first token. A linear tagger has no transitions."""

    is_light: ClassVar[bool] = True

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> TagLogits:
        return self.classifier(gather(self.tokens(features), batch["word_at"]), seeds_B), None


class LstmCrfHead(Head):
    """A projection and a biLSTM over the words; and a CRF's transitions (see `crf`)."""

    dropout_rate: ClassVar[float] = 0.3

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> TagLogits:
        width = min(self.architecture.width, _LSTM_WIDTH)
        x_BWD = gather(self.tokens(features), batch["word_at"]).astype(jnp.float32)
        with jax.default_matmul_precision("highest"):
            x_BWD = nn.Dense(width, name="projection")(dropout(x_BWD, self.rate, seeds_B))
            directions = [
                nn.RNN(nn.OptimizedLSTMCell(width, name=name), reverse=reverse, keep_order=True)
                for name, reverse in (("forward", False), ("backward", True))
            ]
            states: Any = [rnn(x_BWD, seq_lengths=batch["is_word"].sum(-1)) for rnn in directions]
        transitions = self.param("transitions", nn.initializers.zeros, (self.outputs + 1,) * 2)
        return self.classifier(jnp.concatenate(states, -1), branch(seeds_B, 0)), transitions

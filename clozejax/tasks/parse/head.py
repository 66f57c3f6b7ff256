"""The chart parser's head (Kitaev and Klein, 2018): self-attention over words, and span scores."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.layers.architecture import Architecture, Batch, Features
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import EXACT, gather
from clozejax.layers.dropout import Seeds, branch
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import sinusoids
from clozejax.layers.stack import Stack
from clozejax.tasks.heads import Head

_NARROWEST, _WIDEST, _HEAD_WIDTH = 64, 512, 32


class Chart(NamedTuple):
    """Label 0 is "no constituent", and scores 0."""

    posts_BPD: jax.Array
    """A span's features are the difference of those at its two ends."""
    hidden_bias_D: jax.Array
    labels_DC: jax.Array
    tags_BWT: jax.Array

    def scores(self, starts: jax.Array, ends: jax.Array) -> jax.Array:
        """[B, S, C], from the [B, S, D] features at the spans' ends."""
        hidden = jax.nn.relu(jax.nn.standardize(ends - starts, epsilon=1e-5) + self.hidden_bias_D)
        scores = jnp.dot(hidden.reshape(-1, hidden.shape[-1]), self.labels_DC, precision=EXACT)
        scores = scores.reshape(*hidden.shape[:-1], -1)
        return jnp.where(np.arange(scores.shape[-1]) > 0, scores, 0)

    def total(self, spans_BS3: jax.Array) -> jax.Array:
        """[B]: the summed scores of spans, each given as a start, an end and a label."""
        starts, ends = (gather(self.posts_BPD, spans_BS3[..., side]) for side in (0, 1))
        return jnp.take_along_axis(self.scores(starts, ends), spans_BS3[..., 2:], -1).sum((1, 2))


class ChartHead(Head):
    tags: int = 1

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> Chart:
        width = int(np.clip(self.architecture.width // 64 * 64, _NARROWEST, _WIDEST))
        config = Architecture("bert", 0, width, 2, width // _HEAD_WIDTH, 2 * width, "relu")
        config = dataclasses.replace(config, dropout=self.rate)
        words_BWD = gather(self.tokens(features), batch["word_at"])
        words_BWD = nn.Dense(width, precision=EXACT, name="projection")(words_BWD)

        # A row has two more positions than words, which leaves room for a marker at each end.
        start_D, end_D = self.param("markers", nn.initializers.normal(1.0), (2, width))
        index_W, count_B1 = jnp.arange(words_BWD.shape[1]), batch["is_word"].sum(-1, keepdims=True)
        x_BWD = jnp.pad(words_BWD[:, :-1], [(0, 0), (1, 0), (0, 0)])
        x_BWD = jnp.where((index_W == 0)[:, None], start_D, x_BWD)
        x_BWD = jnp.where((index_W == count_B1 + 1)[..., None], end_D, x_BWD)
        rope_BWE = sinusoids(index_W[None], _HEAD_WIDTH)
        inputs = AttentionInputs(MaskSpec(index_W <= count_B1 + 1).mask(), rope_BWE, rope_BWE)
        stack = Stack(config, self.execution, name="stack")
        x_BWD, *_ = stack(x_BWD.astype(self.execution.dtype), inputs, branch(seeds_B, 0))

        # A fencepost has half of the word before it, and half of the word after.
        before, after = jnp.split(x_BWD.astype(jnp.float32), 2, axis=-1)
        posts_BPD = jnp.concatenate([before[:, :-1], after[:, 1:]], axis=-1)
        return Chart(
            nn.Dense(width, use_bias=False, precision=EXACT, name="spans")(posts_BPD),
            self.param("span_bias", nn.initializers.zeros, (width,)),
            self.param("label_kernel", nn.initializers.normal(0.02), (width, self.outputs)),
            self.classifier(x_BWD[:, 1:], None, self.tags),
        )

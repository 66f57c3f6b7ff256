"""Kernel pooling, a head that ranks from a frozen encoder's features."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.layers.architecture import Batch, Features
from clozejax.layers.basic import einsum
from clozejax.layers.dropout import Seeds
from clozejax.tasks.heads import Head

# One narrow kernel for near-identical vectors, and ten that tile the range of a cosine.
_CENTRES = np.array([1.0, *np.linspace(0.9, -0.9, 10)], np.float32)
_WIDTHS = np.array([0.02] + [0.1] * 10, np.float32)
LONGEST_QUERY = 64


class KernelPooling(Head):
    """Counts, for each token of the query, the document's tokens at each level of similarity."""

    frozen: ClassVar[bool] = True

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> jax.Array:
        x_BLD = self.tokens(features).astype(jnp.float32)
        x_BLD *= jax.lax.rsqrt((x_BLD**2).sum(-1, keepdims=True) + 1e-12)
        in_query_BL, in_document_BL = (batch["real"] & (batch["segment_ids"] == n) for n in (1, 2))
        query_length = min(x_BLD.shape[1], LONGEST_QUERY + 2)
        cosines_B1QK = einsum("bqd,bkd->bqk", x_BLD[:, :query_length], x_BLD)[:, None]
        near_BCQK = jnp.exp(
            -0.5 * ((cosines_B1QK - _CENTRES[:, None, None]) / _WIDTHS[:, None, None]) ** 2
        )
        counts_BCQ = jnp.where(in_document_BL[:, None, None], near_BCQK, 0).sum(-1)
        pooled_BC = jnp.where(in_query_BL[:, None, :query_length], jnp.log1p(counts_BCQ), 0).sum(-1)
        pooled_BC /= jnp.maximum(in_query_BL.sum(-1, keepdims=True), 1)
        # The features are small and few, so they would otherwise learn slowly.
        return self.classifier(10 * (pooled_BC - pooled_BC.mean(-1, keepdims=True)), None)

"""The contrastive losses. Vectors have length 1, and the axis S is the texts of one example."""

import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Batch
from clozejax.layers.basic import einsum
from clozejax.problem import Term

# Cosines are multiplied by this to make logits.
_SCALE = 20.0
_NEVER = -1e9


def _contrast(logits_BC: jax.Array, positives_BC: jax.Array, negatives_BC: jax.Array) -> Term:
    """Takes a softmax of each positive against the example's negatives. An example counts once."""
    negatives_B1 = jax.nn.logsumexp(jnp.where(negatives_BC, logits_BC, _NEVER), 1, keepdims=True)
    losses_B = jnp.where(positives_BC, jax.nn.softplus(negatives_B1 - logits_BC), 0).sum(1)
    return Term((losses_B / jnp.maximum(positives_BC.sum(1), 1)).sum(), positives_BC.any(1).sum())


def pairs_loss(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """Each anchor picks its positive from all the positives and negatives of the batch."""
    ids_BS, (rows, slots, width) = batch["text_ids"], vectors_BSD.shape
    anchors_B1, ids_C = ids_BS[:, :1], ids_BS[:, 1:].ravel()
    logits_BC = einsum("bd,cd->bc", vectors_BSD[:, 0], vectors_BSD[:, 1:].reshape(-1, width))
    positives_BC = jnp.arange(rows)[:, None] * (slots - 1) == jnp.arange(len(ids_C))
    positives_BC &= anchors_B1 > 0
    # No negative is the anchor again, or a copy of a positive that any example gives this anchor.
    same_anchor_BB = (anchors_B1 == anchors_B1.T).astype(float)
    copies_BC = (ids_BS[:, 1:2] == ids_C).astype(float)
    related_BC = (einsum("ab,bc->ac", same_anchor_BB, copies_BC) > 0) | (anchors_B1 == ids_C)
    return _contrast(_SCALE * logits_BC, positives_BC, (ids_C > 0) & ~related_BC)


def classes_loss(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """Each text picks every other of its class from among those of the other classes."""
    ids_B, vectors_BD = batch["text_ids"][:, 0], vectors_BSD[:, 0]
    others_BB = (ids_B[:, None] != ids_B) & (ids_B[:, None] > 0) & (ids_B > 0)
    same_class_BB = batch["class_id"][:, None] == batch["class_id"]
    logits_BB = _SCALE * einsum("ad,bd->ab", vectors_BD, vectors_BD)
    return _contrast(logits_BB, others_BB & same_class_BB, others_BB & ~same_class_BB)


def grades_loss(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """CoSENT: a pair should have a higher cosine than each pair with a lower grade."""
    logits_B = _SCALE * (vectors_BSD[:, 0] * vectors_BSD[:, 1]).sum(-1)
    used_B = batch["used"][:, 0]
    lower_BB = (batch["grade"] < batch["grade"][:, None]) & used_B & used_B[:, None]
    excess_BB = jnp.where(lower_BB, logits_B - logits_B[:, None], _NEVER)
    return Term(jax.nn.softplus(jax.nn.logsumexp(excess_BB)) * used_B.sum(), used_B.sum())

"""Dot-product attention, and the multi-head attention layer that every family uses."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from clozejax.layers.basic import Layer, gather
from clozejax.layers.dropout import Seeds
from clozejax.layers.fused import BLOCK, Kernel, MaskSpec
from clozejax.layers.local import AttentionFn, LocalAttention, banded, chunked
from clozejax.layers.positions import align_distances, rotate
from clozejax.layers.products import einsum
from clozejax.layers.softmax import weighted_values


class RelativePositions(flax.struct.PyTreeNode):
    """What Transformer-XL's attention needs to score relative positions and token types."""

    sinusoids_RD: jax.Array
    other_type_BQK: jax.Array
    reversed_B: jax.Array | None
    targets_BT: jax.Array | None


class DisentangledPositions(flax.struct.PyTreeNode):
    """DeBERTa's embeddings of relative positions, which are scored against queries and keys."""

    table_RD: jax.Array
    indices_BQK: jax.Array
    """The table's row for each pair of a query and a key."""
    terms: tuple[str, ...] = flax.struct.field(pytree_node=False)
    """`c2p` is content-to-position attention, and `p2c` is position-to-content."""
    separate_weights: bool = flax.struct.field(pytree_node=False)
    """Whether the positions have their own query and key projections."""
    consecutive: bool = flax.struct.field(pytree_node=False)
    """Whether the positions are 0 … L-1, so that each diagonal of the indices has one value."""


class AttentionInputs(flax.struct.PyTreeNode):
    """The attention mask and the position information, which all blocks of a stack share."""

    mask_BQK: jax.Array
    query_rope_BQE: jax.Array | None = None
    """The sines and cosines of the rotary position embedding (RoPE), if there is one."""
    key_rope_BKE: jax.Array | None = None
    relative: RelativePositions | None = None
    mask_spec: MaskSpec | None = None
    """The rule that `mask_BQK` was built from, if it has one. Splash attention needs it."""
    bias_BHQK: jax.Array | None = None
    """Added to the scores before they are scaled."""
    disentangled: DisentangledPositions | None = None
    local: LocalAttention | None = None

    @classmethod
    def of(cls, mask_spec: MaskSpec, rope_BLE: jax.Array | None) -> "AttentionInputs":
        """Builds the mask from its rule, and repeats the RoPE for each set of keys."""
        key_rope = None if rope_BLE is None else jnp.tile(rope_BLE, (1, len(mask_spec.orders), 1))
        return cls(mask_spec.mask(), rope_BLE, key_rope, mask_spec=mask_spec)

    def at(self, queries_BT: jax.Array) -> "AttentionInputs":
        """Selects the queries at these positions. Only the mask and the RoPE are kept."""
        rope = self.query_rope_BQE
        rope_BTE = None if rope is None else gather(rope, queries_BT)
        return AttentionInputs(gather(self.mask_BQK, queries_BT), rope_BTE, self.key_rope_BKE)

    def for_block(self, index: jax.Array) -> "AttentionInputs":
        """Returns the inputs of one block, in a stack that mixes local and global attention.

        In a short sequence, a local block is a global one with a narrower mask.
        """
        if self.local is None or self.key_rope_BKE is None:
            return self
        local = self.local.replace(is_global=index % self.local.global_every == 0)
        rope_BLE = jnp.where(local.is_global, self.key_rope_BKE, local.rope_BLE)
        if local.is_long:
            return AttentionInputs(
                self.mask_BQK, rope_BLE, rope_BLE, mask_spec=self.mask_spec, local=local
            )
        return AttentionInputs(
            self.mask_BQK & local.window_mask(local.positions_BL), rope_BLE, rope_BLE
        )


def _can_fuse(
    kernel: Kernel,
    query: jax.Array,
    mask_spec: MaskSpec | None,
    dropout_rate: float,
    seeds_B: Seeds,
) -> bool:
    return not (dropout_rate and seeds_B is not None) and kernel.takes(query, mask_spec)


def attend(
    query_BQHE: jax.Array,
    key_BKHE: jax.Array,
    value_BKHE: jax.Array,
    mask_BQK: jax.Array,
    *,
    scale: float,
    bias_BHQK: jax.Array | None = None,
    zero_slot: bool = False,
    dropout_rate: float = 0.0,
    seeds_B: Seeds = None,
    mask_spec: MaskSpec | None = None,
    kernel: Kernel | None = None,
) -> jax.Array:
    """Computes dot-product attention, with the fused `kernel` where that is possible.

    `zero_slot` adds an all-zero key and value that every query sees. A query whose keys are all
    masked gets zero. With a kernel and a `mask_spec`, padding may get any finite value instead.
    """
    if (
        kernel
        and bias_BHQK is None
        and _can_fuse(kernel, query_BQHE, mask_spec, dropout_rate, seeds_B)
    ):
        return kernel(query_BQHE, key_BKHE, value_BKHE, mask_BQK, scale, mask_spec, zero_slot)
    scores_BHQK = einsum("bqhe,bkhe->bhqk", query_BQHE * scale, key_BKHE).astype(jnp.float32)
    if bias_BHQK is not None:
        scores_BHQK += bias_BHQK * scale
    # With the values' own layout, `einsum` would transpose the weights, which are larger.
    value_BHKE, mask_B1QK = value_BKHE.swapaxes(1, 2), mask_BQK[:, None]
    output_BHQE = weighted_values(
        scores_BHQK, value_BHKE, mask_B1QK, seeds_B, dropout_rate, zero_slot
    )
    return output_BHQE.swapaxes(1, 2)


def _gathered_scores(
    content_BLHE: jax.Array, table_RHE: jax.Array, indices_BLL: jax.Array
) -> jax.Array:
    """Scores each token against the table's rows that `indices_BLL` names: [B, H, L, L]."""
    scores_BHLR = einsum("blhe,rhe->bhlr", content_BLHE, table_RHE).astype(jnp.float32)
    return jnp.take_along_axis(scores_BHLR, indices_BLL[:, None], -1, mode="promise_in_bounds")


def _shifted_scores(
    content_BLHE: jax.Array, table_RHE: jax.Array, indices_1LL: jax.Array
) -> jax.Array:
    """Gives `_gathered_scores` for consecutive positions, by Transformer-XL's relative shift."""
    first_column, first_row = indices_1LL[0, :, 0], indices_1LL[0, 0]
    # The rows for the S = 2L distances from L down to 1 - L, of which the first is never used.
    indices_S = jnp.concatenate([first_column[-1:], first_column[::-1], first_row[1:]])
    one_hot_SR = jax.nn.one_hot(indices_S, len(table_RHE), dtype=table_RHE.dtype)
    table_SHE = einsum("sr,rhe->she", one_hot_SR, table_RHE)
    scores_BHLS = einsum("blhe,she->bhls", content_BLHE, table_SHE).astype(jnp.float32)
    return align_distances(scores_BHLS, len(first_row), None)


def _one_hot_scores(
    content_BLHE: jax.Array, table_RHE: jax.Array, indices_BLL: jax.Array
) -> jax.Array:
    """Gives `_gathered_scores` for any positions, by a product with one-hot vectors."""

    # The one-hot vectors are larger than the scores, so the backward pass makes them again.
    @jax.checkpoint
    def pick(scores_BHLR: jax.Array) -> jax.Array:
        one_hot_BLLR = jax.nn.one_hot(indices_BLL, len(table_RHE), dtype=scores_BHLR.dtype)
        return einsum("bhqr,bqkr->bhqk", scores_BHLR, one_hot_BLLR)

    return pick(einsum("blhe,rhe->bhlr", content_BLHE, table_RHE)).astype(jnp.float32)


def _disentangled_scores(
    query_BQHE: jax.Array,
    key_BKHE: jax.Array,
    distances: DisentangledPositions,
    project: Callable[[jax.Array, str], jax.Array],
) -> jax.Array:
    """Returns DeBERTa's content-to-position and position-to-content scores: [B, H, Q, K]."""
    prefix = "distance_" if distances.separate_weights else ""
    without_gather = _shifted_scores if distances.consecutive else _one_hot_scores

    def term(content_BLHE: jax.Array, partner: str, indices_BLL: jax.Array) -> jax.Array:
        operands = content_BLHE, project(distances.table_RD, prefix + partner), indices_BLL
        if jax.export.is_symbolic_dim(content_BLHE.shape[1]):  # An ONNX export.
            return _gathered_scores(*operands)
        # A TPU is slow to gather along the last axis.
        return jax.lax.platform_dependent(*operands, tpu=without_gather, default=_gathered_scores)

    scores: Any = 0
    if "c2p" in distances.terms:
        scores += term(query_BQHE, "key", distances.indices_BQK)
    if "p2c" in distances.terms:
        scores += term(key_BKHE, "query", distances.indices_BQK.mT).mT
    return scores


class Attention(Layer):
    """Multi-head attention, with whichever position encoding its `AttentionInputs` carry."""

    heads: int = 0
    zero_slot: bool = False
    scaled: bool = True

    @nn.compact
    def __call__(
        self, queries_BQD: jax.Array, keys_BKD: jax.Array, inputs: AttentionInputs, seeds_B: Seeds
    ) -> jax.Array:
        config = self.architecture
        head_width = config.width // self.heads
        use_bias = inputs.relative is None
        # The cache lets DeBERTa use a projection twice, for content and for positions.
        dense = functools.cache(lambda name: self.dense(config.width, name, use_bias))

        def project(x: jax.Array, name: str) -> jax.Array:
            return dense(name)(x).reshape(*x.shape[:-1], self.heads, head_width)

        query = project(queries_BQD, "query")
        key, value = project(keys_BKD, "key"), project(keys_BKD, "value")
        if config.qk_norm:
            query, key = self.norm("query_norm")(query), self.norm("key_norm")(key)
        if inputs.query_rope_BQE is not None and inputs.key_rope_BKE is not None:
            query = rotate(query, inputs.query_rope_BQE)
            key = rotate(key, inputs.key_rope_BKE)
        bias = inputs.bias_BHQK
        if inputs.relative is not None:
            bias = self._relative_scores(query, inputs.relative)
            query += self._head_vectors("content_bias")
        if inputs.disentangled is not None:
            bias = _disentangled_scores(query, key, inputs.disentangled, project)
        attention_fn = functools.partial(
            attend,
            scale=(head_width * config.attention_score_terms) ** -0.5 if self.scaled else 1.0,
            bias_BHQK=bias,
            zero_slot=self.zero_slot,
            dropout_rate=config.attention_dropout,
            kernel=self.execution.kernel,
        )
        if inputs.local is None:
            output_BQHE = attention_fn(
                query, key, value, inputs.mask_BQK, seeds_B=seeds_B, mask_spec=inputs.mask_spec
            )
        else:
            output_BQHE = self._attend_in_chunks(attention_fn, inputs, seeds_B, query, key, value)
        return dense("output")(output_BQHE.reshape(*query.shape[:2], config.width))

    @nn.nowrap
    def _attend_in_chunks(
        self,
        attention_fn: AttentionFn,
        inputs: AttentionInputs,
        seeds_B: Seeds,
        *qkv_BLHE: jax.Array,
    ) -> jax.Array:
        """Attends locally or globally over a long sequence, without holding all its scores."""
        local, mask_spec, kernel = inputs.local, inputs.mask_spec, self.execution.kernel
        assert local is not None
        if mask_spec is None:

            def mask_of(queries_BC: jax.Array) -> jax.Array:
                window_BCK = local.window_mask(gather(local.positions_BL, queries_BC))
                return gather(inputs.mask_BQK, queries_BC) & window_BCK

            return chunked(attention_fn, mask_of, seeds_B, *qkv_BLHE)

        def fuses(rule: MaskSpec | None) -> bool:
            rate = self.architecture.attention_dropout
            return kernel is not None and _can_fuse(kernel, qkv_BLHE[0], rule, rate, seeds_B)

        def attend_globally(*qkv: jax.Array) -> jax.Array:
            if fuses(mask_spec):
                return attention_fn(*qkv, mask_spec.mask(), mask_spec=mask_spec)
            return chunked(attention_fn, mask_spec.mask, seeds_B, *qkv)

        def attend_locally(*qkv: jax.Array) -> jax.Array:
            # A kernel computes whole blocks of queries, so shorter chunks would be mostly padding.
            size = local.window + (-local.window % BLOCK if fuses(None) else 0)
            return banded(attention_fn, mask_spec.segment_ids_BL, local.window, size, seeds_B, *qkv)

        # Every block reserves memory for what both branches save for the backward pass, so they
        # are recomputed. With remat that is one block's at a time, and a kernel saves no scores.
        branches = [attend_globally, attend_locally]
        if not (self.execution.remat and fuses(None)):
            branches = [jax.checkpoint(branch) for branch in branches]
        return jax.lax.cond(local.is_global, *branches, *qkv_BLHE)

    @nn.nowrap
    def _head_vectors(self, name: str, *leading: int) -> jax.Array:
        size = (*leading, self.heads, self.architecture.width // self.heads)
        return self.param(name, nn.initializers.normal(0.02), size).astype(self.execution.dtype)

    @nn.nowrap
    def _relative_scores(self, query_BQHE: jax.Array, relative: RelativePositions) -> jax.Array:
        """Returns Transformer-XL's position and segment scores: [B, H, Q, K]."""
        project = self.dense(self.architecture.width, "distance", bias=False)
        by_head = (-1, *query_BQHE.shape[2:])
        query = query_BQHE + self._head_vectors("position_bias")
        distance_RHE = project(relative.sinusoids_RD).reshape(by_head)
        if relative.reversed_B is None:
            scores_BHQR = einsum("bqhe,rhe->bhqr", query, distance_RHE)
        else:
            # Negating a distance negates its sines.
            sin, cos = jnp.split(relative.sinusoids_RD, 2, axis=-1)
            negated_RHE = project(jnp.concatenate([-sin, cos], axis=-1)).reshape(by_head)
            flip = relative.reversed_B[:, None, None, None]
            distance_BRHE = jnp.where(flip, negated_RHE, distance_RHE)
            scores_BHQR = einsum("bqhe,brhe->bhqr", query, distance_BRHE)
        keys = relative.other_type_BQK.shape[-1]
        query = query_BQHE + self._head_vectors("type_bias")
        types_BHQ2 = einsum("bqhe,the->bhqt", query, self._head_vectors("type_keys", 2))
        return align_distances(scores_BHQR, keys, relative.targets_BT) + jnp.where(
            relative.other_type_BQK[:, None], types_BHQ2[..., 1:], types_BHQ2[..., :1]
        )

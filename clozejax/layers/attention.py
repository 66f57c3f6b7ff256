"""The one attention function, and the layer around it."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from clozejax.layers.basic import Layer, gather
from clozejax.layers.dropout import Seeds
from clozejax.layers.fused import Kernel, MaskSpec
from clozejax.layers.local import Local, banded, chunked
from clozejax.layers.positions import align_distances, rotate
from clozejax.layers.products import einsum
from clozejax.layers.softmax import weighted_values


class Relative(flax.struct.PyTreeNode):
    """What Transformer-XL's attention knows of each query and key besides their content."""

    waves_RD: jax.Array
    other_type_BQK: jax.Array
    reversed_B: jax.Array | None
    targets_BT: jax.Array | None


class Disentangled(flax.struct.PyTreeNode):
    """DeBERTa's vectors for distances, which are scored against the queries and the keys."""

    table_RD: jax.Array
    rows_BQK: jax.Array
    terms: tuple[str, ...] = flax.struct.field(pytree_node=False)
    """`c2p` is a query's content against the distance, and `p2c` a key's."""
    own_weights: bool = flax.struct.field(pytree_node=False)
    """The vectors do not go through the projections of the content."""


class AttentionInputs(flax.struct.PyTreeNode):
    """Who sees whom, and where they stand. All layers of a stack share it."""

    visible_BQK: jax.Array
    query_waves_BQE: jax.Array | None = None
    key_waves_BKE: jax.Array | None = None
    relative: Relative | None = None
    pattern: MaskSpec | None = None
    """What `visible_BQK` was made of, if splash attention could use that."""
    bias_BHQK: jax.Array | None = None
    """Added to the scores before they are scaled."""
    disentangled: Disentangled | None = None
    local: Local | None = None

    @classmethod
    def of(cls, pattern: MaskSpec, waves_BLE: jax.Array | None) -> "AttentionInputs":
        key_waves = None if waves_BLE is None else jnp.tile(waves_BLE, (1, len(pattern.orders), 1))
        return cls(pattern.visible(), waves_BLE, key_waves, pattern=pattern)

    def at(self, queries_BT: jax.Array) -> "AttentionInputs":
        """For some of the queries only. It holds no more than a mask and rotary turns."""
        waves = self.query_waves_BQE
        waves_BTE = None if waves is None else gather(waves, queries_BT)
        return AttentionInputs(gather(self.visible_BQK, queries_BT), waves_BTE, self.key_waves_BKE)

    def of_block(self, index: jax.Array) -> "AttentionInputs":
        """Where blocks differ, that of one. In a short row, a local block only has another mask."""
        if self.local is None or self.key_waves_BKE is None:
            return self
        local = self.local.replace(is_global=index % self.local.every == 0)
        waves_BLE = jnp.where(local.is_global, self.key_waves_BKE, local.waves_BLE)
        if local.is_long:
            return AttentionInputs(
                self.visible_BQK, waves_BLE, waves_BLE, pattern=self.pattern, local=local
            )
        return AttentionInputs(
            self.visible_BQK & local.within(local.places_BL), waves_BLE, waves_BLE
        )


def _fuses(
    kernel: Kernel, query: jax.Array, pattern: MaskSpec | None, rate: float, seeds_B: Seeds
) -> bool:
    return not (rate and seeds_B is not None) and kernel.takes(query, pattern)


def attend(
    query_BQHE: jax.Array,
    key_BKHE: jax.Array,
    value_BKHE: jax.Array,
    visible_BQK: jax.Array,
    *,
    scale: float,
    bias_BHQK: jax.Array | None = None,
    zero_slot: bool = False,
    rate: float = 0.0,
    seeds_B: Seeds = None,
    pattern: MaskSpec | None = None,
    kernel: Kernel | None = None,
) -> jax.Array:
    """Dot-product attention. `zero_slot` adds an all-zero key and value that every query sees.

    A query that sees nothing gets zero. With a kernel and a `pattern`, padding may get any finite
    value instead.
    """
    if kernel and bias_BHQK is None and _fuses(kernel, query_BQHE, pattern, rate, seeds_B):
        return kernel(query_BQHE, key_BKHE, value_BKHE, visible_BQK, scale, pattern, zero_slot)
    scores_BHQK = einsum("bqhe,bkhe->bhqk", query_BQHE * scale, key_BKHE).astype(jnp.float32)
    if bias_BHQK is not None:
        scores_BHQK += bias_BHQK * scale
    # With the values' own layout, `einsum` would transpose the weights, which are larger.
    value_BHKE, mask_B1QK = value_BKHE.swapaxes(1, 2), visible_BQK[:, None]
    mixed_BHQE = weighted_values(scores_BHQK, value_BHKE, mask_B1QK, seeds_B, rate, zero_slot)
    return mixed_BHQE.swapaxes(1, 2)


def _disentangled_scores(
    query_BQHE: jax.Array,
    key_BKHE: jax.Array,
    distances: Disentangled,
    project: Callable[[jax.Array, str], jax.Array],
) -> jax.Array:
    """The terms of the scores that join content and distance: [B, H, Q, K]."""
    prefix, rows_B1QK = "distance_" * distances.own_weights, distances.rows_BQK[:, None]

    def term(content_BLHE: jax.Array, partner: str, rows_B1LL: jax.Array) -> jax.Array:
        table_RHE = project(distances.table_RD, prefix + partner)
        scores_BHLR = einsum("blhe,rhe->bhlr", content_BLHE, table_RHE).astype(jnp.float32)
        return jnp.take_along_axis(scores_BHLR, rows_B1LL, -1, mode="promise_in_bounds")

    scores: Any = 0
    if "c2p" in distances.terms:
        scores += term(query_BQHE, "key", rows_B1QK)
    if "p2c" in distances.terms:
        scores += term(key_BKHE, "query", rows_B1QK.mT).mT
    return scores


class Attention(Layer):
    heads: int = 0
    zero_slot: bool = False
    scaled: bool = True

    @nn.compact
    def __call__(
        self, queries_BQD: jax.Array, keys_BKD: jax.Array, geometry: AttentionInputs, seeds_B: Seeds
    ) -> jax.Array:
        shape = self.architecture
        head_width = shape.width // self.heads
        biased = geometry.relative is None

        dense = functools.cache(lambda name: self.dense(shape.width, name, biased))

        def project(x: jax.Array, name: str) -> jax.Array:
            return dense(name)(x).reshape(*x.shape[:-1], self.heads, head_width)

        query = project(queries_BQD, "query")
        key, value = project(keys_BKD, "key"), project(keys_BKD, "value")
        if geometry.query_waves_BQE is not None and geometry.key_waves_BKE is not None:
            query = rotate(query, geometry.query_waves_BQE)
            key = rotate(key, geometry.key_waves_BKE)
        bias = geometry.bias_BHQK
        if geometry.relative is not None:
            bias = self._relative_scores(query, geometry.relative)
            query += self._head_vectors("content_bias")
        if geometry.disentangled is not None:
            bias = _disentangled_scores(query, key, geometry.disentangled, project)
        mix = functools.partial(
            attend,
            scale=(head_width * shape.score_terms) ** -0.5 if self.scaled else 1.0,
            bias_BHQK=bias,
            zero_slot=self.zero_slot,
            rate=shape.attention_dropout,
            kernel=self.execution.kernel,
        )
        if geometry.local is None:
            visible_BQK, pattern = geometry.visible_BQK, geometry.pattern
            mixed_BQHE = mix(query, key, value, visible_BQK, seeds_B=seeds_B, pattern=pattern)
        else:
            mixed_BQHE = self._in_parts(mix, geometry, seeds_B, query, key, value)
        return dense("output")(mixed_BQHE.reshape(*query.shape[:2], shape.width))

    @nn.nowrap
    def _in_parts(
        self, mix: Any, geometry: AttentionInputs, seeds_B: Seeds, *inputs_BLHE: jax.Array
    ) -> jax.Array:
        """Over a long row, in a stack that has local blocks."""
        local, pattern, kernel = geometry.local, geometry.pattern, self.execution.kernel
        assert local is not None
        if pattern is None:

            def visible(queries_BC: jax.Array) -> jax.Array:
                near_BCK = local.within(gather(local.places_BL, queries_BC))
                return gather(geometry.visible_BQK, queries_BC) & near_BCK

            return chunked(mix, visible, seeds_B, *inputs_BLHE)

        def whole(*inputs: jax.Array) -> jax.Array:
            rate = self.architecture.attention_dropout
            if kernel and _fuses(kernel, inputs[0], pattern, rate, seeds_B):
                return mix(*inputs, pattern.visible(), pattern=pattern)
            return chunked(mix, pattern.visible, seeds_B, *inputs)

        band = functools.partial(banded, mix, pattern.segment_ids_BL, local.reach, seeds_B)
        # What one branch keeps for the backward pass, every block would have to find room for.
        return jax.lax.cond(local.is_global, jax.checkpoint(whole), band, *inputs_BLHE)

    @nn.nowrap
    def _head_vectors(self, name: str, *leading: int) -> jax.Array:
        size = (*leading, self.heads, self.architecture.width // self.heads)
        return self.param(name, nn.initializers.normal(0.02), size).astype(self.execution.dtype)

    @nn.nowrap
    def _relative_scores(self, query_BQHE: jax.Array, relative: Relative) -> jax.Array:
        """The position and segment terms of the scores: [B, H, Q, K]."""
        project = self.dense(self.architecture.width, "distance", bias=False)
        by_head = (-1, *query_BQHE.shape[2:])
        query = query_BQHE + self._head_vectors("position_bias")
        distance_RHE = project(relative.waves_RD).reshape(by_head)
        if relative.reversed_B is None:
            scores_BHQR = einsum("bqhe,rhe->bhqr", query, distance_RHE)
        else:
            # Negating a distance negates its sines.
            sin, cos = jnp.split(relative.waves_RD, 2, axis=-1)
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

"""Attention kernels that never store the scores: cuDNN on a GPU, and splash attention on a TPU.

cuDNN takes any mask. Splash attention takes none as an array, so a `MaskSpec` says what the mask is
made of.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

BLOCK, _TPU_BLOCK = 128, 512
_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "all": lambda query, key: (query >= 0) & (key >= 0),
    "up to": operator.ge,
    "from": operator.le,
    "before": operator.gt,
    "after": operator.lt,
}


class MaskSpec(flax.struct.PyTreeNode):
    """A query sees the keys of its own example that stand in an order to it, such as `before`.

    The keys are one or more rows' worth laid end to end, and each of those has its own order.
    """

    segment_ids_BL: jax.Array
    orders: tuple[str, ...] = flax.struct.field(pytree_node=False, default=("all",))

    @property
    def includes_self(self) -> bool:
        """Whether every token sees its own position."""
        return any(_ORDERS[order](0, 0) for order in self.orders)

    def allowed(self, numpy: Any = np) -> Any:
        """[L, K], whatever the examples."""
        index_L = numpy.arange(self.segment_ids_BL.shape[1])
        return numpy.hstack([_ORDERS[order](index_L[:, None], index_L) for order in self.orders])

    def visible(self, queries_BT: jax.Array | None = None) -> jax.Array:
        """[B, L, K], or [B, T, K] for some queries. Nothing sees padding."""
        ids_BQ, keys_B1K = (
            self.segment_ids_BL,
            jnp.tile(self.segment_ids_BL, len(self.orders))[:, None],
        )
        if queries_BT is not None:
            ids_BQ = jax.vmap(lambda ids_L, queries_T: ids_L[queries_T])(ids_BQ, queries_BT)
        together_BQK = (ids_BQ[:, :, None] == keys_B1K) & (keys_B1K > 0)
        if set(self.orders) == {"all"}:
            return together_BQK
        return together_BQK & self.allowed(jnp)[slice(None) if queries_BT is None else queries_BT]


@dataclasses.dataclass(frozen=True)
class Kernel:
    platform: str
    per_device: Callable[[Any], Any] = lambda function: function
    """Has each device run a function of `query, key, value` and one more array on its own share."""
    interpret: bool = False
    """For a CPU: splash attention's own code, or XLA's attention in place of cuDNN's."""

    @property
    def name(self) -> str:
        return "splash" if self.platform == "tpu" else "cudnn"

    @property
    def widths(self) -> Sequence[int]:
        """Those that a head may have."""
        return (64, 128) if self.platform == "tpu" else range(8, 129, 8)

    def takes(self, query_BQHE: jax.Array, pattern: MaskSpec | None) -> bool:
        _, length, _, width = query_BQHE.shape
        fits = self.platform != "tpu" or (pattern is not None and length % BLOCK == 0)
        return fits and length > 0 and width in self.widths

    def __call__(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        visible_BQK: jax.Array,
        scale: float,
        pattern: MaskSpec | None,
        zero_slot: bool,
    ) -> jax.Array:
        """Arrays are [B, L, H, E]."""
        if self.platform == "tpu" and pattern:
            splash = functools.partial(self._splash, orders=pattern.orders, zero_slot=zero_slot)
            mixed = self.per_device(splash)(query * scale, key, value, pattern.segment_ids_BL)
        else:
            causal = pattern is not None and pattern.orders == ("up to",) and not zero_slot
            cudnn = functools.partial(self._cudnn, scale=scale, zero_slot=zero_slot, causal=causal)
            visible_BQK = jnp.broadcast_to(visible_BQK, (*query.shape[:2], key.shape[1]))
            mixed = self.per_device(cudnn)(query, key, value, visible_BQK)
        if pattern is not None and pattern.includes_self:
            # Only padding sees nothing, and nothing reads it. Zeroing it would take a pass.
            return mixed
        # A query that sees nothing gets zero, which neither kernel gives it.
        return jnp.where(visible_BQK.any(-1)[..., None, None], mixed, 0)

    def _cudnn(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        visible_BQK: jax.Array,
        scale: float,
        zero_slot: bool,
        causal: bool,
    ) -> jax.Array:
        """`causal` says that the mask hides all later keys, so that cuDNN skips their blocks."""
        # cuDNN refuses odd lengths, and computes whole blocks anyway. The zero slot is padding.
        _, queries, keys = visible_BQK.shape
        more_queries, more_keys = -queries % BLOCK, zero_slot + -(keys + zero_slot) % BLOCK
        visible_BQK = jnp.pad(visible_BQK, [(0, 0), (0, more_queries), (0, more_keys)])
        if zero_slot:
            visible_BQK |= jnp.arange(keys + more_keys) == keys
        # The mask becomes a large negative bias, which in a whole row would swamp the softmax.
        visible_BQK |= ~visible_BQK.any(-1, keepdims=True)
        query, key, value = (
            jnp.pad(x, [(0, 0), (0, more), (0, 0), (0, 0)])
            for x, more in ((query, more_queries), (key, more_keys), (value, more_keys))
        )
        return jax.nn.dot_product_attention(
            query,
            key,
            value,
            mask=visible_BQK[:, None],
            scale=scale,
            is_causal=causal,
            implementation="xla" if self.interpret else "cudnn",
        )[:, :queries]

    def _splash(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        segment_ids_BL: jax.Array,
        orders: tuple[str, ...],
        zero_slot: bool,
    ) -> jax.Array:
        from jax.experimental.pallas.ops.tpu import splash_attention as splash

        _, length, heads, _ = query.shape
        block = math.gcd(length, _TPU_BLOCK)
        names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask(
                [splash.NumpyMask(MaskSpec(segment_ids_BL, orders).allowed())] * heads
            ),
            block_sizes=splash.BlockSizes(**{f"block_{name}": block for name in names}),  # type: ignore[arg-type]
            interpret=self.interpret,
        )
        # A sink is a score with no value, and one of 0 is the zero slot.
        sinks_H = jnp.zeros(heads) if zero_slot else None

        def one_row(query: jax.Array, key: jax.Array, value: jax.Array, ids_L: jax.Array) -> Any:
            segments = splash.SegmentIds(ids_L, jnp.tile(ids_L, len(orders)))
            by_head = (x.swapaxes(0, 1) for x in (query, key, value))
            return kernel(*by_head, segments, sinks=sinks_H).swapaxes(0, 1)

        return jax.vmap(one_row)(query, key, value, segment_ids_BL)

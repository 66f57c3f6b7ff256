"""Fused attention kernels, which never store the scores: cuDNN on a GPU, splash on a TPU.

cuDNN takes any mask as an array. Splash attention does not, so a `MaskSpec` gives the rule that the
mask follows.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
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
    """The rule for an attention mask: a query sees the keys of its own example, in some order.

    An order, such as `before` or `up to`, says where a key must stand relative to the query. With
    several orders, the keys are that many sequences laid end to end, one for each order.
    """

    segment_ids_BL: jax.Array
    orders: tuple[str, ...] = flax.struct.field(pytree_node=False, default=("all",))

    @property
    def includes_self(self) -> bool:
        """Whether every token sees its own position."""
        return any(_ORDERS[order](0, 0) for order in self.orders)

    def order_mask(self, numpy: ModuleType = np) -> np.ndarray | jax.Array:
        """Returns the mask [L, K] that the orders give, without regard to example boundaries."""
        index_L = numpy.arange(self.segment_ids_BL.shape[1])
        return numpy.hstack([_ORDERS[order](index_L[:, None], index_L) for order in self.orders])

    def mask(self, queries_BT: jax.Array | None = None) -> jax.Array:
        """Builds the mask [B, L, K], or [B, T, K] for some queries. Nothing sees padding."""
        ids_BQ = self.segment_ids_BL
        keys_B1K = jnp.tile(self.segment_ids_BL, len(self.orders))[:, None]
        if queries_BT is not None:
            ids_BQ = jax.vmap(lambda ids_L, queries_T: ids_L[queries_T])(ids_BQ, queries_BT)
        same_example_BQK = (ids_BQ[:, :, None] == keys_B1K) & (keys_B1K > 0)
        if set(self.orders) == {"all"}:
            return same_example_BQK
        order_LK = self.order_mask(jnp)
        return same_example_BQK & (order_LK if queries_BT is None else order_LK[queries_BT])


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The fused attention kernel of a platform, `gpu` or `tpu`."""

    platform: str
    per_device: Callable[[Callable[..., jax.Array]], Callable[..., jax.Array]] = lambda function: (
        function
    )
    """Wraps `function(query, key, value, mask)` so that each device runs it on its own shard."""
    interpret: bool = False
    """For tests on a CPU: interprets splash attention, and uses XLA's attention for cuDNN's."""

    @property
    def name(self) -> str:
        return "splash" if self.platform == "tpu" else "cudnn"

    @property
    def widths(self) -> Sequence[int]:
        """The head widths that the kernel supports."""
        return (64, 128) if self.platform == "tpu" else range(8, 129, 8)

    def takes(self, query_BQHE: jax.Array, mask_spec: MaskSpec | None) -> bool:
        """Says whether the kernel supports queries of this shape, with this mask."""
        _, length, _, width = query_BQHE.shape
        fits = self.platform != "tpu" or (mask_spec is not None and length % BLOCK == 0)
        return fits and length > 0 and width in self.widths

    def __call__(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        mask_BQK: jax.Array,
        scale: float,
        mask_spec: MaskSpec | None,
        zero_slot: bool,
    ) -> jax.Array:
        """Computes attention over queries, keys and values of the shape [B, L, H, E]."""
        if self.platform == "tpu" and mask_spec:
            splash = functools.partial(self._splash, orders=mask_spec.orders, zero_slot=zero_slot)
            output = self.per_device(splash)(query * scale, key, value, mask_spec.segment_ids_BL)
        else:
            causal = mask_spec is not None and mask_spec.orders == ("up to",) and not zero_slot
            cudnn = functools.partial(self._cudnn, scale=scale, zero_slot=zero_slot, causal=causal)
            mask_BQK = jnp.broadcast_to(mask_BQK, (*query.shape[:2], key.shape[1]))
            output = self.per_device(cudnn)(query, key, value, mask_BQK)
        if mask_spec is not None and mask_spec.includes_self:
            # Only padding sees nothing, and nothing reads it. Zeroing it would take a pass.
            return output
        # A query that sees nothing gets zero, which neither kernel gives it.
        return jnp.where(mask_BQK.any(-1)[..., None, None], output, 0)

    def _cudnn(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        mask_BQK: jax.Array,
        scale: float,
        zero_slot: bool,
        causal: bool,
    ) -> jax.Array:
        """Calls cuDNN. `causal` says that all later keys are masked, so it skips their blocks."""
        # cuDNN refuses odd lengths, and computes whole blocks anyway. The zero slot is padding.
        _, queries, keys = mask_BQK.shape
        query_padding, key_padding = -queries % BLOCK, zero_slot + -(keys + zero_slot) % BLOCK
        mask_BQK = jnp.pad(mask_BQK, [(0, 0), (0, query_padding), (0, key_padding)])
        if zero_slot:
            mask_BQK |= jnp.arange(keys + key_padding) == keys
        # cuDNN turns the mask into a large negative bias, which would swamp the softmax of a query
        # whose keys are all masked.
        mask_BQK |= ~mask_BQK.any(-1, keepdims=True)
        query, key, value = (
            jnp.pad(x, [(0, 0), (0, padding), (0, 0), (0, 0)])
            for x, padding in ((query, query_padding), (key, key_padding), (value, key_padding))
        )
        return jax.nn.dot_product_attention(
            query,
            key,
            value,
            mask=mask_BQK[:, None],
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
                [splash.NumpyMask(np.asarray(MaskSpec(segment_ids_BL, orders).order_mask()))]
                * heads
            ),
            block_sizes=splash.BlockSizes(**{f"block_{name}": block for name in names}),  # type: ignore[arg-type]
            interpret=self.interpret,
        )
        # A sink is a score with no value, and one of 0 is the zero slot.
        sinks_H = jnp.zeros(heads) if zero_slot else None

        def one_sequence(
            query: jax.Array, key: jax.Array, value: jax.Array, ids_L: jax.Array
        ) -> Any:
            segments = splash.SegmentIds(ids_L, jnp.tile(ids_L, len(orders)))
            by_head = (x.swapaxes(0, 1) for x in (query, key, value))
            return kernel(*by_head, segments, sinks=sinks_H).swapaxes(0, 1)

        return jax.vmap(one_sequence)(query, key, value, segment_ids_BL)

"""Attention kernels that never store the scores: Pallas on a GPU, and splash attention on a TPU.

They take no mask as an array, so a `Pattern` says what the mask is made of.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

_BLOCK, _TPU_BLOCK = 128, 512
_HEAD_WIDTHS = {"gpu": (32, 64, 128), "tpu": (64, 128)}
_ORDERS = {
    "all": lambda query, key: np.ones_like(query < key),
    "up to": np.greater_equal,
    "from": np.less_equal,
    "before": np.greater,
    "after": np.less,
}


class Pattern(flax.struct.PyTreeNode):
    """A query sees the keys of its own example that stand in an order to it, such as `before`.

    The keys are one or more rows' worth laid end to end, and each of those has its own order.
    """

    segment_ids_BL: jax.Array
    orders: tuple[str, ...] = flax.struct.field(pytree_node=False, default=("all",))

    def allowed(self) -> np.ndarray:
        """[L, K], whatever the examples."""
        index_L = np.arange(self.segment_ids_BL.shape[1])
        return np.hstack([_ORDERS[order](index_L[:, None], index_L) for order in self.orders])  # type: ignore[operator]

    def visible(self) -> jax.Array:
        """[B, L, K]. Nothing sees padding."""
        keys_B1K = jnp.tile(self.segment_ids_BL, len(self.orders))[:, None, :]
        together_BLK = (self.segment_ids_BL[:, :, None] == keys_B1K) & (keys_B1K > 0)
        return together_BLK if set(self.orders) == {"all"} else together_BLK & self.allowed()


@dataclasses.dataclass(frozen=True)
class Kernel:
    platform: str
    per_device: Callable[[Any], Any] = lambda function: function
    """Has each device run a function of `query, key, value, segment_ids` on its own share."""
    interpret: bool = False

    def takes(self, query_BQHE: jax.Array, pattern: Pattern, zero_slot: bool) -> bool:
        _, length, _, width = query_BQHE.shape
        simple = pattern.orders in [("all",), ("up to",), ("from",)] and not zero_slot
        return (
            length % _BLOCK == 0
            and width in _HEAD_WIDTHS[self.platform]
            and (self.platform == "tpu" or (simple and length.bit_count() == 1))
        )

    def __call__(
        self, query: jax.Array, key: jax.Array, value: jax.Array, pattern: Pattern, zero_slot: bool
    ) -> jax.Array:
        """Arrays are [B, L, H, E], and the query is scaled already."""

        def local(query: jax.Array, key: jax.Array, value: jax.Array, ids: jax.Array) -> jax.Array:
            own = pattern.replace(segment_ids_BL=ids)
            if self.platform == "tpu":
                return self._splash(query, key, value, own, zero_slot)
            return self._pallas(query, key, value, own)

        mixed = self.per_device(local)(query, key, value, pattern.segment_ids_BL)
        # To a kernel, padding is one more example.
        return jnp.where(pattern.segment_ids_BL[..., None, None] > 0, mixed, 0)

    def _pallas(self, query: jax.Array, key: jax.Array, value: jax.Array, pattern: Pattern) -> Any:
        from jax.experimental.pallas.ops.gpu.attention import mha

        (order,) = pattern.orders
        # The kernel's one order is `up to`, which on a reversed row is `from`.
        turn = slice(None, None, -1 if order == "from" else 1)
        inputs = [x[:, turn] for x in (query, key, value, pattern.segment_ids_BL)]
        return mha(*inputs, causal=order != "all", interpret=self.interpret)[:, turn]

    def _splash(
        self, query: jax.Array, key: jax.Array, value: jax.Array, pattern: Pattern, zero_slot: bool
    ) -> jax.Array:
        from jax.experimental.pallas.ops.tpu import splash_attention as splash

        _, length, heads, _ = query.shape
        block = math.gcd(length, _TPU_BLOCK)
        names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([splash.NumpyMask(pattern.allowed())] * heads),
            block_sizes=splash.BlockSizes(**{f"block_{name}": block for name in names}),  # type: ignore[arg-type]
            interpret=self.interpret,
        )
        # A sink is a score with no value, and one of 0 is the zero slot.
        sinks_H = jnp.zeros(heads) if zero_slot else None

        def one_row(query: jax.Array, key: jax.Array, value: jax.Array, ids_L: jax.Array) -> Any:
            segments = splash.SegmentIds(ids_L, jnp.tile(ids_L, len(pattern.orders)))
            by_head = (x.swapaxes(0, 1) for x in (query, key, value))
            return kernel(*by_head, segments, sinks=sinks_H).swapaxes(0, 1)

        return jax.vmap(one_row)(query, key, value, pattern.segment_ids_BL)


def kernel_for(dtype: Any, device: Any = None) -> Kernel | None:
    """The kernels round as 16-bit products do, and a GPU's needs Ampere or later."""
    device = device or jax.devices()[0]
    if device.platform == "tpu":
        return Kernel("tpu") if dtype == jnp.bfloat16 else None
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    recent = device.platform == "gpu" and major.isdecimal() and int(major) >= 8
    return Kernel("gpu") if recent and dtype != jnp.float32 else None

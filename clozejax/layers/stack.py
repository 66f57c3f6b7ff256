"""The Transformer block, and a scanned stack of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.attention import Attention, AttentionInputs
from clozejax.layers.basic import FeedForward, Layer, gather
from clozejax.layers.dropout import Picked, Seeds, branch, dropout

_Change = Callable[[jax.Array], jax.Array]


class Block(Layer):
    """Attention and a feed-forward layer. Its signature is that of a scan's body."""

    keep_output: bool = False

    @nn.compact
    def __call__(
        self,
        x_BQD: jax.Array,
        index: jax.Array,
        memory_BMD: jax.Array | None,
        geometry: AttentionInputs,
        seeds_B: Seeds,
        only_BT: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array | None]:
        shape, row_BLD, geometry = self.architecture, x_BQD, geometry.of_block(index)
        if only_BT is not None:
            x_BQD, geometry = gather(row_BLD, only_BT), geometry.at(only_BT)
            if isinstance(seeds_B, jax.Array):
                seeds_B = Picked(seeds_B, only_BT, row_BLD.shape[1])
        seeds_B = branch(seeds_B, index)

        def residual(x: jax.Array, norm: _Change, layer: _Change, site: int) -> jax.Array:
            update = layer(norm(x) if shape.pre_norm else x)
            x += dropout(update, shape.dropout, branch(seeds_B, site))
            return x if shape.pre_norm else norm(x)

        own_norm = self.norm("attention_norm")
        attention = self.part(Attention, "attention", heads=shape.heads, zero_slot=shape.zero_slot)
        feed_forward = self.part(FeedForward, "ffn")

        def attention_norm(x: jax.Array) -> jax.Array:
            return own_norm(x) if shape.first_norm else jnp.where(index > 0, own_norm(x), x)

        def self_attend(queries_BQD: jax.Array) -> jax.Array:
            keys_BKD = queries_BQD
            if only_BT is not None:
                keys_BKD = attention_norm(row_BLD) if shape.pre_norm else row_BLD
            if memory_BMD is not None:
                memory = attention_norm(memory_BMD) if shape.pre_norm else memory_BMD
                keys_BKD = jnp.concatenate([memory.astype(keys_BKD.dtype), keys_BKD], axis=1)
            # XLNet's query stream rides at the end of the row, and is never a key.
            keys_BKD = keys_BKD[:, : geometry.visible_BQK.shape[-1]]
            return attention(queries_BQD, keys_BKD, geometry, branch(seeds_B, 0))

        x_BQD = residual(x_BQD, attention_norm, self_attend, 1)
        x_BQD = residual(
            x_BQD, self.norm("ffn_norm"), lambda x: feed_forward(x, branch(seeds_B, 2)), 3
        )
        return x_BQD, x_BQD if self.keep_output else None


class Stacked(NamedTuple):
    output_BQD: jax.Array
    layers_NBQD: jax.Array | None
    """On request: the input, followed by every block's output."""
    before_norm_BQD: jax.Array


class Stack(Layer):
    """Blocks whose weights are stacked on a leading axis. A pre-norm stack ends with a norm."""

    @nn.compact
    def __call__(
        self,
        x_BQD: jax.Array,
        geometry: AttentionInputs,
        seeds_B: Seeds,
        all_layers: bool = False,
        memory_BNMD: jax.Array | None = None,
        only_BT: jax.Array | None = None,
        after_first: _Change | None = None,
    ) -> Stacked:
        """With `only_BT`, the last block is computed for those positions, and gives only them.

        Or else `after_first` may change the first block's output.
        """
        depth, x_BQD = self.architecture.layers, self.execution.shard_batch_axis(x_BQD)
        shared, execution = self.architecture.one_block, self.execution
        name = "block" if shared else "blocks"
        block = nn.remat(Block, prevent_cse=execution.unroll) if execution.remat else Block
        blocks = nn.scan(
            block,
            variable_axes={} if shared else {"params": 0},
            variable_broadcast=shared and "params",
            split_rngs={"params": not shared},
            in_axes=(0, 1, nn.broadcast, nn.broadcast),
            unroll=depth if execution.unroll else 1,
            check_constancy_invariants=shared,
        )

        def through(kind: Any, x_BLD: jax.Array, which: Any, *rest: jax.Array) -> Any:
            module = kind(self.architecture, execution, keep_output=all_layers, parent=None)
            params: Any = self.get_variable("params", name)
            index = jnp.arange(depth)[which]
            params = params if shared else jax.tree.map(lambda x: x[which], params)
            return module.apply({"params": params}, x_BLD, index, None, geometry, seeds_B, *rest)

        if only_BT is not None:
            before_BLD = through(blocks, x_BQD, slice(-1))[0] if depth > 1 else x_BQD
            last_BQD, layers_NBQD = through(Block, before_BLD, depth - 1, only_BT)[0], None
        elif after_first and not self.is_initializing():
            first_BQD = after_first(through(block, x_BQD, 0)[0])
            last_BQD, rest_NBQD = through(blocks, first_BQD, slice(1, None))
            layers_NBQD = jnp.concatenate([first_BQD[None], rest_NBQD]) if all_layers else None
        else:
            last_BQD, layers_NBQD = self.part(blocks, name, keep_output=all_layers)(
                x_BQD, jnp.arange(depth), memory_BNMD, geometry, seeds_B
            )
            # Only so that it makes its weights.
            last_BQD = after_first(last_BQD) if after_first else last_BQD
        output_BQD = self.norm("final_norm")(last_BQD) if self.architecture.pre_norm else last_BQD
        if layers_NBQD is not None:
            layers_NBQD = jnp.concatenate([x_BQD[None], layers_NBQD[:-1], output_BQD[None]])
        return Stacked(output_BQD, layers_NBQD, last_BQD)

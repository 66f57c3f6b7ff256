"""The Transformer block, and a scanned stack of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.attention import Attention, AttentionInputs
from clozejax.layers.basic import FeedForward, Layer, gather
from clozejax.layers.dropout import PartialSeeds, Seeds, branch, dropout

_Transform = Callable[[jax.Array], jax.Array]


class Block(Layer):
    """One Transformer block: attention, then a feed-forward layer. It is the body of a scan."""

    keep_output: bool = False

    @nn.compact
    def __call__(
        self,
        x_BQD: jax.Array,
        index: jax.Array,
        memory_BMD: jax.Array | None,
        attention_inputs: AttentionInputs,
        seeds_B: Seeds,
        output_positions_BT: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array | None]:
        config, sequence_BLD = self.architecture, x_BQD
        attention_inputs = attention_inputs.for_block(index)
        if output_positions_BT is not None:
            x_BQD = gather(sequence_BLD, output_positions_BT)
            attention_inputs = attention_inputs.at(output_positions_BT)
            if isinstance(seeds_B, jax.Array):
                seeds_B = PartialSeeds(seeds_B, output_positions_BT, sequence_BLD.shape[1])
        seeds_B = branch(seeds_B, index)

        def residual(x: jax.Array, norm: _Transform, layer: _Transform, site: int) -> jax.Array:
            update = layer(norm(x) if config.pre_norm else x)
            x += dropout(update, config.dropout, branch(seeds_B, site))
            return x if config.pre_norm else norm(x)

        norm_layer = self.norm("attention_norm")
        attention = self.part(
            Attention, "attention", heads=config.heads, zero_slot=config.zero_slot
        )
        feed_forward = self.part(FeedForward, "ffn")

        def attention_norm(x: jax.Array) -> jax.Array:
            if config.norm_in_first_block:
                return norm_layer(x)
            return jnp.where(index > 0, norm_layer(x), x)

        def self_attend(queries_BQD: jax.Array) -> jax.Array:
            keys_BKD = queries_BQD
            if output_positions_BT is not None:
                keys_BKD = attention_norm(sequence_BLD) if config.pre_norm else sequence_BLD
            if memory_BMD is not None:
                memory = attention_norm(memory_BMD) if config.pre_norm else memory_BMD
                keys_BKD = jnp.concatenate([memory.astype(keys_BKD.dtype), keys_BKD], axis=1)
            # XLNet's query stream is appended to the sequence, and is never a key.
            keys_BKD = keys_BKD[:, : attention_inputs.mask_BQK.shape[-1]]
            return attention(queries_BQD, keys_BKD, attention_inputs, branch(seeds_B, 0))

        x_BQD = residual(x_BQD, attention_norm, self_attend, 1)
        x_BQD = residual(
            x_BQD, self.norm("ffn_norm"), lambda x: feed_forward(x, branch(seeds_B, 2)), 3
        )
        return x_BQD, x_BQD if self.keep_output else None


class StackOutput(NamedTuple):
    output_BQD: jax.Array
    layers_NBQD: jax.Array | None
    """With `all_layers`: the input, followed by every block's output."""
    before_norm_BQD: jax.Array


class Stack(Layer):
    """Blocks whose weights are stacked on a leading axis. A pre-norm stack ends with a norm."""

    @nn.compact
    def __call__(
        self,
        x_BQD: jax.Array,
        attention_inputs: AttentionInputs,
        seeds_B: Seeds,
        all_layers: bool = False,
        memory_BNMD: jax.Array | None = None,
        output_positions_BT: jax.Array | None = None,
        after_first: _Transform | None = None,
    ) -> StackOutput:
        """Runs all the blocks.

        With `output_positions_BT`, the last block is computed only at those positions, and the
        output holds only them. Otherwise, `after_first` may transform the first block's output.
        """
        depth, x_BQD = self.architecture.layers, self.execution.shard_batch_axis(x_BQD)
        shared, execution = self.architecture.shares_one_block, self.execution
        name = "block" if shared else "blocks"
        block = nn.remat(Block, prevent_cse=execution.unroll) if execution.remat else Block
        blocks = nn.scan(
            block,
            variable_axes={} if shared else {"params": 0},
            variable_broadcast="params" if shared else False,
            split_rngs={"params": not shared},
            in_axes=(0, 1, nn.broadcast, nn.broadcast),
            # A GPU's compiler takes a minute over an unrolled stack's random initialisers.
            unroll=depth if execution.unroll and not self.is_initializing() else 1,
            check_constancy_invariants=shared,
        )

        def apply_blocks(
            module_class: Any, x_BLD: jax.Array, selection: Any, *rest: jax.Array
        ) -> Any:
            module = module_class(self.architecture, execution, keep_output=all_layers, parent=None)
            params: Any = self.get_variable("params", name)
            index = jnp.arange(depth)[selection]
            params = params if shared else jax.tree.map(lambda x: x[selection], params)
            return module.apply(
                {"params": params}, x_BLD, index, None, attention_inputs, seeds_B, *rest
            )

        def all_but_last(x_BLD: jax.Array) -> jax.Array:
            if depth == 1:
                return x_BLD
            if seeds_B is not None or execution.unroll:
                return apply_blocks(blocks, x_BLD, slice(-1))[0]
            # A scan over a slice of the weights first copies them, which slows inference. Picking
            # each block's weights inside the loop does not, but would slow a backward pass.
            return jax.lax.fori_loop(0, depth - 1, lambda i, x: apply_blocks(Block, x, i)[0], x_BLD)

        if output_positions_BT is not None:
            last_BQD, _ = apply_blocks(Block, all_but_last(x_BQD), depth - 1, output_positions_BT)
            layers_NBQD = None
        elif after_first and not self.is_initializing():
            first_BQD = after_first(apply_blocks(block, x_BQD, 0)[0])
            last_BQD, rest_NBQD = apply_blocks(blocks, first_BQD, slice(1, None))
            layers_NBQD = jnp.concatenate([first_BQD[None], rest_NBQD]) if all_layers else None
        else:
            last_BQD, layers_NBQD = self.part(blocks, name, keep_output=all_layers)(
                x_BQD, jnp.arange(depth), memory_BNMD, attention_inputs, seeds_B
            )
            if after_first:
                # This is reached only in `init`, where the call creates its parameters.
                last_BQD = after_first(last_BQD)
        output_BQD = self.norm("final_norm")(last_BQD) if self.architecture.pre_norm else last_BQD
        if layers_NBQD is not None:
            layers_NBQD = jnp.concatenate([x_BQD[None], layers_NBQD[:-1], output_BQD[None]])
        return StackOutput(output_BQD, layers_NBQD, last_BQD)

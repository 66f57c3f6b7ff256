"""The activations, the feed-forward layer, the pooler, and the base class of all our modules."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.layers.architecture import Architecture, ClassTokenArchitecture, Execution
from clozejax.layers.dropout import Seeds, dropout
from clozejax.layers.norm import LayerNorm
from clozejax.layers.products import EXACT as EXACT
from clozejax.layers.products import einsum as einsum
from clozejax.layers.products import matmul


@jax.jit
def gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@jax.jit
def gelu_tanh(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x)


@jax.custom_jvp
def relu2(x: jax.Array) -> jax.Array:
    return jax.nn.relu(x) ** 2


@relu2.defjvp
def _relu2_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Computes the derivative from the output, which the next layer saves anyway."""
    # The barrier keeps XLA from saving the input as well, to compute the output again.
    y = jax.lax.optimization_barrier(relu2(*primals))
    change = jax.checkpoint(lambda y, tangent: 2 * jnp.sqrt(y) * tangent, prevent_cse=False)
    return y, change(y, *tangents)


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "relu2": relu2,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": jax.nn.silu,
    "swiglu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def _flat_product(
    shard_batch_axis: Callable[[jax.Array], jax.Array],
    x: jax.Array,
    kernel: jax.Array,
    *_: Any,
    **__: Any,
) -> jax.Array:
    """Computes `x @ kernel` with `x` flattened to two axes.

    With more axes, XLA's CPU back end copies `x` to get the gradient.
    """
    flat = matmul(shard_batch_axis(x.reshape(-1, x.shape[-1])), kernel)
    return shard_batch_axis(flat).reshape(*x.shape[:-1], -1)


class Layer(nn.Module):
    """A Flax module with methods that build its submodules as the architecture says."""

    architecture: Architecture
    execution: Execution = Execution()

    @nn.nowrap
    def part(self, module: type["Layer"], name: str, **fields: Any) -> Any:
        """Builds a submodule with the same architecture and execution settings."""
        return module(self.architecture, self.execution, name=name, **fields)

    @nn.nowrap
    def dense(self, width: int, name: str, bias: bool = True, **options: Any) -> nn.Dense:
        if self.architecture.init == "normal":
            kernel_init = nn.initializers.normal(0.02)
        else:
            kernel_init = nn.initializers.xavier_uniform()
        return nn.Dense(
            width,
            use_bias=bias and self.architecture.bias,
            kernel_init=kernel_init,
            dtype=self.execution.dtype,
            dot_general=functools.partial(_flat_product, self.execution.shard_batch_axis),
            name=name,
            **options,
        )

    @nn.nowrap
    def norm(self, name: str) -> LayerNorm:
        config = self.architecture
        return LayerNorm(config.norm_epsilon, config.bias, self.execution.dtype, name=name)

    @nn.nowrap
    def table(self, name: str, rows: int, width: int = 0) -> jax.Array:
        """Returns an embedding table [rows, width].

        A table that exists is returned without a check of its size, since a sparse update passes in
        only the rows that the batch uses.
        """
        if self.has_variable("params", name):
            return self.execution.unshard_columns(jnp.asarray(self.get_variable("params", name)))
        width = width or self.architecture.width
        deviation = 0.02 if self.architecture.init == "normal" else width**-0.5
        return self.param(name, nn.initializers.normal(deviation), (rows, width))


class FeedForward(Layer):
    """The Transformer's feed-forward layer, plain or gated."""

    @nn.compact
    def __call__(self, x_BLD: jax.Array, seeds_B: Seeds) -> jax.Array:
        config = self.architecture
        hidden_BLF = ACTIVATIONS[config.activation](self.dense(config.ffn_width, "expand")(x_BLD))
        if config.gated:
            hidden_BLF *= self.dense(config.ffn_width, "linear")(x_BLD)
        hidden_BLF = dropout(hidden_BLF, config.activation_dropout, seeds_B)
        return self.dense(config.width, "contract")(hidden_BLF)


def gather(x_BLD: jax.Array, positions: jax.Array) -> jax.Array:
    """Picks the vectors at `positions` [B, ...] from each sequence: [B, ..., D]."""
    return jax.vmap(lambda x_LD, index: x_LD[index])(x_BLD, positions)


class Pooler(Layer):
    """Takes the class token's state, and applies a dense layer if the model has one."""

    architecture: ClassTokenArchitecture

    @nn.compact
    def __call__(self, x_BLD: jax.Array, pool_positions: jax.Array) -> jax.Array:
        config = self.architecture
        pooled = gather(x_BLD, pool_positions[..., 0])
        if not config.pooler:
            return pooled
        return ACTIVATIONS[config.pooler_activation](self.dense(config.width, "dense")(pooled))

"""LayerNorm, whose statistics are float32 at any precision."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


def _standardised_and_factor(x: jax.Array, epsilon: float) -> tuple[jax.Array, jax.Array]:
    centred = x - x.mean(-1, keepdims=True)
    factor = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return centred * factor, factor


@jax.custom_jvp
def _standardised(x: jax.Array, epsilon: float) -> jax.Array:
    return _standardised_and_factor(x, epsilon)[0]


@_standardised.defjvp
def _standardised_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """In terms of the output, this takes fewer passes over memory than the derived rule."""
    y, factor = _standardised_and_factor(*primals)
    change = tangents[0] * factor
    return y, change - change.mean(-1, keepdims=True) - (change * y).mean(-1, keepdims=True) * y


@jax.jit
def layer_norm(x: jax.Array, epsilon: float, scale: jax.Array, bias: jax.Array | None) -> jax.Array:
    """The ONNX export knows it by its name."""
    y = _standardised(x, epsilon) * scale
    return y if bias is None else y + bias


class LayerNorm(nn.Module):
    epsilon: float
    bias: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size = x.shape[-1:], jnp.float32
        scale = self.param("scale", nn.initializers.ones, *size)
        bias = self.param("bias", nn.initializers.zeros, *size) if self.bias else None
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        return layer_norm(x, self.epsilon, scale, bias).astype(self.dtype)

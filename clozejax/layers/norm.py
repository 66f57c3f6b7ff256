"""LayerNorm, whose statistics are float32 at any precision."""

import functools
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
    """Gives the derivative in terms of the output, which reads less memory than autodiff's."""
    y, factor = _standardised_and_factor(*primals)
    change = tangents[0] * factor
    return y, change - change.mean(-1, keepdims=True) - (change * y).mean(-1, keepdims=True) * y


@jax.jit
def layer_norm(x: jax.Array, epsilon: float, scale: jax.Array, bias: jax.Array | None) -> jax.Array:
    """Normalises the last axis. The ONNX export recognises this function by its name."""
    y = _standardised(x, epsilon) * scale
    return y if bias is None else y + bias


def _half_precision_forward(
    x: jax.Array, scale: jax.Array, epsilon: float
) -> tuple[jax.Array, Any]:
    x32 = x.astype(jnp.float32)
    # Both means come from one pass. The input's own rounding is far coarser than what that loses.
    mean, mean_square = x32.mean(-1, keepdims=True), (x32 * x32).mean(-1, keepdims=True)
    factor = jax.lax.rsqrt(jnp.maximum(mean_square - mean * mean, 0) + epsilon)
    return (x32 - mean) * factor * scale, (x, scale, mean, factor)


def _half_precision_backward(epsilon: float, saved: Any, gradient: jax.Array) -> Any:
    # The barrier keeps XLA from saving the forward pass's float32 array in place of `x`.
    x, scale, mean, factor = jax.lax.optimization_barrier(saved)
    y, change = (x - mean) * factor, gradient * scale
    change -= change.mean(-1, keepdims=True) + (change * y).mean(-1, keepdims=True) * y
    return (change * factor).astype(x.dtype), (gradient * y).sum(tuple(range(x.ndim - 1)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _half_precision_norm(x: jax.Array, scale: jax.Array, epsilon: float) -> jax.Array:
    """Normalises and scales a 16-bit array, and keeps only that array for the backward pass."""
    return _half_precision_forward(x, scale, epsilon)[0]


_half_precision_norm.defvjp(_half_precision_forward, _half_precision_backward)


class LayerNorm(nn.Module):
    epsilon: float
    bias: bool
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size = x.shape[-1:], jnp.float32
        scale = self.param("scale", nn.initializers.ones, *size)
        bias = self.param("bias", nn.initializers.zeros, *size) if self.bias else None
        if x.dtype.itemsize == 2:
            y = _half_precision_norm(x, scale, self.epsilon)
            return (y if bias is None else y + bias).astype(self.dtype)
        return layer_norm(x, self.epsilon, scale, bias).astype(self.dtype)

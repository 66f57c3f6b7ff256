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


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _standardised(x: jax.Array, epsilon: float) -> jax.Array:
    return _standardised_and_factor(x, epsilon)[0]


@_standardised.defjvp
def _standardised_jvp(
    epsilon: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """In terms of the output, this takes fewer passes over memory than the derived rule."""
    y, factor = _standardised_and_factor(primals[0], epsilon)
    change = tangents[0] * factor
    return y, change - change.mean(-1, keepdims=True) - (change * y).mean(-1, keepdims=True) * y


class LayerNorm(nn.Module):
    epsilon: float
    bias: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = _standardised(x.astype(jnp.promote_types(x.dtype, jnp.float32)), self.epsilon)
        y *= self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        if self.bias:
            y += self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return y.astype(self.dtype)

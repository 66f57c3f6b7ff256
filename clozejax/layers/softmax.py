"""Softmaxes over large arrays, written to pass over memory as few times as they can."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from clozejax.layers.dropout import Seeds, dropout
from clozejax.layers.products import einsum

_LOWEST = -1e30


def _in_two_passes(x: jax.Array, floor: jax.Array) -> tuple[jax.Array, jax.Array]:
    peak = jnp.maximum(x.max(-1, keepdims=True), floor)
    return peak, jnp.exp(x - peak).sum(-1, keepdims=True)


def _in_one_pass(x: jax.Array, floor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Carries a running maximum and rescales the sum to it (Milakov and Gimelshein, 2018)."""

    def merge(first: Any, second: Any) -> tuple[jax.Array, jax.Array]:
        (peak_1, sum_1), (peak_2, sum_2) = first, second
        ratio = jnp.exp(-abs(peak_1 - peak_2))
        total = jnp.where(peak_1 > peak_2, sum_1 + sum_2 * ratio, sum_2 + sum_1 * ratio)
        return jnp.maximum(peak_1, peak_2), total

    terms = jnp.maximum(x, _LOWEST), (x > -jnp.inf).astype(x.dtype)
    empty = jnp.array(_LOWEST, x.dtype), jnp.array(0, x.dtype)
    largest, total = (y[..., None] for y in jax.lax.reduce(terms, empty, merge, [x.ndim - 1]))
    peak = jnp.maximum(largest, floor)
    return peak, total * jnp.exp(largest - peak)


def peak_and_sum(x: jax.Array, floor: jax.Array | float = _LOWEST) -> tuple[jax.Array, jax.Array]:
    """Returns the last axis's maximum, or `floor` if that is more, and the sum of exp(x − peak).

    A GPU is bound by memory bandwidth, so it reads `x` once. A CPU vectorises only plain
    reductions, so it reads `x` twice.
    """
    floor = jnp.asarray(floor, x.dtype)
    return jax.lax.platform_dependent(x, floor, cuda=_in_one_pass, default=_in_two_passes)


@jax.jit
def masked_softmax(scores: jax.Array, mask: jax.Array, extra_score: float) -> jax.Array:
    """Computes a softmax in which masked keys get exactly 0, even if all keys are masked.

    `extra_score` is the score of one more key, which is in the denominator only. The ONNX export
    recognises this function by its name.
    """
    scores = jnp.where(mask, scores, -jnp.inf)
    peak, total = peak_and_sum(scores, extra_score)
    return jnp.exp(scores - peak) * (1 / (total + jnp.exp(extra_score - peak)))


def _forward(
    scores_BHQK: jax.Array,
    value_BHKE: jax.Array,
    mask_B1QK: jax.Array,
    seeds_B: Seeds,
    rate: float,
    zero_slot: bool,
) -> tuple[jax.Array, Any]:
    weights_BHQK = masked_softmax(scores_BHQK, mask_B1QK, 0.0 if zero_slot else _LOWEST)
    weights_BHQK = weights_BHQK.astype(value_BHKE.dtype)
    output_BHQE = einsum("bhqk,bhke->bhqe", dropout(weights_BHQK, rate, seeds_B), value_BHKE)
    return output_BHQE, (weights_BHQK, value_BHKE, output_BHQE, seeds_B)


def _backward(rate: float, zero_slot: bool, saved: Any, gradient_BHQE: jax.Array) -> Any:
    weights_BHQK, value_BHKE, output_BHQE, seeds_B = saved
    # Without the barrier, XLA would save the scores as well, to compute the weights again.
    weights_BHQK = jax.lax.optimization_barrier(weights_BHQK)
    value_gradient = einsum("bhqk,bhqe->bhke", dropout(weights_BHQK, rate, seeds_B), gradient_BHQE)
    weight_gradient = dropout(einsum("bhqe,bhke->bhqk", gradient_BHQE, value_BHKE), rate, seeds_B)
    # Σₖ weight × its gradient = output · its gradient, which spares a pass over the weights.
    mean_BHQ1 = (output_BHQE.astype(jnp.float32) * gradient_BHQE).sum(-1, keepdims=True)
    return weights_BHQK * (weight_gradient - mean_BHQ1), value_gradient, None, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def weighted_values(
    scores_BHQK: jax.Array,
    value_BHKE: jax.Array,
    mask_B1QK: jax.Array,
    seeds_B: Seeds,
    rate: float,
    zero_slot: bool,
) -> jax.Array:
    """Averages the values by the softmax of float32 scores, with dropout on the weights."""
    return _forward(scores_BHQK, value_BHKE, mask_B1QK, seeds_B, rate, zero_slot)[0]


weighted_values.defvjp(_forward, _backward)

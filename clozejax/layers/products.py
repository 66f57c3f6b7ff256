"""Matrix products: true float32 everywhere, and in the forms that are fast on a CPU.

XLA's CPU back end uses a processor's bfloat16 instructions only for a product that has a float32
result and a plain layout. It converts the operands of any other to float32. Autodiff would produce
float32 operands and transposes, so the backward products are written out here too.
"""

import functools
import math
import string
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

# Without this, a float32 product runs in TF32 on recent GPUs and in bfloat16 on TPUs.
EXACT = jax.lax.Precision.HIGHEST
# For a narrower layer, the faster product does not repay the transpose and its compilation.
_WORTH_A_TRANSPOSE = 256


def einsum(
    spec: str, *operands: jax.Array, preferred_element_type: DTypeLike | None = None
) -> jax.Array:
    """Computes `jnp.einsum` at full precision, and with a fast path for bfloat16 on a CPU.

    With two operands, each axis of one must also be in the other or in the result.
    """
    # A 16-bit product is exact anyway, and asking for that would rule out a GPU's fusions.
    precision = EXACT if jnp.result_type(*operands).itemsize > 2 else None
    plain = functools.partial(
        jnp.einsum, spec, precision=precision, preferred_element_type=preferred_element_type
    )
    if [x.dtype for x in operands] != [jnp.bfloat16] * 2:
        return plain(*operands)
    inputs, result = spec.split("->")
    first, second = inputs.split(",")
    leading = string.ascii_uppercase[: operands[0].ndim - len(first.strip("."))]
    axes = [names.replace("...", leading) for names in (first, second, result)]

    def on_cpu(a: jax.Array, b: jax.Array) -> jax.Array:
        return _float32_product(axes[0], axes[1], axes[2], a, b).astype(
            preferred_element_type or jnp.bfloat16
        )

    return jax.lax.platform_dependent(*operands, cpu=on_cpu, default=plain)


def matmul(x_RD: jax.Array, kernel_DE: jax.Array) -> jax.Array:
    """Computes a dense layer's product, with the form of its weights' gradient that is fastest."""
    is_float32 = x_RD.dtype == kernel_DE.dtype == jnp.float32
    if is_float32 and min(kernel_DE.shape) >= _WORTH_A_TRANSPOSE:
        return _float32_matmul(x_RD, kernel_DE)
    return einsum("rd,de->re", x_RD, kernel_DE)


@jax.custom_vjp
def _float32_matmul(x_RD: jax.Array, kernel_DE: jax.Array) -> jax.Array:
    return einsum("rd,de->re", x_RD, kernel_DE)


def _matmul_backward(operands: Any, gradient_RE: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A CPU is slow to sum over both operands' first axis, so it transposes the smaller first."""
    x_RD, kernel_DE = operands
    kernel_gradient_DE = jax.lax.platform_dependent(
        x_RD,
        gradient_RE,
        cpu=functools.partial(_product, "rd", "re", "de"),
        default=functools.partial(einsum, "rd,re->de"),
    )
    return einsum("re,de->rd", gradient_RE, kernel_DE), kernel_gradient_DE


_float32_matmul.defvjp(lambda *operands: (_float32_matmul(*operands), operands), _matmul_backward)


def _grouped(x: jax.Array, axes: str, *groups: list[str]) -> jax.Array:
    """Transposes and reshapes `x` to one axis for each group of axes.

    The barrier keeps XLA from folding the transpose into the product.
    """
    moved = x.transpose([axes.index(axis) for group in groups for axis in group])
    shape = [math.prod(x.shape[axes.index(axis)] for axis in group) for group in groups]
    return jax.lax.optimization_barrier(moved.reshape(1, *shape))[0]


def _product(first: str, second: str, result: str, a: jax.Array, b: jax.Array) -> jax.Array:
    # The first operand must end in the summed axes. If neither does, the smaller is transposed.
    if first[-1] in result and (second[-1] not in result or b.size < a.size):
        first, second, a, b = second, first, b, a
    batch = [axis for axis in result if axis in first and axis in second]
    summed = [axis for axis in first if axis not in result]
    rows = [axis for axis in first if axis not in second]
    columns = [axis for axis in second if axis not in first]
    summed_last = second[-1] in summed
    product = jax.lax.dot_general(
        _grouped(a, first, batch, rows, summed),
        _grouped(b, second, batch, *((columns, summed) if summed_last else (summed, columns))),
        (((2,), (2 if summed_last else 1,)), ((0,), (0,))),
        EXACT,
        jnp.float32,
    )
    sizes, axes = dict(zip(first + second, a.shape + b.shape, strict=True)), batch + rows + columns
    product = jax.lax.optimization_barrier(product).reshape([sizes[axis] for axis in axes])
    return product.transpose([axes.index(axis) for axis in result])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _float32_product(first: str, second: str, result: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return _product(first, second, result, a, b)


def _forward(first: str, second: str, result: str, a: jax.Array, b: jax.Array) -> Any:
    return _product(first, second, result, a, b), (a, b)


def _backward(first: str, second: str, result: str, operands: Any, gradient: jax.Array) -> Any:
    (a, b), gradient = operands, gradient.astype(jnp.bfloat16)
    return (
        _product(result, second, first, gradient, b).astype(a.dtype),
        _product(first, result, second, a, gradient).astype(b.dtype),
    )


_float32_product.defvjp(_forward, _backward)

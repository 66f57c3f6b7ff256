"""bfloat16 products on a CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers.products import einsum, matmul

SIZES = dict(zip("rdevbqkhXY", (320, 160, 192, 224, 2, 160, 288, 3, 4, 80), strict=True))
SPECS = ["rd,de->re", "...d,vd->...v", "bqhe,bkhe->bhqk", "bhqk,bhke->bhqe", "bqhe,rhe->bhqr"]

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the CPU's own path")


def with_gradients(product, spec):
    def run(a, b, cotangent):
        result, backward = jax.vjp(lambda a, b: product(spec, a, b), a, b)
        return result, *backward(cotangent)

    return jax.jit(run)


@pytest.mark.parametrize("spec", [*SPECS, "rd,rd->r"])
def test_a_product_and_its_gradients_are_float32s_rounded_once(spec):
    random = np.random.default_rng(0)
    shapes = [[SIZES[a] for a in axes] for axes in re.split(",|->", spec.replace("...", "XY"))]
    arrays = [random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes]
    compiled = with_gradients(einsum, spec).lower(*arrays).compile()
    expected = with_gradients(jnp.einsum, spec)(*(x.astype(np.float32) for x in arrays))
    for found, exact in zip(compiled(*arrays), expected, strict=True):
        assert found.dtype == jnp.bfloat16
        np.testing.assert_allclose(np.float32(found), exact, rtol=2**-8, atol=1e-3)

    if spec in SPECS:
        # XLA has left all three narrow, and given them to its library.
        program = compiled.as_text()
        types = dict(re.findall(r"(%[\w.\-]+) = (\w+)\[", program))
        dots = re.findall(r"= (\w+)\[\S* dot\((\S+), (\S+)\)", program)
        assert [(types[a], types[b], out) for out, a, b in dots] == [("bf16", "bf16", "f32")] * 3
        assert program.count("__ynn_fusion") == 3


@pytest.mark.parametrize(("width", "outputs"), [(256, 260), (260, 256)])
def test_a_wide_dense_layer_has_the_gradients_of_a_plain_product(width, outputs):
    random = np.random.default_rng(0)
    shapes = (5, width), (width, outputs), (5, outputs)
    x, kernel, gradient = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    output, backward = jax.vjp(matmul, x, kernel)
    expected = x @ kernel, gradient @ kernel.T, x.T @ gradient
    for found, wanted in zip([output, *backward(gradient)], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)

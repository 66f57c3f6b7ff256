"""The kernels on a CPU: splash attention's own code, and XLA's attention in place of cuDNN's."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers.architecture import Execution
from clozejax.layers.attention import attend
from clozejax.layers.fused import Kernel, MaskSpec
from tests import samples

SEGMENTS = np.array([[1] * 100 + [2] * 3 + [3] * 152 + [0], [1] * 130 + [0] * 126], np.int32)
CASES = [(("all",), False), (("up to",), True), (("from",), True), (("before", "after"), False)]


def assert_equals_the_plain_form(kernel, mask, width, **options):
    random, (rows, queries, keys) = np.random.default_rng(0), mask.shape
    query, weights = random.normal(size=(2, rows, queries, 2, width)).astype(np.float32)
    key, value = random.normal(size=(2, rows, keys, 2, width)).astype(np.float32)
    assert kernel.takes(query, options.get("mask_spec"))

    def total(kernel, *inputs):
        mixed = attend(*inputs, mask, scale=0.125, kernel=kernel, **options)
        # A kernel may leave any finite value at padding. Times zero, any other would be NaN.
        mixed *= (SEGMENTS > 0)[..., None, None] if "mask_spec" in options else 1
        return (mixed * weights).sum(), mixed

    found, expected = (
        jax.jit(jax.grad(functools.partial(total, own), (0, 1, 2), has_aux=True))(query, key, value)
        for own in (kernel, None)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), found, expected)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize(("orders", "zero_slot"), [*CASES, (("up to",), False)], ids=str)
def test_a_kernel_equals_the_plain_form_on_packed_examples(platform, orders, zero_slot):
    mask_spec, kernel = MaskSpec(SEGMENTS, orders), Kernel(platform, interpret=True)
    mask = np.asarray(mask_spec.mask())
    assert_equals_the_plain_form(kernel, mask, 64, zero_slot=zero_slot, mask_spec=mask_spec)


@pytest.mark.parametrize(("keys", "zero_slot"), [(37, False), (37, True), (128, True)])
def test_the_gpus_form_takes_any_mask_and_any_length(keys, zero_slot):
    mask = np.random.default_rng(1).random((2, 5, keys)) < 0.3
    mask[0, 2] = False
    assert_equals_the_plain_form(Kernel("gpu", interpret=True), mask, 8, zero_slot=zero_slot)


def test_cudnn_never_gets_an_odd_length_or_a_query_that_sees_nothing(monkeypatch):
    masks = []

    def cudnn(query, key, value, mask, **options):
        masks.append(np.asarray(mask))
        return jnp.ones_like(query)

    monkeypatch.setattr(jax.nn, "dot_product_attention", cudnn)
    x = jnp.ones((1, 3, 1, 8), jnp.bfloat16)
    assert not attend(x, x, x, jnp.zeros((1, 3, 3), bool), scale=1.0, kernel=Kernel("gpu")).any()
    assert masks[0].shape == (1, 1, 128, 128)
    assert masks[0].any(-1).all()


@pytest.mark.ci
def test_a_model_on_a_mesh_has_the_same_loss_and_gradients_with_either_kernel(monkeypatch):
    if jax.device_count() == 1:
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
        test = (
            f"{__file__}::test_a_model_on_a_mesh_has_the_same_loss_and_gradients_with_either_kernel"
        )
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "ci", test], check=True)
        return

    from clozejax.devices.mesh import build_mesh, per_device, put_batch

    mesh, found = build_mesh(2, 1, 2), []
    shape = samples.architecture(width=128, layers=1, positions="rotary", query="residual")
    split = functools.partial(per_device, mesh)
    for kernel in (None, Kernel("gpu", split, True), Kernel("tpu", split, True)):
        cloze = samples.objective(shape, execution=Execution(kernel=kernel))
        texts = [[samples.random_ids(size, size) for size in row] for row in ([60, 3, 50], [9])]
        inputs = (
            (),
            put_batch(mesh, samples.packed(cloze.template, texts, 128)),
            samples.row_keys(2),
        )

        def loss(params, inputs=inputs, cloze=cloze):
            return cloze.loss(params, *inputs, {})[0]["words"].total / 122

        params = jax.tree.map(lambda x: x / 2, samples.random_params(cloze))
        found.append(jax.jit(jax.value_and_grad(loss))(params))
    for own in found[1:]:
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), own, found[0])

"""The kernels in their interpret mode, which runs their own code on a CPU."""

import functools
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.layers.architecture import Execution
from clozejax.layers.attention import attend
from clozejax.layers.fused import Kernel, Pattern, kernel_for
from tests import samples

SEGMENTS = np.array([[1] * 100 + [2] * 3 + [3] * 152 + [0], [1] * 130 + [0] * 126], np.int32)
CASES = [("gpu", (order,), False) for order in ("all", "up to", "from")]
CASES += [("tpu", ("all",), False), ("tpu", ("up to",), True), ("tpu", ("from",), True)]
CASES += [("tpu", ("before", "after"), False)]


def with_gradients(orders, zero_slot, kernel, dtype=jnp.float32):
    random, pattern = np.random.default_rng(0), Pattern(SEGMENTS, orders)
    query, weights = random.normal(size=(2, 2, 256, 2, 64)).astype(dtype)
    key, value = random.normal(size=(2, 2, 256 * len(orders), 2, 64)).astype(dtype)
    options = {"scale": 0.125, "zero_slot": zero_slot, "pattern": pattern, "kernel": kernel}

    def total(*inputs):
        mixed = attend(*inputs, pattern.visible(), **options)
        return (mixed * weights).sum(), mixed

    return jax.jit(jax.grad(total, (0, 1, 2), has_aux=True)).trace(query, key, value), (
        query,
        key,
        value,
    )


def computed(*arguments):
    traced, inputs = with_gradients(*arguments)
    assert ("pallas_call" in str(traced.jaxpr)) == (arguments[2] is not None)
    return jax.tree.map(np.float32, traced.lower().compile()(*inputs))


@pytest.mark.parametrize(("platform", "orders", "zero_slot"), CASES, ids=str)
def test_a_kernel_equals_the_plain_form_gradients_too(platform, orders, zero_slot):
    kernels = (Kernel(platform, interpret=True), None)
    found, expected = (computed(orders, zero_slot, kernel) for kernel in kernels)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), found, expected)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("order", ["all", "up to", "from"])
def test_this_accelerators_kernel_equals_the_plain_form(dtype, order):
    if (kernel := kernel_for(dtype)) is None:
        pytest.skip("no accelerator with a kernel")
    found, expected = (computed((order,), False, own, dtype) for own in (kernel, None))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=0.1), found, expected)


def test_the_tpu_kernel_lowers_for_a_tpu():
    traced, _ = with_gradients(("before", "after"), False, Kernel("tpu"), jnp.bfloat16)
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()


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
            put_batch(mesh, samples.packed(cloze.layout, texts, 128)),
            samples.row_keys(2),
        )

        def loss(params, inputs=inputs, cloze=cloze):
            return cloze.loss(params, *inputs, {})[0]["words"].total / 122

        params = jax.tree.map(lambda x: x / 2, samples.random_params(cloze))
        found.append(jax.jit(jax.value_and_grad(loss))(params))
    for own in found[1:]:
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), own, found[0])


@pytest.mark.parametrize(
    ("platform", "capability", "dtype", "expected"),
    [
        ("gpu", "7.0", jnp.float16, None),
        ("gpu", "9.0", jnp.bfloat16, "gpu"),
        ("gpu", "10.0", jnp.float32, None),
        ("tpu", None, jnp.bfloat16, "tpu"),
        ("cpu", None, jnp.bfloat16, None),
    ],
)
def test_a_kernel_is_chosen_only_where_the_device_has_it(platform, capability, dtype, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    assert getattr(kernel_for(dtype, device), "platform", None) == expected

"""These tests compile for GPUs that are not here. Mark them `cuda`, and run `make test-cuda`."""

import jax
import pytest

from clozejax.devices.targets import has_cuda_compiler


@pytest.fixture(scope="session", autouse=True)
def cuda_compiler():
    if not has_cuda_compiler():
        pytest.skip("needs the cuda12 extra")
    assert jax.config.jax_platforms == "cpu", "Set JAX_PLATFORMS=cpu."
    # XLA's warnings come only from a program that it really compiles.
    jax.config.update("jax_enable_compilation_cache", False)

import types

import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.data.buckets import Buckets
from clozejax.devices.mesh import arranged
from clozejax.devices.precision import compute_dtype
from clozejax.training.loss_scale import LossScale


def test_gpus_of_several_machines_keep_the_inner_axes_within_one():
    devices = [
        types.SimpleNamespace(platform="gpu", id=n, process_index=n // 4, slice_index=n // 4)
        for n in np.random.default_rng(0).permutation(16)
    ]
    hosts = np.vectorize(lambda device: device.process_index)(arranged(devices, [4, 2, 2]))
    np.testing.assert_array_equal(hosts.reshape(4, 4), [[host] * 4 for host in range(4)])


def test_a_host_may_hold_rows_with_gaps_between_them():
    batches = Buckets([4] * 5, lambda index, _: {"tokens": np.array(index + 1)}, 8, None)
    assert batches.at(0, (0, 1, 4, 5))["tokens"].tolist() == [1, 2, 5, 0]


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("cpu", "", "float32"),
        ("gpu", "7.0", "float16"),
        ("gpu", "10.0", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_precision_suits_the_device(platform, capability, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    assert compute_dtype("auto", device) == expected


def test_a_run_that_moves_to_float16_gets_a_scale_and_one_that_has_it_keeps_it():
    assert LossScale.create(jnp.bfloat16).replace(dynamic=True).resumed().value == 2**15
    assert LossScale.create(jnp.float16).adjusted(False).resumed().value == 2**14

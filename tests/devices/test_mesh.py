import functools
import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.devices.mesh import arranged, build_mesh, shardings
from clozejax.training.loss_scale import LossScale
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from tests import samples
from tests.training.test_step import trainer_of


def test_gpus_of_several_machines_keep_the_inner_axes_within_one():
    devices = [
        types.SimpleNamespace(platform="gpu", id=n, process_index=n // 4, slice_index=n // 4)
        for n in np.random.default_rng(0).permutation(16)
    ]
    hosts = np.vectorize(lambda device: device.process_index)(arranged(devices, [4, 2, 2]))
    np.testing.assert_array_equal(hosts.reshape(4, 4), [[host] * 4 for host in range(4)])


def test_a_host_may_hold_rows_with_gaps_between_them():
    batches = BucketedBatches([4] * 5, lambda index, _: {"tokens": np.array(index + 1)}, 8, None)
    assert batches.at(0, (0, 1, 4, 5))["tokens"].tolist() == [1, 2, 5, 0]


def test_given_weights_reach_the_devices_without_being_gathered_from_all_hosts(monkeypatch):
    trainer = trainer_of(samples.objective(samples.architecture(layers=1)))
    params = samples.random_params(trainer.problem)
    monkeypatch.setattr(jax, "device_put", None)
    jax.tree.map(np.testing.assert_array_equal, trainer.init(params).params, params)


@pytest.mark.ci
def test_each_device_does_its_share_of_muons_iteration_in_the_compute_precision(monkeypatch):
    if jax.device_count() == 1:
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "8")
        command = [sys.executable, "-m", "pytest", "-q", "-m", "ci", __file__, "-k", "muons"]
        subprocess.run(command, check=True)
        return

    mesh, random = build_mesh(2, 2, 2), np.random.default_rng(0)
    shapes = {"expand": (7, 16, 48), "contract": (7, 48, 16)}
    gradients = {x: {"kernel": random.normal(size=shapes[x]).astype("float32")} for x in shapes}
    template = shardings(mesh, gradients)

    def lowered(*where):
        muon = build_optimizer(OptimizerSettings("muon"), *where)
        update = jax.jit(
            lambda x: muon.update(x, muon.init(x), x)[0],
            in_shardings=(template,),
            out_shardings=template,
        )
        return update.lower(gradients)

    shared = lowered(jnp.float32, mesh).compile()
    # Two of the 14 matrices, whole.
    products = set(re.findall(r"= \w+\[([\d,]+)\]\S* dot\(", shared.as_text()))
    assert products == {"2,16,16", "2,16,48"}
    expected, narrow = lowered().compile()(gradients), lowered(jnp.float16, mesh)
    assert re.search(r"dot_general.*xf16>", narrow.as_text())
    for update, tolerance in ((shared, 1e-5), (narrow.compile(), 0.01)):
        close = functools.partial(np.testing.assert_allclose, atol=tolerance)
        jax.tree.map(close, update(gradients), expected)


def test_a_run_that_moves_to_float16_gets_a_scale_and_one_that_has_it_keeps_it():
    assert LossScale.create(jnp.bfloat16).replace(dynamic=True).resumed().value == 2**15
    assert LossScale.create(jnp.float16).adjusted(False).resumed().value == 2**14

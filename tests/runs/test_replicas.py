"""Checkpoints of a state whose replicas have drifted apart."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from clozejax.devices.mesh import build_mesh
from clozejax.errors import InputError
from clozejax.runs.checkpoint import Checkpoints
from clozejax.store.runs import _checkpoint_weights
from tests.runs.test_checkpoint import restore, save, state_of

pytestmark = [
    pytest.mark.ci,
    pytest.mark.skipif(
        jax.device_count() != 8, reason="test_meshes.py runs these on eight devices"
    ),
]
TABLE = np.random.default_rng(0).normal(size=(7, 8)).astype(np.float32)


def drifted(mesh, values, *axes):
    """All replicas but the first are one bit up in one number, and one bit down in another.

    So each replica has the same sum of bits, and a mixture of them need not.
    """
    sharding, shards, seen = NamedSharding(mesh, PartitionSpec(*axes)), [], set()
    for device, index in sharding.devices_indices_map(values.shape).items():
        shard = values[index].copy()
        if str(index) in seen:
            bits = shard.view(f"uint{8 * shard.itemsize}").reshape(-1)
            bits[0] += 1
            bits[-1] -= 1
        seen.add(str(index))
        shards.append(jax.device_put(shard, device))
    return jax.make_array_from_single_device_arrays(values.shape, sharding, shards)


@pytest.fixture
def state(tmp_path):
    mesh = build_mesh(2, 2, 2)
    params = {"embedding": drifted(mesh, TABLE, None, "fsdp"), "scale": drifted(mesh, TABLE[0])}
    carry = {"memory": drifted(mesh, TABLE.T.astype(jnp.bfloat16)[:, :6], ("data", "fsdp"))}
    replicated = jax.device_put(state_of(), NamedSharding(mesh, PartitionSpec()))
    state = replicated.replace(params=params, carry=carry)
    save(tmp_path, state)
    return state


def test_the_first_replica_is_what_resumes_and_what_is_loaded(state, tmp_path):
    restored = restore(tmp_path, state)
    for params in (restored.params, _checkpoint_weights(tmp_path / "checkpoints/1")):
        np.testing.assert_array_equal(params["embedding"], TABLE)
        np.testing.assert_array_equal(params["scale"], TABLE[0])
    assert (restored.carry["memory"] == TABLE.T.astype(jnp.bfloat16)[:, :6]).all()


def test_one_bit_between_the_arrays_and_their_checksums_is_still_damage(state, tmp_path):
    path = tmp_path / "checkpoints/1/progress/metadata"
    path.write_text(json.dumps({k: x ^ 1 for k, x in json.loads(path.read_text()).items()}))
    abstract = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )
    assert Checkpoints(tmp_path, 0).read(1, abstract) is None
    with pytest.raises(InputError, match="damaged"):
        _checkpoint_weights(tmp_path / "checkpoints/1")

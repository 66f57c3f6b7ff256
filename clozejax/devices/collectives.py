"""Explicit collectives, for where the compiler would send more between devices, or wait longer."""

import functools
import itertools
import math
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax.devices.mesh import AXES
from clozejax.devices.targets import GPUS_PER_MACHINE
from clozejax.layers.architecture import PyTree

# A prime near 2**32 over the golden ratio, the usual multiplier for hashing.
_SCRAMBLER = np.uint32(0x9E3779B1)

_OVERLAP = "xla_gpu_enable_latency_hiding_scheduler"


def compiler_options(mesh: Mesh) -> dict[str, bool]:
    """Asks XLA to overlap communication with compute, as it does by default only from Hopper on."""
    on_gpus = mesh.size > 1 and mesh.devices.flat[0].platform == "gpu"
    if not on_gpus or _OVERLAP in os.environ.get("XLA_FLAGS", ""):
        return {}
    return {_OVERLAP: True}


def has_whole_replicas(mesh: Mesh) -> bool:
    """Says whether there are several devices, each with a whole copy of the model."""
    return mesh.size == mesh.shape["data"] > 1


def per_replica(
    mesh: Mesh, function: Callable[..., PyTree], in_specs: PyTree, out_specs: PyTree
) -> Callable[..., PyTree]:
    """Runs a function on each data-parallel replica, with no communication but its own.

    The model must not be sharded: mapping only `data` of such a mesh can abort XLA's partitioner.
    """
    assert has_whole_replicas(mesh)
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def shard_over_devices(
    mesh: Mesh,
    function: Callable[[jax.Array], jax.Array],
    matrices_NSL: jax.Array,
    axes: tuple[str | None, ...],
) -> jax.Array:
    """Applies a function of whole matrices to a stack of them, which it splits over the devices.

    `axes` names the mesh axes that shard the matrices' rows and columns, before and after. Each
    machine repeats the work, which is quicker than sending the results between machines.
    """
    shards = dict(mesh.shape)
    inner = shards["fsdp"] * shards["tensor"]
    shards["data"] = math.gcd(shards["data"], max(GPUS_PER_MACHINE // inner, 1))
    # Devices along these axes hold the same numbers, so each just picks its part of the stack.
    replicated = [axis for axis in AXES if axis not in axes and shards[axis] > 1]
    sharded = [(axis, dimension) for dimension, axis in enumerate(axes, 1) if axis]

    def on_device(x: jax.Array) -> jax.Array:
        for axis in replicated:
            parts = x.reshape(shards[axis], -1, *x.shape[1:])
            x = parts[jax.lax.axis_index(axis) % shards[axis]]
        for axis, dimension in sharded:
            x = jax.lax.all_to_all(x, axis, 0, dimension, tiled=True)
        x = function(x)
        for axis, dimension in reversed(sharded):
            x = jax.lax.all_to_all(x, axis, dimension, 0, tiled=True)
        for axis in reversed(replicated):
            groups = np.arange(mesh.shape[axis]).reshape(-1, shards[axis]).tolist()
            x = jax.lax.all_gather(x, axis, axis_index_groups=groups, tiled=True)
        return x

    count, spec = len(matrices_NSL), PartitionSpec(None, *axes)
    padded_NSL = jnp.pad(matrices_NSL, [(0, -count % math.prod(shards.values())), (0, 0), (0, 0)])
    shared = jax.shard_map(on_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return shared(padded_NSL)[:count]


def _replica_axes(sharding: jax.sharding.Sharding) -> tuple[str, ...]:
    """Returns the mesh axes along which several devices hold the same shard."""
    if not isinstance(sharding, NamedSharding):
        return ()
    used = jax.tree.leaves(tuple(sharding.spec))
    return tuple(x for x, size in sharding.mesh.shape.items() if size > 1 and x not in used)


def _bits(array: jax.Array) -> jax.Array:
    return array.view(f"uint{8 * array.itemsize}").astype(jnp.uint32)


def _on_each_shard(
    function: Callable[[jax.Array], jax.Array], sharding: NamedSharding, out_spec: PartitionSpec
) -> Callable[[jax.Array], jax.Array]:
    return jax.shard_map(
        function, mesh=sharding.mesh, in_specs=sharding.spec, out_specs=out_spec, check_vma=False
    )


@functools.partial(jax.jit, static_argnums=1)
def _replicas_differ(
    arrays: list[jax.Array], shardings: tuple[NamedSharding, ...]
) -> list[jax.Array]:
    """Compares hashes of the replicas, so that the devices send and hold next to nothing."""

    def differs(sharding: NamedSharding, shard: jax.Array) -> jax.Array:
        # Each element is scrambled with its index, so that opposite changes do not cancel.
        mixed = _bits(shard).ravel() + jnp.arange(shard.size, dtype=jnp.uint32) * _SCRAMBLER
        for _ in range(2):
            mixed = (mixed ^ (mixed >> 16)) * _SCRAMBLER
        hashed, axes = mixed.sum(dtype=jnp.uint32), _replica_axes(sharding)
        is_other = hashed != jax.lax.pmax(hashed, axes)
        return jax.lax.psum(is_other.astype(jnp.int32), sharding.mesh.axis_names) > 0

    return [
        _on_each_shard(functools.partial(differs, sharding), sharding, PartitionSpec())(array)
        for array, sharding in zip(arrays, shardings, strict=True)
    ]


@functools.partial(jax.jit, static_argnums=1)
def _first_replica(array: jax.Array, sharding: NamedSharding) -> jax.Array:
    axes = _replica_axes(sharding)

    def first(shard: jax.Array) -> jax.Array:
        bits = jax.lax.psum(jnp.where(jax.lax.axis_index(axes) == 0, _bits(shard), 0), axes)
        return bits.astype(f"uint{8 * shard.itemsize}").view(shard.dtype)

    return _on_each_shard(first, sharding, sharding.spec)(array)


def with_equal_replicas(tree: PyTree) -> PyTree:
    """Gives all replicas of each array the bits of the first. All hosts must call it.

    Replicas drift apart where each computes a result for itself that its device does not repeat
    bit for bit, such as a scatter on a GPU. Only the arrays that have drifted are copied.
    """
    arrays, structure = jax.tree.flatten(tree)
    if replicated := {at: x for at, x in enumerate(arrays) if _replica_axes(x.sharding)}:
        shardings = tuple(x.sharding for x in replicated.values())
        differ = jax.device_get(_replicas_differ(list(replicated.values()), shardings))
        for at in itertools.compress(replicated, differ):
            arrays[at] = _first_replica(arrays[at], arrays[at].sharding)
    return jax.tree.unflatten(structure, arrays)

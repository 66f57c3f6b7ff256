"""Explicit collectives, for where the compiler would send more between devices, or wait longer."""

import math
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from clozejax.devices.mesh import AXES
from clozejax.devices.targets import GPUS_PER_MACHINE
from clozejax.layers.architecture import PyTree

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

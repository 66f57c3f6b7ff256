"""Data parallelism for inference: each local device has the weights, and a shard of the batch.

Every device runs the one-device program on its own shard, so the devices exchange nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from clozejax.layers.architecture import Batch, Params, PyTree

_AXIS = "data"
ROWS, WHOLE = PartitionSpec(_AXIS), PartitionSpec()


class Program(NamedTuple):
    """A jitted `function(*static, params, batch)`, all of whose outputs have the batch axis first.

    Unlike a `functools.partial` it compares by value, so that equal programs are compiled once.
    """

    function: Callable[..., PyTree]
    static: tuple[Any, ...] = ()

    def __call__(self, params: Params, batch: Batch) -> PyTree:
        return self.function(*self.static, params, batch)


def replica_mesh(devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Makes a mesh with one axis, by default of all the devices of this process."""
    return Mesh(devices or jax.local_devices(), (_AXIS,), axis_types=(AxisType.Auto,))


def replicate(mesh: Mesh, params: Params) -> Params:
    """Gives each device a copy of the weights."""
    if mesh.size == 1:
        return params
    return jax.device_put(params, NamedSharding(mesh, WHOLE))


@functools.partial(jax.jit, static_argnums=(0, 1))
def sharded_call(mesh: Mesh, program: Program, params: Params, batch: Batch) -> PyTree:
    """Runs the program on each device's shard of the batch."""
    sharded = jax.shard_map(
        program.__call__, mesh=mesh, in_specs=(WHOLE, ROWS), out_specs=ROWS, check_vma=False
    )
    return sharded(params, batch)


def run_on_replicas(mesh: Mesh, program: Program, params: Params, batch: Batch) -> PyTree:
    """Runs the program on a batch from the host, whose size must be a multiple of the mesh's."""
    if mesh.size == 1:
        return program(params, batch)
    return sharded_call(mesh, program, params, jax.device_put(batch, NamedSharding(mesh, ROWS)))

"""The device mesh, and the table of rules that shards a training state over it."""

import functools
import math
import re
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from clozejax.errors import InputError, config_key
from clozejax.layers.architecture import Batch, PyTree

AXES = ("data", "fsdp", "tensor")
ROWS = PartitionSpec(("data", "fsdp"))

# The first pattern that matches a path shards the array's last axes. An optimiser's moments have
# paths that end like their parameters', so they follow the same rules. The rest is replicated.
_RULES = [
    (r"(query|key|value|distance|expand|linear)/kernel$", ("fsdp", "tensor")),
    (r"(output|contract)/kernel$", ("tensor", "fsdp")),
    (r"kernel$", ("fsdp", None)),
    (r"embedding$", ("tensor", "fsdp")),
]


def axis_sizes(data: int, fsdp: int, tensor: int, devices: int = 0) -> dict[str, int]:
    """Returns the size of each mesh axis. One may be -1, and takes the devices that are left."""
    devices = devices or jax.device_count()
    fixed = math.prod(size for size in (data, fsdp, tensor) if size > 0)
    sizes = [size if size > 0 else devices // fixed for size in (data, fsdp, tensor)]
    if math.prod(sizes) != devices:
        raise InputError(
            f"mesh.data={data}, mesh.fsdp={fsdp} and mesh.tensor={tensor} do not fit "
            f"{devices} device(s)."
        )
    return dict(zip(AXES, sizes, strict=True))


def arranged(devices: Sequence[jax.Device], sizes: Sequence[int]) -> np.ndarray:
    """Arranges a TPU slice by its topology, and other devices by host.

    The inner axes then stay within a machine.
    """
    one_slice = len({getattr(device, "slice_index", 0) for device in devices}) == 1
    if devices[0].platform == "tpu" and one_slice:
        return mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
    return np.array(ordered).reshape(sizes)


def build_mesh(data: int, fsdp: int, tensor: int, devices: Sequence[jax.Device] = ()) -> Mesh:
    """Arranges the given devices, or else all that JAX has."""
    devices = devices or jax.devices()
    sizes = axis_sizes(data, fsdp, tensor, len(devices))
    return Mesh(
        arranged(devices, list(sizes.values())), AXES, axis_types=(AxisType.Auto,) * len(AXES)
    )


def batch_shards(mesh: Mesh) -> int:
    """Returns the number of parts that a batch is split into."""
    return mesh.shape["data"] * mesh.shape["fsdp"]


def check_batch(mesh: Mesh, batch_size: int, accumulate: int) -> None:
    if batch_size % (batch_shards(mesh) * accumulate):
        raise InputError(
            f"train.batch_size={batch_size} must be a multiple of train.accumulate × mesh.data × "
            f"mesh.fsdp, which is {accumulate} × {mesh.shape['data']} × {mesh.shape['fsdp']} on "
            f"{mesh.size} device(s). Change {config_key('train.batch_size')} to such a multiple."
        )


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def shardings(mesh: Mesh, tree: PyTree) -> PyTree:
    """Returns a sharding for each array of a training state, or of its parameters."""

    def sharding(path: jax.tree_util.KeyPath, array: jax.Array) -> NamedSharding:
        name = path_name(path)
        if name.startswith("carry"):
            return NamedSharding(mesh, ROWS)
        axes = next((axes for pattern, axes in _RULES if re.search(pattern, name)), ())
        if len(axes) > array.ndim:
            axes = ()
        padded = (None,) * (array.ndim - len(axes)) + axes
        fitting = [
            axis if axis and size % mesh.shape[axis] == 0 else None
            for axis, size in zip(padded, array.shape, strict=True)
        ]
        if "fsdp" in axes and "fsdp" not in fitting:
            # The rule's own axis does not divide, so any free one that does will serve.
            for at in (-1, -2):
                if not fitting[at] and array.shape[at] % mesh.shape["fsdp"] == 0:
                    fitting[at] = "fsdp"
                    break
        return NamedSharding(mesh, PartitionSpec(*fitting))

    return jax.tree.map_with_path(sharding, tree)


def is_per_replica() -> bool:
    """Says whether the code being traced runs on one device's shard, within a `shard_map`."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def per_device(mesh: Mesh, kernel: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Shards an attention kernel over the batch and the heads, which the compiler cannot do."""

    def run(query_BLHE: jax.Array, *rest: jax.Array) -> jax.Array:
        if is_per_replica():
            return kernel(query_BLHE, *rest)
        batch = None if len(query_BLHE) % batch_shards(mesh) else ROWS[0]
        heads = None if query_BLHE.shape[2] % mesh.shape["tensor"] else "tensor"
        spec = PartitionSpec(batch, None, heads)
        inputs = (spec, spec, spec, PartitionSpec(batch))
        shared = jax.shard_map(kernel, mesh=mesh, in_specs=inputs, out_specs=spec, check_vma=False)
        return shared(query_BLHE, *rest)

    return run


def shard_batch_axis(mesh: Mesh, array: jax.Array) -> jax.Array:
    """Constrains an array to be sharded along the batch axis.

    Left alone, the compiler may shard activations as fsdp shards the weights that they meet.
    """
    if is_per_replica() or len(array) % batch_shards(mesh):
        return array
    rest = [PartitionSpec.UNCONSTRAINED if mesh.shape["tensor"] > 1 else None] * (array.ndim - 1)
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, PartitionSpec(*ROWS, *rest)))


def unshard_columns(mesh: Mesh, table_VD: jax.Array) -> jax.Array:
    """Constrains an embedding table so that no row of it is split between devices.

    Otherwise every device would fetch the whole batch's gradients, to add up its own columns.
    """
    if is_per_replica():
        return table_VD
    rows = None if len(table_VD) % mesh.shape["tensor"] else "tensor"
    return jax.lax.with_sharding_constraint(table_VD, NamedSharding(mesh, PartitionSpec(rows)))


def to_global_array(array: np.ndarray | jax.Array, sharding: NamedSharding) -> jax.Array:
    """Shards an array that every host has in full, without `device_put`'s gather from all hosts."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


@functools.cache
def local_batch_indices(mesh: Mesh, batch_size: int) -> tuple[int, ...]:
    """Returns the indices in a global batch that this host holds. On a TPU they have gaps."""
    held = NamedSharding(mesh, ROWS).addressable_devices_indices_map((batch_size,))
    return tuple(sorted({row for at in held.values() if at for row in range(batch_size)[at[0]]}))


def put_batch(mesh: Mesh, batch: dict[str, np.ndarray]) -> Batch:
    """Builds the global batch from this host's part of it."""
    sharding, shards = NamedSharding(mesh, ROWS), batch_shards(mesh)
    size = len(batch["tokens"]) * shards // len(local_batch_indices(mesh, shards))
    return {
        name: jax.make_array_from_process_local_data(sharding, x, (size, *x.shape[1:]))
        for name, x in batch.items()
    }

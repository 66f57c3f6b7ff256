"""Decides how a run is computed on these devices: its precision, sharding and attention kernel."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from clozejax.devices import hosts, kernels
from clozejax.devices.mesh import (
    axis_sizes,
    batch_shards,
    build_mesh,
    per_device,
    shard_batch_axis,
    unshard_columns,
)
from clozejax.devices.precision import compute_dtype
from clozejax.layers.architecture import Architecture, Execution
from clozejax.layers.fused import Kernel

log = logging.getLogger(__name__)


def agreed_dtype(precision: str) -> jnp.dtype:
    """Returns the dtype that `train.precision` means on all hosts, or float32 if they differ."""
    names = set(hosts.gather(compute_dtype(precision).name))
    return jnp.dtype(names.pop() if len(names) == 1 else "float32")


def _test_kernel(dtype: jnp.dtype, config: Architecture, length: int) -> tuple[Kernel | None, str]:
    """Returns this host's kernel for the model, if it has one, and what its trial found wrong."""
    kernel = kernels.kernel_for(dtype)
    if kernel is None:
        return None, ""
    widths = [width for width in kernels.head_widths(config) if width in kernel.widths]
    faults = [
        f"{kernel.name} attention failed its trial: {fault}"
        for width in widths
        if (fault := kernels.trial(kernel, dtype, width, length, config.zero_slot))
    ]
    return kernel if widths else None, max(faults, default="")


def tested_kernel(dtype: jnp.dtype, config: Architecture, length: int) -> tuple[Kernel | None, str]:
    """Returns the fused kernel if it passes its trial on every host, and otherwise any fault."""
    kernel, fault = _test_kernel(dtype, config, length)
    verdicts = hosts.gather((kernel is not None, fault))
    fault = max(fault for _, fault in verdicts)
    return kernel if all(has for has, _ in verdicts) and not fault else None, fault


@functools.cache
def inference_kernel(dtype: jnp.dtype, config: Architecture, length: int) -> Kernel | None:
    """Gives the devices' kernel if it passes its trial here. No other host is waited for."""
    kernel, fault = _test_kernel(dtype, config, length)
    if fault:
        log.warning("Using plain attention, since %s", fault)
        return None
    return kernel


@functools.cache
def on_mesh(execution: Execution, mesh: Mesh) -> Execution:
    """Adds a mesh's sharding constraints. It is cached so that equal settings stay equal."""
    if mesh.size == 1:
        return execution
    kernel, sharded = execution.kernel, functools.partial(per_device, mesh)
    return dataclasses.replace(
        execution,
        shards=batch_shards(mesh),
        shard_batch_axis=functools.partial(shard_batch_axis, mesh),
        unshard_columns=functools.partial(unshard_columns, mesh),
        kernel=kernel and dataclasses.replace(kernel, per_device=sharded),
    )


def execution_for(
    *,
    precision: str,
    mesh_sizes: Sequence[int],
    remat: bool,
    unroll: bool,
    loss_chunks: int,
    fused: bool,
    architecture: Architecture,
    length: int,
    devices: int = 0,
) -> Execution:
    """Chooses the execution settings for the devices here. All hosts must call it.

    `mesh_sizes` are those of data, fsdp and tensor, and `length` is the longest sequence length. To
    plan for other hardware, give its number of `devices`.
    """
    sizes = axis_sizes(mesh_sizes[0], mesh_sizes[1], mesh_sizes[2], devices)
    dtype, kernel = agreed_dtype(precision), None
    if fused and not devices:
        kernel, fault = tested_kernel(dtype, architecture, length)
        if fault:
            log.warning("Training with plain attention, since %s", fault)
    shards = sizes["data"] * sizes["fsdp"]
    execution = Execution(dtype, remat, unroll, loss_chunks, shards, kernel=kernel)
    if devices not in (0, jax.device_count()):
        return execution
    return on_mesh(execution, build_mesh(sizes["data"], sizes["fsdp"], sizes["tensor"]))

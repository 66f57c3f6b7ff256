"""Passes values between the processes of a run. With one process, every call returns at once.

Values pass through the coordinator, not the devices, so a host may wait for hours while another
tokenises. All hosts must make the same calls in the same order. The leader is process 0.
"""

import itertools
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from clozejax.layers.architecture import PyTree

Value = TypeVar("Value")

_rounds = itertools.count()


def coordinator() -> Any:
    import orbax.checkpoint as ocp

    return ocp.multihost.get_jax_distributed_client()


def is_leader() -> bool:
    return jax.process_index() == 0


def gather(value: Value) -> list[Value]:
    """Returns every host's JSON value, in the hosts' order, once all have made this call."""
    return gather_by_id(value, jax.process_index(), jax.process_count())


def gather_by_id(value: Value, process_id: int, processes: int) -> list[Value]:
    """Does what `gather` does, without making JAX set up its devices."""
    if processes == 1:
        return [value]
    client, number, pause = coordinator(), next(_rounds), 0.002
    client.key_value_set(f"clozejax/{number}/{process_id:06}", json.dumps(value))
    while len(posted := client.key_value_dir_get(f"clozejax/{number}/")) < processes:
        time.sleep(pause := min(2 * pause, 0.5))
    if process_id == 0 and number:
        # All hosts are here, so all have read the round before.
        client.key_value_delete(f"clozejax/{number - 1}/")
    return [json.loads(text) for _, text in sorted(posted)]


def from_leader(work: Callable[[], Value]) -> Value:
    """Runs `work` on the leader only. The others wait for it, and get its JSON result."""
    result: Any = work() if is_leader() else None
    return gather(result)[0]


def on_leader(tree: PyTree) -> PyTree:
    """Gathers sharded arrays, one at a time, into NumPy arrays on the leader. Others get None."""

    def gathered(array: jax.Array) -> np.ndarray | None:
        if not array.is_fully_addressable:
            sharding: Any = array.sharding
            replicated = NamedSharding(sharding.mesh, PartitionSpec())
            array = jax.jit(_identity, out_shardings=replicated)(array)
        return np.asarray(array) if is_leader() else None

    return jax.tree.map(gathered, tree)


def _identity(array: jax.Array) -> jax.Array:
    return array

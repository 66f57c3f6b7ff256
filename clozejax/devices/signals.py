"""Turns SIGTERM and Ctrl-C into a request to stop, which the loop answers between two steps."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax.devices import hosts
from clozejax.errors import Stopped


def _on_any_host(requested: threading.Event, mesh: Mesh) -> Callable[[], bool]:
    """Returns a function that says whether any host was asked to stop.

    Each call returns the result of the call before it, so that no host waits for the devices.
    """
    ballots = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    count = jax.jit(jnp.max, out_shardings=NamedSharding(mesh, PartitionSpec()))
    votes = []

    def vote() -> bool:
        local_votes = np.full(jax.local_device_count(), requested.is_set(), np.int32)
        votes.append(count(jax.make_array_from_process_local_data(ballots, local_votes)))
        return len(votes) > 1 and bool(votes.pop(0))

    return vote


@contextlib.contextmanager
def stop_requests(mesh: Mesh) -> Iterator[Callable[[], bool]]:
    """Gives a function to call once a step. It turns true on all hosts at the same step.

    A request that comes after the last call is answered once the work inside is done.
    """
    requested = threading.Event()
    # Only the main thread may set handlers, and only it receives signals.
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
    before = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested.is_set if jax.process_count() == 1 else _on_any_host(requested, mesh)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if any(hosts.gather(requested.is_set())):
        raise Stopped("Stopped just as a run finished. Run it again to go on.")

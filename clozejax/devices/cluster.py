"""Joining the other processes of a run, and leaving with them however it ends."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import jax
from jaxlib import _jax

from clozejax.data.cache import cache_root
from clozejax.devices import hosts
from clozejax.errors import EXIT_FAILED, EXIT_STOPPED, InputError, explain

log = logging.getLogger(__name__)

_FAILURE = "clozejax-failure/"
# Hosts start, and restart, minutes apart.
_JOINING_SECONDS = 900
_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Without a coordinator, JAX finds the others through Slurm or the cloud."""

    coordinator: str | None
    processes: int | None
    process_id: int | None
    timeout: int


def _connect(cluster: Cluster) -> None:
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    if cluster.coordinator:
        host = cluster.coordinator.rpartition(":")[0].strip("[]")
        if cluster.process_id == 0 or host.startswith(("127.", "localhost", "::1")):
            # CPUs talk through Gloo, which JAX would bind to whatever the machine's name means.
            connect = functools.partial(_jax.make_gloo_tcp_collectives, hostname=host)
            _jax.make_gloo_tcp_collectives = connect
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.processes,
            cluster.process_id,
            cluster_detection_method="deactivate" if cluster.coordinator else None,
            coordinator_bind_address=cluster.coordinator,
            initialization_timeout=_JOINING_SECONDS,
            heartbeat_timeout_seconds=cluster.timeout,
            shutdown_timeout_seconds=cluster.timeout,
        )
    except ValueError as error:
        raise InputError(
            f"JAX found no cluster here ({error}) Name one with --coordinator HOST:PORT "
            "--num-processes N --process-id I."
        ) from None


def _leave(code: int, message: str) -> NoReturn:
    """At once: an orderly exit would wait for hosts that are stuck in a collective."""
    log.error("%s", message)
    sys.stderr.flush()
    if hosts.is_leader():
        # The coordinator goes with this process, and the others must first read why.
        time.sleep(4 * _POLL_SECONDS)
    os._exit(code)


def _watch(finished: threading.Event) -> None:
    """Ends this process when another has failed, whatever the main thread is waiting for."""
    with contextlib.suppress(RuntimeError):  # JAX itself reports a coordinator that has gone.
        while not finished.wait(_POLL_SECONDS):
            for _, failure in hosts.coordinator().key_value_dir_get(_FAILURE)[:1]:
                index, code, message = json.loads(failure)
                if not finished.is_set():
                    _leave(code, f"{message} (on host {index})")


@contextlib.contextmanager
def joined(cluster: Cluster, workdir: Path) -> Iterator[None]:
    """If one process fails inside, all of them exit with its message and its code."""
    if jax.config.jax_compilation_cache_dir == str(cache_root() / "compiled"):  # type: ignore[attr-defined]
        # GPUs tune their kernels together, so either all hosts must find a program or none.
        jax.config.update("jax_compilation_cache_dir", str(workdir / "compiled"))
    _connect(cluster)
    if not hosts.is_leader():
        logging.getLogger("clozejax").setLevel(logging.ERROR)
    log.info("%d processes, %d devices.", jax.process_count(), jax.device_count())
    finished = threading.Event()
    threading.Thread(target=_watch, args=(finished,), daemon=True).start()
    try:
        yield
        hosts.gather(None)
    except BaseException as error:
        finished.set()
        if (explained := explain(error)) is None:
            log.exception("failed:")
        # Among many devices one may break, and a restart can get another.
        code = EXIT_STOPPED if isinstance(error, jax.errors.JaxRuntimeError) else EXIT_FAILED
        code, message = explained or (code, f"failed: {error!r:.200}")
        with contextlib.suppress(RuntimeError):
            index = jax.process_index()
            failure = json.dumps([index, code, message])
            hosts.coordinator().key_value_set(f"{_FAILURE}{index}", failure)
        _leave(code, message)
    finished.set()

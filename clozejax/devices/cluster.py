"""Starts and ends multi-host runs, so that when one process fails, all exit with its message."""

import contextlib
import dataclasses
import importlib
import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jax

from clozejax.devices import hosts
from clozejax.disk.cache import cache_root
from clozejax.disk.nfs import refresh
from clozejax.errors import EXIT_FAILED, InputError, explain

log = logging.getLogger(__name__)

_FAILURE = "clozejax-failure/"
# Hosts start, and restart, minutes apart.
_JOINING_SECONDS = 900
_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Cluster:
    """How to reach the other processes. With no coordinator, JAX asks Slurm or the cloud."""

    coordinator: str | None
    processes: int | None
    process_id: int | None
    timeout: int


def _bind_gloo(host: str) -> None:
    """Binds Gloo, the CPUs' collectives library, to `host` instead of the machine's name.

    There is no public setting for that. If jaxlib's private names change, its own choice stands.
    """
    with contextlib.suppress(ImportError, AttributeError):
        library: Any = importlib.import_module("jaxlib._jax")
        make = library.make_gloo_tcp_collectives

        def bound(*arguments: Any, **options: Any) -> Any:
            try:
                return make(*arguments, **{"hostname": host} | options)
            except TypeError:
                return make(*arguments, **options)

        library.make_gloo_tcp_collectives = bound


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Returns this Slurm task's share of the visible GPUs. JAX alone would take only one."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    counts = environment.get("SLURM_STEP_TASKS_PER_NODE")
    if not (visible and counts) or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    # As in 2(x3),1 for three nodes of two tasks and a fourth of one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    gpus, tasks = len(visible.split(",")), by_node[int(environment.get("SLURM_NODEID", 0))]
    if "SLURM_GPUS_PER_TASK" in environment or gpus < tasks:
        # Slurm has shown each task only its own.
        return list(range(gpus))
    share, rank = gpus // tasks, int(environment.get("SLURM_LOCALID", 0))
    return list(range(rank * share, (rank + 1) * share))


def _share_compilations(workdir: Path | None) -> None:
    """Moves the compilation cache into the workdir, which all hosts share.

    GPUs autotune their kernels together, so either all hosts must find a program or none.
    """
    if jax.config.jax_compilation_cache_dir == str(cache_root() / "compiled"):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", workdir and str(workdir / "compiled"))
        if workdir:
            refresh(workdir / "compiled")
    if "://" in (jax.config.jax_compilation_cache_dir or ""):  # type: ignore[attr-defined]
        # XLA would keep what it has tuned in there too, but writes only to local paths.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _connect(cluster: Cluster) -> None:
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    if cluster.coordinator:
        host = cluster.coordinator.rpartition(":")[0].strip("[]")
        if cluster.process_id == 0 or host.startswith(("127.", "localhost", "::1")):
            _bind_gloo(host)
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.processes,
            cluster.process_id,
            local_device_ids=None if cluster.coordinator else slurm_gpus(os.environ),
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


def _exit_now(code: int, message: str) -> NoReturn:
    """Exits at once, since an orderly exit would wait for hosts that are stuck in a collective."""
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
            failures = hosts.coordinator().key_value_dir_get(_FAILURE)
            if failures and not finished.is_set():
                index, code, message = json.loads(failures[0][1])
                _exit_now(code, f"{message} (on host {index})")


@contextlib.contextmanager
def joined(cluster: Cluster, workdir: Path | None) -> Iterator[None]:
    """Joins the cluster. If one process fails inside, all exit with its message and its code."""
    _share_compilations(workdir)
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
        code, message = explained or (EXIT_FAILED, f"failed: {error!r:.200}")
        with contextlib.suppress(RuntimeError):
            index = jax.process_index()
            failure = json.dumps([index, code, message])
            hosts.coordinator().key_value_set(f"{_FAILURE}{index}", failure)
        _exit_now(code, message)
    finished.set()

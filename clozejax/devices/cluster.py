"""Starts and ends multi-host runs, so that when one process fails, all exit with its message."""

import contextlib
import dataclasses
import importlib
import ipaddress
import itertools
import json
import logging
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jax

from clozejax.devices import hosts
from clozejax.devices.backends import chosen_platforms, keep_cpu_backend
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


def _host_of(coordinator: str) -> str:
    return coordinator.rpartition(":")[0].strip("[]")


def _addresses(host: str) -> list[str]:
    """Returns a name's IP addresses on this machine: IPv4 before IPv6, and loopback last."""
    try:
        resolved = [str(x[4][0]) for x in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except socket.gaierror:
        return []
    return sorted(resolved, key=lambda address: (_is_loopback(address), ":" in address))


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _bind_address(coordinator: str) -> str | None:
    """Returns where the coordinator listens. None leaves that to JAX, which takes all interfaces.

    Debian and Ubuntu map a machine's own name to 127.0.1.1, which other machines cannot reach.
    """
    host = _host_of(coordinator)
    addresses = _addresses(host)
    means_loopback = host in addresses or host.rstrip(".").rpartition(".")[2] == "localhost"
    if addresses and _is_loopback(addresses[0]) and not means_loopback:
        return None
    return coordinator


def _own_address(coordinator: str, process_id: int, processes: int) -> str | None:
    """Returns the address at which the other processes reach this one. All must call it.

    It is that of the interface which leads to the coordinator, as the other machines know it.
    """
    addresses = _addresses(_host_of(coordinator))
    known = hosts.gather_by_id(addresses[:1], process_id, processes)
    if not (target := min(itertools.chain(*known), key=_is_loopback, default=None)):
        return None
    family = socket.AF_INET6 if ":" in target else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        # This only chooses a route, and sends nothing.
        probe.connect((target, int(coordinator.rpartition(":")[2])))
        return probe.getsockname()[0]
    return None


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
    if "tpu" in chosen_platforms():
        # For `_runs_the_coordinator`.
        keep_cpu_backend()
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.processes,
            cluster.process_id,
            local_device_ids=None if cluster.coordinator else slurm_gpus(os.environ),
            cluster_detection_method="deactivate" if cluster.coordinator else None,
            coordinator_bind_address=cluster.coordinator and _bind_address(cluster.coordinator),
            initialization_timeout=_JOINING_SECONDS,
            heartbeat_timeout_seconds=cluster.timeout,
            shutdown_timeout_seconds=cluster.timeout,
        )
    except ValueError as error:
        raise InputError(
            f"JAX found no cluster here ({error}) Name one with --coordinator HOST:PORT "
            "--num-processes N --process-id I."
        ) from None
    if cluster.coordinator and cluster.processes:
        address = _own_address(cluster.coordinator, cluster.process_id or 0, cluster.processes)
        if address:
            _bind_gloo(address)


def _runs_the_coordinator() -> bool:
    """Says whether this is the process that joined with the id 0.

    A TPU numbers its processes by their place in the slice, so that need not be the leader. The CPU
    backend keeps the ids that they joined with.
    """
    try:
        return jax.process_index("cpu") == 0
    except RuntimeError:  # JAX_PLATFORMS names only GPUs, which keep those ids too.
        return hosts.is_leader()


def _exit_now(code: int, message: str) -> NoReturn:
    """Exits at once, since an orderly exit would wait for hosts that are stuck in a collective."""
    log.error("%s", message)
    sys.stderr.flush()
    if _runs_the_coordinator():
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

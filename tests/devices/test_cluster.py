"""What a process settles before it joins the others. Nothing here connects to anything."""

import socket
import sys
import types
from unittest import mock

import jax
import pytest

from clozejax.devices import cluster
from clozejax.disk.cache import cache_root
from clozejax.disk.paths import as_path

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_NODEID": "1"}


@pytest.mark.parametrize(
    ("tasks", "rank", "environment", "expected"),
    [
        ("1(x2)", 0, FOUR, [0, 1, 2, 3]),
        ("4(x2)", 2, FOUR, [2]),
        ("1,2(x3)", 1, FOUR, [2, 3]),
        ("4", 3, {"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ("2(x2)", 1, FOUR | {"SLURM_GPUS_PER_TASK": "4"}, [0, 1, 2, 3]),
        ("1(x2)", 0, FOUR | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ("1(x2)", 0, {}, None),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_nodes_gpus(
    tasks, rank, environment, expected, monkeypatch
):
    given = {}
    step = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(rank)}
    monkeypatch.setattr(cluster, "os", types.SimpleNamespace(environ=environment | step))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    cluster._connect(cluster.Cluster(None, None, None, 100))
    assert given["local_device_ids"] == expected


@pytest.mark.parametrize(
    ("before", "workdir", "after", "tuning"),
    [
        (None, "gs://bucket/run", "gs://bucket/run/compiled", "none"),
        (None, "/shared/run", "/shared/run/compiled", None),
        ("gs://bucket/own", "/shared/run", "gs://bucket/own", "none"),
    ],
)
def test_xla_is_never_asked_to_write_to_a_bucket(before, workdir, after, tuning, monkeypatch):
    config = types.SimpleNamespace(
        jax_compilation_cache_dir=before or str(cache_root() / "compiled")
    )
    config.update = lambda name, value: setattr(config, name, value)
    monkeypatch.setattr(cluster, "jax", types.SimpleNamespace(config=config))
    cluster._share_compilations(as_path(workdir))
    assert config.jax_compilation_cache_dir == after
    assert getattr(config, "jax_persistent_cache_enable_xla_caches", None) == tuning
    assert "jax_persistent_cache_enable_xla_caches" in jax.config.values


@pytest.mark.parametrize(
    ("make", "expected"),
    [(lambda client, hostname=None: hostname, "127.0.0.1"), (lambda client: "own", "own")],
)
def test_gloo_is_bound_to_the_address_only_while_jaxlib_allows_that(make, expected, monkeypatch):
    library = types.SimpleNamespace(make_gloo_tcp_collectives=make)
    for stand_in in (None, types.SimpleNamespace(), library):
        monkeypatch.setitem(sys.modules, "jaxlib._jax", stand_in)
        cluster._bind_gloo("127.0.0.1")
    assert library.make_gloo_tcp_collectives(client=0) == expected


@pytest.fixture
def names(monkeypatch):
    """The machine's own table of names. Nothing is looked up elsewhere."""
    table = {"node": "127.0.1.1", "other": "192.0.2.7", "localhost": "127.0.0.1"}

    def getaddrinfo(host, *_, **__):
        if host == "unknown":
            raise socket.gaierror
        return [(None, None, None, "", (table.get(host, host), 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@pytest.mark.parametrize(
    "host", ["node", "other", "localhost", "127.0.0.1", "[::1]", "192.0.2.7", "unknown"]
)
def test_the_coordinator_listens_on_loopback_only_when_it_is_told_to(host, names, monkeypatch):
    given = {}
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    monkeypatch.setattr(cluster, "_own_address", lambda *_: None)
    cluster._connect(cluster.Cluster(f"{host}:1234", 2, 0, 100))
    assert given["coordinator_bind_address"] == (None if host == "node" else f"{host}:1234")


@pytest.mark.parametrize("as_the_other_has_it", ["192.0.2.7", "127.0.1.1"])
def test_gloo_takes_the_interface_that_other_machines_reach(
    as_the_other_has_it, names, monkeypatch
):
    probe = mock.MagicMock()
    route = probe.return_value.__enter__.return_value
    route.getsockname = lambda: (f"towards {route.connect.call_args[0][0][0]}", 0)
    monkeypatch.setattr(socket, "socket", probe)
    monkeypatch.setattr(cluster.hosts, "gather_by_id", lambda x, *_: [x, [as_the_other_has_it]])
    assert cluster._own_address("node:1234", 0, 2) == f"towards {as_the_other_has_it}"


@pytest.mark.parametrize(("on_the_tpu", "joined_as"), [(0, 3), (3, 0)])
def test_the_host_of_the_coordinator_is_the_last_to_exit(on_the_tpu, joined_as, monkeypatch):
    events = []
    monkeypatch.setattr(jax, "process_index", lambda x=None: joined_as if x else on_the_tpu)
    monkeypatch.setattr(
        cluster, "time", types.SimpleNamespace(sleep=lambda _: events.append("wait"))
    )
    monkeypatch.setattr(cluster, "os", types.SimpleNamespace(_exit=events.append))
    cluster._exit_now(2, "error")
    assert events == (["wait", 2] if joined_as == 0 else [2])

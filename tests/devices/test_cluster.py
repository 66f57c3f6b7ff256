"""What a process settles before it joins the others. Nothing here connects to anything."""

import sys
import types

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

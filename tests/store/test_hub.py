"""Fetching from a stand-in for the hub: when it fails, and when several hosts need one model."""

import concurrent.futures
import threading
import time
import types

import huggingface_hub.constants
import pytest

from clozejax.errors import InputError, Unavailable, explain
from clozejax.store.huggingface import hub
from clozejax.store.locate import open_model
from tests.store.hub_server import COMMIT, serving
from tests.store.test_folders import original  # noqa: F401

NAME = "hf:some/model"


@pytest.fixture
def server(original, tmp_path, monkeypatch):  # noqa: F811
    with serving(original[1]) as server:
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        # The client waits between its own retries.
        monkeypatch.setattr(time, "sleep", lambda _: None)
        yield server


def failure():
    with pytest.raises((InputError, OSError)) as raised:
        open_model(NAME)
    return explain(raised.value)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("where", [".", "/api/", "/tree/", "HEAD.*safetensors", "GET.*safetensors"])
def test_a_busy_hub_gives_the_code_for_a_restart_which_then_succeeds(server, where, status):
    server.faults = {where: status}
    code, message = failure()
    assert (code, str(status) in message) == (75, True), message
    server.faults = {}
    assert open_model(NAME).params


def test_a_model_that_the_cache_has_whole_shows_no_download(server, monkeypatch):
    open_model(NAME)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert open_model(NAME).params


def test_a_cached_model_loads_while_the_hub_is_down(server):
    open_model(NAME)
    server.faults = {".": 503}
    assert open_model(NAME).params


@pytest.mark.parametrize("status", [401, 403])
def test_a_private_or_gated_model_is_refused_with_the_advice_to_log_in(server, status):
    server.faults = {".": status}
    code, message = failure()
    assert code == 2 and "hf auth login" in message and "HF_TOKEN" in message


class PerHost(threading.local):
    """Stands for a module's dict, of which each process has its own."""

    def __init__(self):
        self.values = {}

    def __contains__(self, key):
        return key in self.values

    def __getitem__(self, key):
        return self.values[key]

    def __setitem__(self, key, value):
        self.values[key] = value


@pytest.fixture
def on_hosts(server, tmp_path, monkeypatch):
    """Loads the model in a thread for each process, which has the cache of its machine."""

    def run(machines):
        here, posted = threading.local(), [None] * len(machines)
        barrier = threading.Barrier(len(machines), timeout=30)

        def gather(value):
            posted[here.index] = value
            barrier.wait()
            values = list(posted)
            barrier.wait()
            return values

        def with_own_cache(function):
            return lambda *x, **y: function(*x, **y, cache_dir=tmp_path / machines[here.index])

        for name in (
            *("hf_hub_download", "snapshot_download"),
            *("get_cached_repo_tree", "try_to_load_from_cache"),
        ):
            monkeypatch.setattr(
                huggingface_hub, name, with_own_cache(getattr(huggingface_hub, name))
            )
        process = {"process_count": lambda: len(machines), "process_index": lambda: here.index}
        for module in (hub, hub.hosts):
            monkeypatch.setattr(module, "jax", types.SimpleNamespace(**process))
        monkeypatch.setattr(hub.hosts, "gather", gather)
        monkeypatch.setattr(hub.platform, "node", lambda: machines[here.index])
        monkeypatch.setattr(hub, "_downloaded", PerHost())

        def load(index):
            here.index = index
            hub.download_on_all_hosts(NAME)
            return open_model(NAME)

        with concurrent.futures.ThreadPoolExecutor(len(machines)) as pool:
            loads = [pool.submit(load, index) for index in range(len(machines))]
        return [x.exception() or x.result() for x in loads]

    return run


def test_each_cache_is_filled_once_from_the_commit_that_the_leader_found(server, on_hosts):
    assert all(model.params for model in on_hosts("aabb"))
    weights = f"GET /some/model/resolve/{COMMIT}/model.safetensors"
    assert server.requests.count(weights) == 2
    assert sum("config.json" in x and "HEAD" in x and "/main/" in x for x in server.requests) == 1


def test_hosts_that_share_a_cache_ask_no_more_than_one_does(server, on_hosts, tmp_path):
    open_model(NAME)
    alone, server.requests = server.requests, []
    (tmp_path / "a").mkdir()
    (tmp_path / "b").symlink_to("a")
    assert all(model.params for model in on_hosts("abb"))
    assert sorted(server.requests) == sorted(alone)


def test_when_the_leader_finds_the_hub_busy_no_other_host_asks(server, on_hosts):
    server.faults = {".": 429}
    failure()
    alone, server.requests = server.requests, []
    assert [type(error) for error in on_hosts("abc")] == [Unavailable] * 3
    assert server.requests == alone

"""One holder at a time and no lock left for good, with `flock` and without it."""

import concurrent.futures
import errno
import os
import subprocess
import sys
import time

import pytest

from clozejax.disk import locks
from clozejax.disk.atomic import fill_once
from clozejax.errors import InputError, explain
from clozejax.runs.locks import locked

LEASE_SECONDS = 0.3


def without_flock(monkeypatch, code):
    """With no `code`, every call succeeds, as it does for two hosts whose locks are local."""

    def flock(*_):
        if code:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)


def make(folder, fill):
    fill_once(folder, fill, lambda x: (x / "done").exists(), resumes=False, private=False)


@pytest.mark.parametrize("code", ["works", errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, None])
def test_of_several_threads_one_fills_an_entry(tmp_path, monkeypatch, code):
    calls = []

    def fill(folder):
        calls.append(folder)
        time.sleep(0.05)
        (folder / "done").touch()

    if code != "works":
        without_flock(monkeypatch, code)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(make, [tmp_path / "entry"] * 3, [fill] * 3))
    assert len(calls) == 1
    assert sorted(os.listdir(tmp_path)) == ["entry", "entry.lock"]


@pytest.mark.parametrize("killed", ["here", "on another host", "before it wrote its name"])
def test_a_killed_holder_leaves_nothing_locked(tmp_path, short_lease, killed):
    program = f"""
import os, pathlib
from clozejax.disk import locks
locks.LEASE_SECONDS = {LEASE_SECONDS}
with locks.exclusive(pathlib.Path({str(tmp_path / "lock")!r})):
    os.kill(os.getpid(), 9)
"""
    marker = tmp_path / "lock.lease"
    if killed == "before it wrote its name":
        marker.touch()
    else:
        assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    if killed == "on another host":
        assert os.uname().nodename in marker.read_text()
        marker.write_text(marker.read_text().replace(f"={os.uname().nodename}", "=another"))
    start = time.monotonic()
    with locks.exclusive(tmp_path / "lock") as check_held:
        check_held()
    assert killed == "here" or time.monotonic() - start >= LEASE_SECONDS


def test_a_holder_that_was_taken_over_publishes_nothing_and_may_be_restarted(tmp_path):
    def fill(folder):
        (folder / "done").touch()
        (tmp_path / "entry.lock.lease").unlink()

    with pytest.raises(TimeoutError) as raised:
        make(tmp_path / "entry", fill)
    assert explain(raised.value)[0] == 75
    assert not (tmp_path / "entry").exists()


def test_a_workdir_without_flock_takes_one_run_at_a_time(tmp_path, monkeypatch):
    def second_run():
        with locked(tmp_path):
            return "ran"

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    without_flock(monkeypatch, errno.ENOLCK)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with locked(tmp_path), pytest.raises(InputError, match="Another run"):
            pool.submit(second_run).result()
        assert pool.submit(second_run).result() == "ran"


def test_a_thread_fills_a_private_entry_and_leaves_the_umask_alone(tmp_path):
    def fill(folder):
        assert folder.stat().st_mode & 0o077 == 0
        (folder / "done").touch()
        (tmp_path / "meanwhile").touch()

    (tmp_path / "before").touch()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(fill_once, tmp_path / "entry", fill, os.path.exists, False, True).result()
    assert (tmp_path / "entry/done").stat().st_mode & 0o077 == 0
    assert (tmp_path / "meanwhile").stat().st_mode == (tmp_path / "before").stat().st_mode

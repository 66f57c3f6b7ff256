"""A host finds what another has made, although it had looked for it before."""

import subprocess
import threading

import pytest

from clozejax.disk import nfs
from clozejax.disk.atomic import fill_once
from clozejax.runs import workdir
from tests.disk.nfs_client import remembering_absence
from tests.runs.test_checkpoint import restore, save, state_of


def on_another_host(*command):
    subprocess.run(command, check=True)


def test_a_new_workdir_is_seen_by_a_host_that_looked_too_early(tmp_path, monkeypatch):
    def from_leader(work):
        on_another_host("mkdir", "-p", tmp_path / "runs/new")
        on_another_host("touch", tmp_path / "runs/new/.probe")
        return str(tmp_path / "runs/new"), ".probe"

    told = []
    monkeypatch.setattr(workdir.hosts, "from_leader", from_leader)
    monkeypatch.setattr(workdir.hosts, "gather", lambda seen: told.append(seen) or [True, seen])
    with remembering_absence(tmp_path):
        workdir.Workdir(tmp_path / "runs/new").check_ours()
        workdir._check_shared(tmp_path / "runs/new")
    assert told == [True]


def test_a_checkpoint_that_was_once_absent_is_not_taken_for_damaged(tmp_path, monkeypatch):
    save(tmp_path / "elsewhere", state_of())
    monkeypatch.setattr("clozejax.runs.checkpoint.checkpoint_steps", lambda _: [1])
    with remembering_absence(tmp_path):
        assert not (tmp_path / "run").exists()
        on_another_host("mv", tmp_path / "elsewhere", tmp_path / "run")
        assert restore(tmp_path / "run", state_of()).step == 1


def test_an_entry_that_another_host_filled_meanwhile_is_not_filled_again(tmp_path):
    filled = []

    def is_whole(folder):
        exists = folder.exists()
        on_another_host("mkdir", "-p", folder / "contents")
        return exists

    with remembering_absence(tmp_path):
        fill_once(tmp_path / "entry", filled.append, is_whole, resumes=False, private=False)
    assert not filled


def test_a_path_is_waited_for_until_a_cache_would_have_expired(tmp_path, monkeypatch):
    monkeypatch.setattr(nfs, "_POLL_SECONDS", 0.01)
    threading.Timer(0.05, (tmp_path / "late").touch).start()
    assert nfs.becomes_visible(tmp_path / "late")
    monkeypatch.setattr(nfs, "_CACHE_SECONDS", 0.03)
    with pytest.raises(TimeoutError, match="does not see"):
        nfs.wait_for(tmp_path / "never")

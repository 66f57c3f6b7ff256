"""A cache entry is checked before it is used."""

import errno
import itertools
import shutil

import pytest

from clozejax.corpus import token_store
from clozejax.disk import cache as caching
from clozejax.disk.cache import Cache, CacheWriteError, cached_folder
from clozejax.errors import explain
from tests.corpus.test_large_corpora import PASSAGES, contents
from tests.disk.faults import failing

DAMAGE = {
    "changed": lambda entry: (entry / "ids").write_text("12355"),
    "cut": lambda entry: (entry / "ids").write_text("12"),
    "missing": lambda entry: (entry / "ids").unlink(),
    "from an earlier release": lambda entry: (entry / "checksums.json").unlink(),
    "with damaged checksums": lambda entry: (entry / "checksums.json").write_text("{"),
}


@pytest.fixture
def fill():
    def write(folder):
        write.calls += 1
        (folder / "ids").write_text("12345")

    write.calls = 0
    return write


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again_and_other_files_stay(tmp_path, fill, damage):
    entry = Cache(tmp_path).entry("tokens/a", fill)
    (entry / "notes").write_text("mine")
    before = contents(entry)
    DAMAGE[damage](entry)
    for _ in range(2):
        assert contents(Cache(tmp_path).entry("tokens/a", fill)) == before
    assert fill.calls == 2


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_in_a_bucket_is_made_again_for_all(tmp_path, fill, damage):
    def on_machine(name):
        return contents(Cache(tmp_path / name, tmp_path / "bucket").entry("tokens/a", fill))

    whole = on_machine("first")
    DAMAGE[damage](tmp_path / "bucket/tokens/a")
    assert on_machine("second") == on_machine("third") == whole
    assert fill.calls == 2


def test_a_large_entry_is_read_again_only_after_it_was_written_to(tmp_path, fill, monkeypatch):
    monkeypatch.setattr(caching, "_READ_EVERY_TIME", 0)
    entry = Cache(tmp_path).entry("tokens/a", fill)
    with monkeypatch.context() as patch:
        patch.delattr(caching, "file_checksum")
        Cache(tmp_path).entry("tokens/a", fill)
    shutil.move(shutil.copy(entry / "ids", tmp_path), entry / "ids")
    Cache(tmp_path).entry("tokens/a", fill)
    assert fill.calls == 1
    DAMAGE["cut"](entry)
    assert (Cache(tmp_path).entry("tokens/a", fill) / "ids").read_text() == "12345"


def test_tokenising_does_not_go_on_from_a_damaged_shard(tmp_path, tokenizer):
    token_store.write_store(tmp_path, PASSAGES, tokenizer, shard_tokens=1000)
    whole = contents(tmp_path)
    (tmp_path / "00001.tokens").write_bytes(bytes(len(whole["00001.tokens"])))
    token_store.write_store(tmp_path, PASSAGES, tokenizer, shard_tokens=1000)
    assert contents(tmp_path) == whole


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EDQUOT])
def test_a_failure_at_any_write_names_the_cache_and_the_way_out(tmp_path, fill, code):
    for write in itertools.count():
        cache = Cache(tmp_path / str(write))
        try:
            with failing(tmp_path, write, OSError(code, "Refused")):
                cache.entry("tokens/a", fill)
        except CacheWriteError as error:
            exit_code, said = explain(error)
            assert exit_code == 1
            assert f"{cache.local}/tokens/a: Refused." in said
            assert "CLOZEJAX_CACHE" in said and "data.cache" in said
            assert (cache.entry("tokens/a", fill) / "ids").read_text() == "12345"
        else:
            if write > 10:  # A failure to change a mode is harmless.
                break
    assert fill.calls > write + 1  # Some entries were filled twice, so writes did fail.


def test_a_cache_that_cannot_be_made_is_named(tmp_path, fill):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(CacheWriteError, match="file/cache/vectors/a: Not a directory"):
        cached_folder(tmp_path / "file/cache/vectors/a", fill)
    with pytest.raises(CacheWriteError, match="file/tokens/a"):
        Cache(tmp_path / "local", bucket=tmp_path / "file").entry("tokens/a", fill)


def test_an_array_that_does_not_fit_leaves_nothing_in_the_cache(tmp_path):
    def fill(folder):
        (folder / "vectors.npy").write_bytes(b"half")
        raise OSError("4096 requested and 4 written")

    with pytest.raises(CacheWriteError, match="4096 requested"):
        cached_folder(tmp_path / "vectors/a", fill)
    assert not list(tmp_path.rglob("*.npy"))


def test_a_failure_to_read_the_input_is_not_blamed_on_the_cache(tmp_path):
    def disconnect(folder):
        raise ConnectionResetError(errno.ECONNRESET, "Connection reset")

    cache = Cache(tmp_path / "cache")
    with pytest.raises(FileNotFoundError):
        cache.entry("tokens/a", lambda folder: (tmp_path / "gone.txt").read_text())
    with pytest.raises(ConnectionResetError):
        cache.entry("tokens/a", disconnect)

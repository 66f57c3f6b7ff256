"""A corpus's files are hashed once, and a start reads none of them."""

import collections
import json
import os
from pathlib import Path

import pytest

from clozejax.corpus.corpus import Corpus
from clozejax.corpus.digests import Digests
from clozejax.disk.cache import Cache
from clozejax.disk.large_entry import LargeEntry
from clozejax.io.file_source import FileSource
from clozejax.io.files import File
from clozejax.runs import corpora
from clozejax.spec.resolve import resolve
from tests import samples


@pytest.fixture
def text(tmp_path, monkeypatch):
    """Six files, of which each two make a part."""
    (tmp_path / "text").mkdir()
    for seed in range(6):
        records = (json.dumps({"text": x}) for x in samples.prose(60, seed).split("\n\n"))
        (tmp_path / f"text/{seed}.jsonl").write_text("\n".join(records))
    monkeypatch.setattr(corpora, "PART_BYTES", 8000)
    return tmp_path / "text"


@pytest.fixture
def watched(monkeypatch):
    """Counts how often each file is `hashed`, and how often it is `opened` to be read."""
    counts = {"hashed": collections.Counter(), "opened": collections.Counter()}
    fingerprint, open_bytes = FileSource.fingerprint, File.open_bytes

    def hashing(source):
        counts["hashed"][source.path.stem] += 1
        return fingerprint(source)

    def opening(file, peek=False):
        counts["opened"][file.path.stem] += 1
        return open_bytes(file, peek)

    monkeypatch.setattr(FileSource, "fingerprint", hashing)
    monkeypatch.setattr(File, "open_bytes", opening)
    return counts


def prepare(text, **keys):
    keys = {"data__cache": text.parent / "cache"} | keys
    return ["prepare", *samples.train_arguments("cloze", text, text.parent / "run", **keys)]


def rewrite(path, old, new):
    """Changes a file, and leaves its size and its time of writing as they were."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_each_file_is_hashed_once_and_a_later_start_opens_none(cli, text, watched):
    first = cli(*prepare(text))
    assert watched["hashed"] == dict.fromkeys("012345", 1)
    watched["opened"].clear()
    assert cli(*prepare(text)) == first
    assert (watched["hashed"].total(), watched["opened"]) == (6, {})


def test_a_share_reads_only_its_own_files(cli, text, watched, tokenizer, tmp_path):
    tokenizer.save(tmp_path / "tokenizer.json")
    command = [*prepare(text, tokenizer__path=tmp_path / "tokenizer.json"), "--num-processes=3"]
    assert cli(*command, "--process-id=1") == [{"parts": 3, "parts_ready": 1}]
    assert set(watched["hashed"]) == set(watched["opened"]) == {"2", "3"}
    assert cli(*command, "--process-id=2") == [{"parts": 3, "parts_ready": 2}]
    assert "rows" in cli(*command, "--process-id=0")[0]
    assert watched["hashed"] == dict.fromkeys("012345", 1)


def test_shares_find_one_another_in_each_bucket(text, tmp_path, tokenizer, monkeypatch):
    spec = resolve("cloze:tiny", {"data.train": text})

    def on_host(name, bucket):
        monkeypatch.setattr(Cache, "at", lambda place: Cache(tmp_path / name, tmp_path / bucket))
        return corpora.Corpora(spec, corpora.PART_BYTES)

    for bucket in ("first", "second"):
        for index, name in enumerate("ab"):
            (share := on_host(name, bucket)).tokenise(tokenizer, index, 2)
        assert (
            share.parts_ready(tokenizer)
            == on_host(f"new {bucket}", bucket).parts_ready(tokenizer)
            == (3, 3)
        )

    share.splits(tokenizer)
    monkeypatch.delattr(LargeEntry, "make")
    on_host("restarted", "second").tokenise(tokenizer, 0, 2)


def test_tokens_become_private_with_their_text_before_they_are_read(cli, text, monkeypatch):
    for is_private in (False, True):
        monkeypatch.setattr("clozejax.disk.cache.must_be_private", lambda *_, x=is_private: x)
        cli(*prepare(text))
        entries = [
            x for name in ("tokens", "packings") for x in text.parent.glob(f"cache/{name}/*/")
        ]
        assert {entry.stat().st_mode & 0o077 == 0 for entry in entries} == {is_private}


def test_only_a_file_that_changed_is_hashed_again(cli, text, watched):
    cli(*prepare(text))
    (text / "3.jsonl").touch()
    cli(*prepare(text))
    assert watched["hashed"] == dict.fromkeys("01245", 1) | {"3": 2}
    assert "Tokenising" not in cli.stderr


def test_a_change_straight_after_a_hash_is_seen(tmp_path):
    file, seen = tmp_path / "text.txt", set()
    file.write_text("cat 0")
    for number in range(5):
        seen.add(Digests(Cache(tmp_path / "cache")).of(Corpus.of(str(file)))[0][1])
        rewrite(file, str(number), str(number + 1))
    assert len(seen) == 5


def test_a_restart_refuses_a_changed_file_of_the_same_size_and_date(cli, refusal, text):
    train = samples.train_arguments("cloze", text, text.parent / "run", train__steps=2)
    cli(*train)
    rewrite(text / "4.jsonl", "cat", "rat")
    assert "different data as data.train" in refusal(*train)


def test_a_file_that_changes_while_it_is_tokenised_is_refused(refusal, cli, text, monkeypatch):
    write_store, before = corpora.write_store, (text / "0.jsonl").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(
            corpora,
            "write_store",
            lambda *arguments: rewrite(text / "0.jsonl", "cat", "rat") or write_store(*arguments),
        )
        assert "0.jsonl has changed" in refusal(*prepare(text))
    (text / "0.jsonl").write_text(before)
    assert cli(*prepare(text)) == cli(*prepare(text, data__cache=text.parent / "other"))


@pytest.mark.parametrize("state", ["damaged", "blocked"])
def test_a_table_that_cannot_be_used_costs_only_a_reading(text, state):
    cache, corpus = Cache(text.parent / "cache"), Corpus.of(str(text))
    right = Digests(cache).of(corpus)
    (table,) = cache.local.glob("digests/*.json")
    if state == "damaged":
        table.write_text(table.read_text().replace(right[0][1], "0" * 64))
    else:
        cache = Cache(Path(table, "below a file"))
    assert Digests(cache).of(corpus) == right

"""A host holds a bounded part of a token store. Here a folder stands for the bucket."""

import collections
import errno
import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from clozejax.corpus.batches import SequencePlan
from clozejax.corpus.corpus import Passage
from clozejax.corpus.packed_batches import PackedBatches
from clozejax.corpus.recurrent_batches import RecurrentBatches
from clozejax.corpus.split import Split, hold_out
from clozejax.corpus.token_store import TokenStore, write_store
from clozejax.disk import large_entry
from clozejax.disk.cache import Cache, CacheWriteError
from clozejax.disk.checksums import checksum
from clozejax.disk.large_entry import LargeEntry
from clozejax.disk.mirror import Mirror
from clozejax.families import FAMILIES
from clozejax.runs import corpora
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.template import Template
from clozejax.text.vocabulary import train_tokenizer
from tests import bucket as stand_in
from tests import samples
from tests.corpus.test_batches import PARAGRAPHS, Counting, store_of
from tests.disk.faults import failing

ALL = range(8)
KINDS = {
    "packed": (PackedBatches, {}),
    "pairs": (PackedBatches, {"pairs": True}),
    "memory": (RecurrentBatches, {"advance": 8, "reverse": True}),
}


def wait_for_fetching():
    for thread in threading.enumerate():
        if "_open_all" in thread.name:
            thread.join()


def bytes_in(folder):
    return sum(
        path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.name[0] != "."
    )


@pytest.fixture
def downloads(monkeypatch):
    counts, download = collections.Counter(), large_entry.download
    monkeypatch.setattr(
        large_entry, "download", lambda path: counts.update([path.name]) or download(path)
    )
    yield counts
    wait_for_fetching()


@pytest.fixture
def host(tmp_path, tokenizer):
    """Gives a host's view of a store of 40 shards, whose tokens count up."""

    def fill(folder):
        passages = [Passage(text, False) for text in PARAGRAPHS]
        write_store(folder, passages, Counting(tokenizer), shard_tokens=310)

    def split_on(name, bucket=tmp_path / "bucket"):
        cache = Cache(tmp_path / name, bucket)
        return Split.whole(TokenStore([LargeEntry(cache, Mirror(cache.local), "tokens/a", fill)]))

    return split_on


def batches_of(split, kind="packed"):
    batches, plan = KINDS[kind]
    template = Template(FAMILIES["xlnet"].template, samples.SPECIALS)
    return batches(split, template, SequencePlan(**plan), 32, 8, 1, shuffle_shards=4)


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_keeps_to_the_bound_and_fetches_each_shard_once(host, kind, downloads, tmp_path):
    whole, split = batches_of(host("alone", bucket=None), kind), host("first")
    batches = batches_of(split, kind)
    limit = split.store.mirror.limit = batches.disk_use().needed
    assert limit < bytes_in(tmp_path / "bucket") / 4
    assert not list((tmp_path / "first").rglob("*.tokens"))
    downloads.clear()
    # The epoch's last group begins to fetch for the next epoch.
    for step in range(0, int(0.8 * batches.steps_per_epoch), 8 if kind == "memory" else 1):
        np.testing.assert_equal(batches.at(step, ALL), whole.at(step, ALL))
        wait_for_fetching()
        assert bytes_in(*(tmp_path / "first").glob("fetched-*")) <= limit
    assert set(downloads.values()) == {1}
    assert sum(name.endswith(".tokens") for name in downloads) > 0.8 * len(split.store.sizes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_restart_fetches_two_groups_and_gives_the_same_batch(host, kind, downloads):
    first = batches_of(host("first"), kind)
    step = int(1.5 * first.steps_per_epoch)
    expected = first.at(step, ALL)
    wait_for_fetching()
    for name, most in (("second", 8), ("second", 0)):
        downloads.clear()
        batch = batches_of(host(name), kind).at(step, range(4, 8))
        wait_for_fetching()
        np.testing.assert_array_equal(batch["tokens"], expected["tokens"][4:])
        assert most * 3 // 4 <= sum(name.endswith(".tokens") for name in downloads) <= most


@pytest.mark.long
def test_lanes_in_groups_advance_over_every_token(host):
    split = host("first")
    batches = batches_of(split, "memory")
    steps = -(-len(batches) // (8 * 32)) * 32
    # A sequence's first 8 tokens are never replaced by a random text.
    read = np.stack([batches.at(step, ALL)["tokens"][:, :8] for step in range(steps)])
    assert set(read.flat) == set(range(100, 100 + len(split)))
    history = [batches.at(step, ALL)["history"][0] for step in (0, 31, 32)]
    assert history == [0, 31 * 8, 0]


@pytest.mark.parametrize("place", ["bucket", "first"])
@pytest.mark.parametrize("damage", ["changed", "gone"])
def test_a_damaged_shard_is_fetched_or_made_again(host, tmp_path, place, damage):
    expected = host("first").read(0, 5)[0].tolist()
    (file,) = (tmp_path / place).rglob("*00000.tokens")
    if damage == "changed":
        file.write_bytes(bytes(file.stat().st_size))
    else:
        file.unlink()
    reader = "first" if place == "first" else "second"
    assert host(reader).read(0, 5)[0].tolist() == expected == list(range(100, 105))


def test_a_store_that_is_already_on_the_host_is_read_in_place(host, downloads, tmp_path):
    host("first", bucket=None)
    assert host("first").read(0, 3)[0].tolist() == [100, 101, 102]
    assert not downloads
    assert host("second").read(0, 3)[0].tolist() == [100, 101, 102]


def test_the_mirror_drops_the_oldest_copy_that_is_not_in_use(tmp_path):
    mirror = Mirror(tmp_path, limit=30)

    def fetch(name):
        time.sleep(0.01)
        contents = name.encode() * 10
        return mirror.mapped(name, checksum([contents]), lambda: contents)

    held = fetch("a")[2:].view(np.uint16)
    for name in "bcbd":
        fetch(name)
    (folder,) = tmp_path.iterdir()
    assert sorted(path.name for path in folder.glob("[a-z]")) == ["a", "b", "d"]
    assert held.tobytes() == b"a" * 8
    assert folder.stat().st_mode & 0o077 == 0


def test_a_full_disk_names_the_cache(tmp_path):
    with failing(tmp_path, 0, OSError(errno.ENOSPC, "No space")), pytest.raises(CacheWriteError):
        Mirror(tmp_path).mapped("a", "", lambda: b"a")


def test_open_shards_hold_no_file_descriptors(host):
    split = host("alone", bucket=None)
    before = len(os.listdir("/dev/fd"))
    shards = [split.store.shard(index) for index in split.by_shard]
    assert len(os.listdir("/dev/fd")) == before
    assert shards[0].tokens[0] == 100


def test_a_sample_of_a_large_store_lies_in_a_few_shards_from_all_over(tmp_path, tokenizer):
    store = store_of(tmp_path, tokenizer, [Passage(x, True) for x in PARAGRAPHS], shard_tokens=80)
    whole, last = Split.whole(store), len(store.sizes) - 1
    held, held_before = (hold_out(store, 0.05, legacy)[1] for legacy in (False, True))
    for sample in (held, whole.few_shards(1000).capped(1000)):
        assert len(sample) == pytest.approx(1000 if sample is not held else len(whole) / 20, 0.1)
        assert set(sample.by_shard) <= set(whole.few_shards(1).by_shard)
    assert len(whole.few_shards(1).by_shard) == 32 < last / 3
    assert min(held.by_shard) < last / 8 and max(held.by_shard) > 7 * last / 8
    assert not set(held_before.by_shard) <= set(whole.few_shards(1).by_shard)
    assert len(whole) / 2 <= len(whole.few_shards(len(whole) / 2)) < 0.6 * len(whole)


def test_a_copy_of_held_out_text_has_its_tokens_boundaries_and_spellings(tmp_path):
    trained = train_tokenizer(PARAGRAPHS, "word", 32, False)
    tokenizer = SpellingTokenizer(trained.definition, trained.roles)
    passages = [Passage(f"{text} word{at}", at % 3 == 0) for at, text in enumerate(PARAGRAPHS)]
    store = store_of(tmp_path, tokenizer, passages, shard_tokens=500)
    store.spells = True
    template = tokenizer.template(FAMILIES["two_tower"].template)

    def examples(split):
        batches = PackedBatches(split, template, SequencePlan(), 1024, 1, 0)
        batch = batches.sequences(range(len(batches)), 0)
        return sorted(
            (batch["bytes"][row][ids == x].tobytes(), batch["word_starts"][row][ids == x].tobytes())
            for row, ids in enumerate(batch["segment_ids"])
            for x in set(ids.tolist()) - {0}
        )

    held = hold_out(store, 0.03)[1]
    copy = held.copied()
    assert len(held.by_shard) > 3 and len(copy.store.sizes) == 1
    assert examples(copy) == examples(held)
    assert len(copy.store.read(0, "documents")) == len(held.stretches)


# It reads an epoch as a run does, with a validation now and then.
HOST = """
import json, sys
from pathlib import Path
from clozejax.disk.cache import cache_root
from clozejax.errors import InputError
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from tests.corpus.test_fetching import bytes_in, examples_in, wait_for_fetching

keys, first, last = json.loads(sys.argv[1])
try:
    set_up(resolve("cloze:tiny", keys | {"data.cache_gb": 1e-6}), Path("none"), on_devices=False)
    sys.exit("A cache that is too small was not refused.")
except InputError as error:
    assert "data.cache_gb=1e-06 is too little" in str(error), error
setup = set_up(resolve("cloze:tiny", keys), Path("none"), on_devices=False)
examples, most = [], 0
for step in range(first, last):
    examples += examples_in(setup.batches.at(step, range(8)))
    if step % 100 == 0:
        for held_out in setup.validator.sources.values():
            held_out.at(0, range(8))
    if step % 5 == 0:
        wait_for_fetching()
        most = max(most, bytes_in(*cache_root().glob("fetched-*")))
wait_for_fetching()
print(json.dumps([examples, most]))
"""


def examples_in(batch):
    return [
        tokens[real & (ids == segment)].tolist()
        for tokens, real, ids in zip(
            batch["tokens"], batch["real"], batch["segment_ids"], strict=True
        )
        for segment in range(1, ids.max() + 1)
    ]


@pytest.mark.ci
def test_a_thousand_shards_in_a_bucket_pass_through_a_tenth_of_their_size(tmp_path, monkeypatch):
    text, cache = tmp_path / "text", tmp_path / "cache"
    text.mkdir()
    for file in range(10):
        lines = (f"Line {number} of file {file} is here." for number in range(2000))
        (text / f"{file}.txt").write_text("\n\n".join(lines))
    keys = {"data.train": str(text), "data.hold_out": 0.002, "tokenizer.vocab_size": 300}
    keys |= {"data.max_length": 64, "train.batch_size": 8}
    monkeypatch.setattr(corpora, "write_store", lambda *x: write_store(*x, shard_tokens=185))
    spec = resolve("cloze:tiny", keys | {"data.cache": cache})
    setup = set_up(spec, tmp_path / "run", on_devices=False)
    train = corpora.Corpora(spec, corpora.PART_BYTES).splits(setup.model.tokenizer)[0]["text"]
    shards = len(train.by_shard)
    sequences, limit = len(setup.batches), bytes_in(cache / "tokens") // 10
    assert shards >= 1000
    keys |= {"data.cache": "gs://bucket/cache", "data.cache_gb": limit / 1e9}

    def on_host(name, first, last):
        bucket.downloads.clear()
        environment = os.environ | bucket.environment | {"CLOZEJAX_CACHE": str(tmp_path / name)}
        command = [sys.executable, "-c", HOST, json.dumps([keys, first, last])]
        output = subprocess.check_output(command, cwd=samples.ROOT, env=environment)
        fetched = {name: n for name, n in bucket.downloads.items() if name.endswith(".tokens")}
        return *json.loads(output), fetched

    with stand_in.serve() as bucket:
        for path in filter(lambda path: path.is_file(), cache.rglob("*")):
            bucket.objects[str(path.relative_to(tmp_path))] = path.read_bytes()
        steps = sequences // 8
        examples, most, fetched = on_host("first", 0, steps)
        assert limit / 2 < most <= limit
        # One more shard has the held-out text. In its last group, an epoch fetches for the next.
        assert len(fetched) == shards + 1 and sum(fetched.values()) <= shards + 1 + 32
        later, _, fetched = on_host("second", steps // 2, steps // 2 + 2)
        assert 32 < sum(fetched.values()) <= 2 * 32 + 1
    expected = [setup.batches.at(step, ALL) for step in (steps // 2, steps // 2 + 1)]
    assert later == [example for batch in expected for example in examples_in(batch)]

    if sequences % 8:
        examples += examples_in(setup.batches.at(steps, range(sequences % 8)))
    assert sorted(x for example in examples for x in example) == sorted(
        train.read(0, len(train))[0]
    )
    decode = setup.model.tokenizer._backend.decode
    lines = collections.Counter(x for x in map(decode, examples) if x.endswith(".") and "Line" in x)
    assert set(lines.values()) == {1} and len(lines) > 12_000


@pytest.mark.ci
def test_a_start_makes_no_more_requests_for_ten_times_the_files(tmp_path):
    script = """if True:
        import os, sys
        from clozejax.main import main
        from clozejax.runs import corpora
        from tests.samples import train_arguments
        corpora.PART_BYTES = 4000
        for line in sys.stdin:
            data, machine = line.split()
            os.environ["CLOZEJAX_CACHE"] = machine
            assert main(["prepare", *train_arguments("cloze", data, "gs://bucket/run")]) == 0
            sys.stdout.flush()
    """
    with stand_in.serve() as bucket:
        for number in range(30):
            text = json.dumps({"text": samples.prose(25, number)}).encode()
            bucket.objects[f"many/{number:02}.jsonl"] = text
            if number < 3:
                # Its name, taken for a glob, would match nothing.
                bucket.objects[f"[few]/{number:02}.jsonl"] = text
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command, environment = [sys.executable, "-c", script], os.environ | bucket.environment
        with subprocess.Popen(command, cwd=samples.ROOT, env=environment, **options) as process:

            def prepare(data, machine):
                bucket.requests = 0
                bucket.downloads.clear()
                print(f"gs://bucket/{data}", tmp_path / machine, file=process.stdin, flush=True)
                assert "rows" in json.loads(process.stdout.readline())
                return bucket.requests

            requests = []
            for data in ("[few]", "many/*.jsonl"):
                prepare(data, "first")
                requests.append(prepare(data, "second"))
                assert not [name for name in bucket.downloads if name.endswith(("jsonl", "tokens"))]
    # gcsfs's cache saves a few requests at random. One for each file would make 27 more.
    assert requests[1] < requests[0] + 20

"""What makes a large corpus workable: parts, resuming, remembered hashes, and a cap."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus import token_store
from clozejax.corpus.batches import SequencePlan
from clozejax.corpus.corpus import Passage
from clozejax.corpus.packed_batches import PackedBatches
from clozejax.corpus.split import Split
from clozejax.corpus.token_store import Stretch, write_store
from clozejax.disk.cache import Cache
from clozejax.families import FAMILIES
from clozejax.runs import corpora
from tests import samples
from tests.corpus.test_batches import store_of

PASSAGES = [Passage(text, False) for text in samples.prose(300).split("\n\n")]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_interrupted_store_goes_on_after_its_last_whole_shard(tmp_path, tokenizer, monkeypatch):
    def interrupted():
        yield from PASSAGES[:200]
        raise KeyboardInterrupt

    def fill(passages):
        return lambda folder: write_store(folder, passages, tokenizer, shard_tokens=1000)

    monkeypatch.setattr(token_store, "_CHARACTERS_AT_ONCE", 100)
    cache = Cache(tmp_path)
    whole = cache.entry("whole", fill(PASSAGES))
    with pytest.raises(KeyboardInterrupt):
        cache.entry("resumed", fill(interrupted()), resumes=True)
    assert not cache.has("resumed")
    done = [Passage("This must not be tokenised again.", False)] * 100
    assert contents(cache.entry("resumed", fill(done + PASSAGES[100:]), resumes=True)) == contents(
        whole
    )


def test_processes_share_the_parts_and_the_last_one_packs(cli, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "PART_BYTES", 1000)
    (tmp_path / "text").mkdir()
    for seed in range(4):
        (tmp_path / f"text/{seed}.txt").write_text(samples.prose(50, seed))
    (tmp_path / "text/blank.txt").write_text(" " * 2000)

    def arguments(cache):
        keys = {"data__cache": tmp_path / cache}
        return [
            "prepare",
            *samples.train_arguments("cloze", tmp_path / "text", tmp_path / "run", **keys),
        ]

    assert cli(*arguments("two"), "--num-processes=2", "--process-id=1") == [
        {"parts": 5, "parts_ready": 2}
    ]
    shared = cli(*arguments("two"), "--num-processes=2", "--process-id=0")
    assert cli.stderr.count("Tokenising") == 3
    assert shared == cli(*arguments("one"))
    one, two = (
        list(map(contents, sorted(tmp_path.glob(f"{x}/tokens/*/")))) for x in ("one", "two")
    )
    assert one == two
    assert "--process-id" in refusal(*arguments("two"), "--num-processes=2", "--process-id=2")


@given(st.lists(st.integers(1, 40_000), min_size=1, max_size=6), st.integers(1, 100_000))
def test_a_cap_keeps_exactly_so_many_tokens_from_all_over(sizes, most):
    whole = Split(None, tuple(Stretch(shard, 5, 5 + size) for shard, size in enumerate(sizes)))
    kept = whole.capped(most).stretches
    assert sum(end - start for _, start, end in kept) == min(most, sum(sizes))
    assert all(5 <= start < end <= 5 + sizes[shard] for shard, start, end in kept)
    assert all((a.shard, a.end) <= (b.shard, b.start) for a, b in itertools.pairwise(kept))
    if most >= 20_000:
        assert sum(sizes[: kept[-1].shard]) + kept[-1].end > sum(sizes) / 2


def test_blocks_fill_each_row_with_one_example_and_cover_the_text(tmp_path, tokenizer):
    split = Split.whole(store_of(tmp_path, tokenizer, PASSAGES))
    rows = -(-len(split) // 30)
    packs = PackedBatches(
        split,
        tokenizer.template(FAMILIES["two_tower"].template),
        SequencePlan(blocks=True),
        32,
        rows,
        0,
    )
    batch, tokens = packs.at(0, range(rows)), split.read(0, len(split))[0]
    found = [row[real].tolist() for row, real in zip(batch["tokens"], batch["real"], strict=True)]
    assert sorted(found) == sorted(x.tolist() for x in np.split(tokens, range(30, len(tokens), 30)))

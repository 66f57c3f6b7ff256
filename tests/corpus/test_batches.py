import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.batches import SequencePlan, TokenSpan, pack_batch
from clozejax.corpus.corpus import Corpus, Passage
from clozejax.corpus.pack_index import pack_spans
from clozejax.corpus.packed_batches import PackedBatches
from clozejax.corpus.recurrent_batches import RecurrentBatches
from clozejax.corpus.split import Split, hold_out
from clozejax.corpus.token_store import TokenStore, write_store
from clozejax.disk.cache import Cache
from clozejax.disk.large_entry import LargeEntry
from clozejax.disk.mirror import Mirror
from clozejax.families import FAMILIES
from clozejax.text.template import SENTENCE_START, WORD_START, Template, stack_rows
from clozejax.text.vocabulary import train_tokenizer
from tests import samples

PARAGRAPHS = samples.prose(600).strip().split("\n\n")
ALL = range(8)


def store_of(folder, tokenizer, passages, **options):
    def fill(partial):
        write_store(partial, passages, tokenizer, **options)

    return TokenStore([LargeEntry(Cache(folder), Mirror(folder), "tokens/all", fill)])


@pytest.fixture(scope="module")
def split(tmp_path_factory, tokenizer):
    passages = [Passage(text, index % 5 == 0) for index, text in enumerate(PARAGRAPHS)]
    folder = tmp_path_factory.mktemp("store")
    return Split.whole(store_of(folder, tokenizer, passages, shard_tokens=5000))


class Counting:
    """A tokenizer whose ids count up through the corpus, so that a token tells where it is from."""

    vocab_size = 2**17

    def __init__(self, tokenizer):
        self.tokenizer, self.specials, self.next = tokenizer, tokenizer.specials, 100

    def encode_for_store(self, texts):
        encodings = self.tokenizer.encode_for_store(texts)
        for encoded, _ in encodings:
            encoded.ids[:] = self.next + np.arange(len(encoded))
            self.next += len(encoded)
        return encodings


@pytest.fixture(scope="module")
def numbered(tmp_path_factory, tokenizer):
    passages = [Passage(text, False) for text in PARAGRAPHS]
    return Split.whole(store_of(tmp_path_factory.mktemp("numbered"), Counting(tokenizer), passages))


def test_the_shards_hold_the_corpus_and_its_boundaries(split, tokenizer):
    tokens, flags = split.read(0, len(split))
    assert len(split.store.sizes) > 1
    assert "".join(map(tokenizer.spell, tokens.tolist())) == " " + " ".join(PARAGRAPHS)
    assert ((flags & SENTENCE_START > 0) == (tokens == tokenizer.token_to_id("ĠThe"))).all()
    assert sum(len(split.store.read(x, "examples")) for x in split.by_shard) == len(PARAGRAPHS)


@given(st.lists(st.integers(1, 90), min_size=1, max_size=80), st.integers(8, 40), st.integers(0, 9))
def test_packing_places_every_token_once_and_overfills_no_row(sizes, length, seed):
    flags = np.random.default_rng(seed).choice(np.array([0, 1, 1, 3], np.uint8), sum(sizes))
    bounds = np.cumsum([0, *sizes]).tolist()
    rows = list(pack_spans(itertools.pairwise(bounds), flags, length, 2, length))
    pieces = sorted(piece for row in rows for piece in row)
    assert [at for piece in pieces for at in range(*piece)] == list(range(sum(sizes)))
    assert set(bounds[:-1]) <= {start for start, _ in pieces}
    assert all(0 < sum(end - start + 2 for start, end in row) <= length for row in rows)


@pytest.mark.parametrize("size", [20, 40, 300])
def test_rows_are_full_even_when_no_example_is_short(size):
    flags = np.full(size * 2000, WORD_START, np.uint8)
    rows = list(pack_spans(itertools.pairwise(range(0, len(flags) + 1, size)), flags, 64, 2, 64))
    assert sum(end - start + 2 for row in rows for start, end in row) > 0.97 * 64 * len(rows)


@samples.needs_real_data
def test_rows_of_real_text_are_over_97_percent_full(tmp_path):
    corpus = list(Corpus.of(str(samples.REAL_DATA / "text/valid/novels")))
    tokenizer = train_tokenizer((passage.text for passage in corpus), "bpe", 2000, False)
    split, template = (
        Split.whole(store_of(tmp_path, tokenizer, corpus)),
        Template(FAMILIES["two_tower"].template, tokenizer.specials),
    )
    for length in (64, 512):
        rows = len(PackedBatches(split, template, SequencePlan(), length, 1, 0))
        batch = PackedBatches(split, template, SequencePlan(), length, rows, 0).at(0, range(rows))
        assert (batch["segment_ids"] > 0).mean() > 0.97
        assert batch["real"].sum() == len(split)


TEXTS = st.lists(st.lists(st.integers(0, 99), max_size=5), min_size=1, max_size=2)


@given(
    st.lists(st.lists(TEXTS, min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(sorted(FAMILIES)),
    st.integers(1, 4),
)
def test_a_batch_is_packed_as_its_sequences_are_one_by_one(sequences, family, slots):
    template = Template(FAMILIES[family].template, samples.SPECIALS)
    if family == "two_tower":
        # Its pairs have one more pooled token, so a batch has one form or the other.
        sequences = [[texts[:1] for texts in examples] for examples in sequences]

    def flags(ids):
        return np.array(ids, np.uint8) % 4

    def laid_out(texts):
        return template.lay_out(texts, [flags(ids) & WORD_START for ids in texts])

    expected = stack_rows([template.pack([*map(laid_out, x)], 48, slots) for x in sequences])
    spans = [
        [[TokenSpan(np.array(ids, np.uint16), flags(ids)) for ids in texts] for texts in examples]
        for examples in sequences
    ]
    batch = pack_batch(template, spans, 48, slots)
    assert batch.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(batch[name], array, strict=True)


def source(kind, split, seed=1, style="xlnet", **plan):
    return kind(
        split,
        Template(FAMILIES[style].template, samples.SPECIALS),
        SequencePlan(**plan),
        32,
        8,
        seed,
    )


@pytest.mark.parametrize(
    ("kind", "plan"),
    [
        (PackedBatches, {}),
        (PackedBatches, {"pairs": True}),
        (RecurrentBatches, {"advance": 8, "reverse": True}),
    ],
)
def test_a_batch_depends_on_the_seed_and_the_step_but_not_on_the_hosts(split, kind, plan):
    first, again = source(kind, split, **plan), source(kind, split, **plan)
    again.at(3, ALL)
    whole = first.at(700, ALL)
    for name, array in whole.items():
        halves = [again.at(700, rows)[name] for rows in (range(4), range(4, 8))]
        np.testing.assert_array_equal(np.concatenate(halves), array)
    assert (source(kind, split, 2, **plan).at(700, ALL)["tokens"] != whole["tokens"]).any()


def test_each_pass_has_every_token_once_and_validation_stops_after_one(numbered):
    def tokens(seed):
        packs = source(PackedBatches, numbered, seed)
        batches = [packs.at(step, ALL) for step in range(len(packs) // 4 + 1)]
        rows = [
            row[real] for b in batches for row, real in zip(b["tokens"], b["real"], strict=True)
        ]
        return np.concatenate(rows[: len(packs)]), np.concatenate(rows[len(packs) :][: len(packs)])

    everything = list(range(100, 100 + len(numbered)))
    first, second = tokens(1)
    assert sorted(first) == sorted(second) == everything
    assert (first != second).any()
    first, second = tokens(None)
    assert (sorted(first), len(second)) == (everything, 0)


def test_half_of_the_pairs_are_consecutive_and_labelled_so(numbered):
    packs, seen = source(PackedBatches, numbered, style="bert", pairs=True), collections.Counter()
    for batch in (packs.at(step, ALL) for step in range(100)):
        for row, slot in np.argwhere(batch["paired"]):
            here = (batch["segment_ids"][row] == slot + 1) & batch["real"][row]
            first, second = (
                batch["tokens"][row, here & (batch["type_ids"][row] == t)] for t in (0, 1)
            )
            assert (
                batch["tokens"][row, batch["pool_positions"][row, slot, 0]] == samples.SPECIALS.cls
            )
            assert numbered.read(second[0] - 100, 1)[1] & SENTENCE_START
            seen[bool(batch["random_next"][row, slot]), bool(second[0] == first[-1] + 1)] += 1
    assert seen[False, False] == 0
    assert seen[True, True] <= 3
    assert seen[True, False] / seen.total() == pytest.approx(0.5, abs=0.06)


def test_a_lane_continues_its_own_row_and_every_other_runs_backwards(numbered):
    lanes = source(RecurrentBatches, numbered, advance=8, reverse=True)
    batches = [lanes.at(step, ALL) for step in range(3)]
    reused = np.hstack([batch["tokens"][:, :8] for batch in batches])
    assert (np.diff(reused) % len(numbered) == np.array([[1], [len(numbered) - 1]] * 4)).all()
    assert batches[0]["reversed"].tolist() == [False, True] * 4
    assert [batch["history"][0] for batch in batches] == [0, 8, 16]
    assert (batches[0]["tokens"][:, -2:] == [samples.SPECIALS.sep, samples.SPECIALS.cls]).all()


@pytest.mark.parametrize("shape", ["documents", "one document", "one example"])
def test_held_out_text_is_apart_from_the_rest_and_nothing_is_lost(tmp_path, tokenizer, shape):
    passages = [
        Passage(text, shape == "documents" and at % 3 == 0) for at, text in enumerate(PARAGRAPHS)
    ]
    if shape == "one example":
        passages = [Passage(" ".join(PARAGRAPHS), True)]
    store = store_of(tmp_path, Counting(tokenizer), passages)
    train, valid = hold_out(store, 0.05)
    ids = np.concatenate([part.read(0, len(part))[0] for part in (train, valid)])
    assert sorted(ids) == list(range(100, 100 + sum(store.sizes)))
    assert len(valid) / len(ids) == pytest.approx(0.05, abs=0.01)
    if shape == "documents":
        edges = {*store.read(0, "documents").tolist(), len(ids)}
        assert all({start, end} <= edges for _, start, end in valid.stretches)

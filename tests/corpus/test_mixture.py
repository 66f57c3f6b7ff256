import collections
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.mixture import DataOrder, MixedBatches, draws_by_source
from clozejax.errors import InputError
from clozejax.io.find import names_of


@dataclasses.dataclass
class Counting:
    """A source whose sequences say which they are."""

    number: int
    size: int = 100
    tokens_per_sequence: float = 10.0
    steps_per_draw: int = 1

    @property
    def key(self):
        return f"source {self.number}"

    def __len__(self):
        return self.size

    def sequences(self, draws, step):
        return {"tokens": np.array([[self.number, draw] for draw in draws])}


def mixed(sources, shares=(), batch_size=4, first_step=0, start=None):
    return MixedBatches(sources, DataOrder.of(sources, shares, batch_size, first_step, start))


def drawn(batches, steps):
    rows = range(batches.order.batch_size)
    return [tuple(pair) for step in steps for pair in batches.at(step, rows)["tokens"].tolist()]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=7).filter(any), st.integers(1, 60))
def test_each_source_is_read_in_order_and_has_its_share_of_every_stretch(shares, steps):
    batches = mixed([Counting(n) for n in range(len(shares))], shares)
    draws = drawn(batches, range(steps))
    counts = draws_by_source(batches.order.weights, len(draws))
    for number, share in enumerate(shares):
        assert [draw for source, draw in draws if source == number] == list(range(counts[number]))
        assert abs(counts[number] - len(draws) * share / sum(shares)) <= 3
        assert share or not counts[number]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6))
def test_without_weights_an_epoch_reads_every_sequence_once(sizes):
    batches = mixed([Counting(n, size) for n, size in enumerate(sizes)], batch_size=1)
    expected = [(n, draw) for n, size in enumerate(sizes) for draw in range(size)]
    assert sorted(drawn(batches, range(sum(sizes)))) == expected


def test_a_share_is_one_of_tokens_and_not_of_sequences():
    sources = [Counting(0, tokens_per_sequence=10), Counting(1, tokens_per_sequence=40)]
    counts = collections.Counter(source for source, _ in drawn(mixed(sources, [1, 1]), range(250)))
    assert counts == pytest.approx({0: 800, 1: 200}, abs=1)


@given(st.integers(1, 20), st.integers(1, 9))
def test_a_branch_goes_on_with_the_draws_that_its_parent_would_have_had(step, batch_size):
    sources, shares = [Counting(n) for n in range(3)], [5, 3, 2]
    parent = mixed(sources, shares)
    stored = DataOrder.from_json(json.loads(json.dumps(dataclasses.asdict(parent.order))))
    branch = mixed(sources, shares, batch_size, step, stored.position_at(step))
    assert drawn(branch, range(step, step + 4)) == drawn(parent, range(step, step + batch_size))


def test_no_stage_repeats_or_skips_a_sequence_whatever_it_mixes():
    web, books, code = (Counting(n) for n in range(3))
    draws, start = [], None
    for step, (sources, shares) in enumerate(
        [([web, books], [7, 3]), ([code, books], [1, 1]), ([books, web, code], [1, 2, 3])]
    ):
        stage = mixed(sources, shares, 4 + step, 9 * step, start)
        draws += drawn(stage, range(9 * step, 9 * step + 9))
        start = stage.order.position_at(9 * step + 9)
    for number in range(3):
        of_source = [draw for source, draw in draws if source == number]
        assert of_source == list(range(len(of_source))) and of_source


def test_sources_are_named_by_as_much_of_their_paths_as_tells_them_apart():
    assert names_of(["data/web/", "books.txt", "code/*.py"]) == ["web", "books.txt", "code/*.py"]
    assert names_of(["a/en/train", "a/de/train"]) == ["en/train", "de/train"]
    with pytest.raises(InputError, match="a/web is listed twice"):
        names_of(["a/web", "b", "a/web/"])

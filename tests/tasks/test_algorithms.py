"""The CRF and CKY against brute force."""

import itertools

import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from clozejax.tasks.parse.cky import best_trees
from clozejax.tasks.tag import crf

SEEDS = st.integers(0, 2**30)
chain = jax.jit(
    lambda *x: (crf.log_partition(*x), crf.viterbi(*x), jax.grad(crf.log_partition)(*x))
)
path_score, trees = jax.jit(crf.path_score), jax.jit(best_trees)


@given(SEEDS, st.integers(1, 5))
def test_the_crf_equals_brute_force(seed, words):
    random = np.random.default_rng(seed)
    emissions, moves = random.normal(0, 2, (5, 3)), random.normal(0, 2, (4, 4))
    is_word = np.arange(5) < words

    def score(path):
        steps = itertools.pairwise([3, *path, 3])
        return sum(emissions[at, tag] for at, tag in enumerate(path)) + sum(moves[s] for s in steps)

    paths = list(itertools.product(range(3), repeat=words))
    scores = np.array(list(map(score, paths)))
    partition, best, marginals = jax.device_get(chain(emissions, moves, is_word))
    assert partition == pytest.approx(scipy.special.logsumexp(scores), abs=1e-4)
    assert tuple(best[:words]) == paths[scores.argmax()]
    expected = np.einsum("p,pwc->wc", scipy.special.softmax(scores), np.eye(3)[np.array(paths)])
    np.testing.assert_allclose(marginals[:words], expected, atol=1e-4)
    tags = random.integers(0, 3, 5)
    found = float(path_score(emissions, moves, is_word, tags))
    assert found == pytest.approx(score(tags[:words]), abs=1e-4)


def all_trees(start, end):
    if end - start == 1:
        yield {(start, end)}
    for split in range(start + 1, end):
        for left, right in itertools.product(all_trees(start, split), all_trees(split, end)):
            yield {(start, end)} | left | right


@given(SEEDS, st.lists(st.integers(0, 7), min_size=3, max_size=3))
def test_cky_equals_brute_force_for_each_sentence_of_a_batch(seed, lengths):
    scores = np.random.default_rng(seed).normal(size=(3, 8, 8))
    found = trees(scores, np.array(lengths)).tolist()
    for chart, words, spans in zip(scores, lengths, found, strict=True):
        best = max(all_trees(0, words), key=lambda t, c=chart: sum(c[s] for s in t), default=set())
        assert sorted(tuple(span) for span in spans if span != [0, 0]) == sorted(best)

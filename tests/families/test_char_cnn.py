import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.families.char_cnn import CharacterCNN, _encode_distinct, distinct_words
from clozejax.layers.architecture import Execution
from clozejax.text.spelling import spell_words
from tests import samples

WORDS = ["the", "naïve", "x" * 80, "the", "中", "a", "naïve", "the", "b", "c", "the", "d"]


def slow_vector(params, word):
    codes = list(word.encode()[:50])
    rows = np.zeros((50, params["byte_embedding"].shape[1]))
    rows[: len(codes)] = params["byte_embedding"][np.add(codes, 1)]

    def dense(name, x):
        return x @ params[name]["kernel"] + params[name]["bias"]

    peaks = [
        np.max([dense(f"filters_{w}", rows[at : at + w].ravel()) for at in range(51 - w)], axis=0)
        for w in range(1, 7)
    ]
    x = np.maximum(np.concatenate(peaks), 0)
    update, gate = np.split(dense("highway", x), 2)
    gate = 1 / (1 + np.exp(-gate))
    return dense("projection", gate * x + (1 - gate) * np.maximum(update, 0))


@pytest.mark.parametrize("shards", [1, 2])
def test_each_word_has_the_vector_of_the_slow_version(shards):
    shape = samples.architecture(characters=4)
    params = samples.random_params(samples.objective(shape))["characters"]
    spelt = spell_words([word.encode() for word in WORDS]).reshape(2, 6, 50)
    cnn = CharacterCNN(shape, Execution(shards=shards))
    found = jax.jit(cnn.apply)({"params": params}, spelt).reshape(12, -1)
    expected = [slow_vector(params["words"], word) for word in WORDS]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.long
def test_the_gate_starts_open_and_the_markers_have_vectors_of_their_own():
    problem = samples.objective(samples.architecture(characters=4))
    params = jax.jit(problem.init)(jax.random.key(0))["characters"]
    np.testing.assert_array_equal(params["words"]["highway"]["bias"], [0] * 72 + [1] * 72)
    row = problem.template.pad(problem.template.lay_out([[7], [8]]), 5)
    found = CharacterCNN(problem.encoder.architecture).apply({"params": params}, row["bytes"][None])
    np.testing.assert_array_equal(found[0, ::2], params["words"]["marker_embedding"][[0, 1, 0], :])


@given(st.lists(st.sampled_from([b"", b"a", b"ab", b"ba", b"a" * 50]), min_size=9, max_size=9))
def test_distinct_words_come_once_and_give_back_every_word(words):
    spelt = spell_words(words)
    distinct, places, count = jax.jit(distinct_words)(spelt)
    assert count == len(set(words))
    np.testing.assert_array_equal(np.asarray(distinct)[places], spelt)


def test_only_the_distinct_words_are_encoded_and_repeats_add_their_gradients():
    encoded = []

    def encode(scale, chunk):
        jax.debug.callback(lambda chunk: encoded.extend(chunk[0, :, 0].tolist()), chunk)
        return scale * chunk[..., :1]

    spelt = spell_words([b"a", b"b", b"c", b"d"] * 8)[None]
    total = jax.jit(lambda scale: _encode_distinct(encode, scale, spelt).sum())
    assert jax.block_until_ready(total(1.0)) == 8 * (98 + 99 + 100 + 101)
    assert sorted(encoded) == [98, 99, 100, 101]
    assert jax.jit(jax.grad(total))(1.0) == 8 * (98 + 99 + 100 + 101)

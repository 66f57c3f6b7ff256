import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.text.vocabulary import train_tokenizer
from clozejax.text.words import split_unspaced
from tests import samples

WORDS = {
    "The hippopotamus purrs.": ["The", "hippopotamus", "purrs", "."],
    "a (barnyard), 1984": ["a", "(", "barnyard", ")", ",", "1984"],
    "naïve Größe привет": ["naïve", "Größe", "привет"],
    "猫が好き cats": ["猫", "が", "好", "き", "cats"],
    "owl—hooted": ["owl", "—", "hooted"],
}


@pytest.fixture(scope="module", params=["bpe", "wordpiece"])
def subwords(request):
    letters = " ".join(f"{x} a{x}" for x in sorted(set("".join(WORDS))))
    return train_tokenizer([samples.prose(200), letters, letters], request.param, 300, False)


def words_of(text, offsets, word_starts):
    bounds = [*offsets[word_starts, 0], len(text)]
    words = (text[start:end].strip() for start, end in itertools.pairwise(bounds))
    return [word for word in words if word]


@pytest.mark.parametrize(("text", "words"), WORDS.items())
def test_the_ids_alone_give_the_words(subwords, text, words):
    (tokens,) = subwords.encode([text])
    word_starts = subwords.word_rule.word_starts(tokens.ids)
    assert words_of(text, tokens.offsets, word_starts) == words
    on_device = jax.jit(lambda ids: subwords.word_rule.word_starts(ids, jax.numpy))(tokens.ids)
    np.testing.assert_array_equal(on_device, word_starts)


@given(st.lists(st.text("abcdehiorstéüжя", min_size=1, max_size=12), min_size=1, max_size=6))
def test_words_of_letters_are_the_tokenizers_own(tokenizer, words):
    (tokens,) = tokenizer.encode([" ".join(words)])
    np.testing.assert_array_equal(tokenizer.word_rule.word_starts(tokens.ids), tokens.word_starts)


def test_no_word_runs_over_a_special_token(tokenizer):
    (ids,) = tokenizer.ids(["hippo"])
    sequence = np.array([*ids, tokenizer.specials.cls, *ids[1:], tokenizer.specials.pad])
    starts = np.flatnonzero(tokenizer.word_rule.word_starts(sequence))
    assert starts.tolist() == [0, len(ids), len(ids) + 1, len(sequence) - 1]


def test_each_token_of_a_word_tokenizer_is_a_word():
    tokenizer = train_tokenizer([samples.prose(50)], "word", 300, False)
    assert tokenizer.word_rule.word_starts(tokenizer.ids(["The cat purrs."])[0]).all()


def test_a_masked_model_does_not_take_a_clause_of_chinese_for_one_word(tokenizer):
    text = "hippo猫很好, cats"
    (tokens,) = tokenizer.encode([text])
    assert words_of(text, tokens.offsets, tokens.word_starts) == ["hippo猫很好", ",", "cats"]
    split = split_unspaced(text, tokens)
    assert words_of(text, split.offsets, split.word_starts) == ["hippo", *"猫很好", ",", "cats"]
    assert split.word_starts.sum() == 6

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.runs.changed_words import change_words
from clozejax.text.vocabulary import train_tokenizer

WORDS = ["The", "cat", "dog", "owl", "in", "at", "the", "barn", "night", ".", "hippopotamus"]


def copies_of(tokenizer, texts):
    """Returns each changed sentence's text, with the texts of its copies."""

    def spell(sentence):
        return "".join(map(tokenizer.spell, sentence.ids)).strip()

    changed = change_words(tokenizer.ids(texts), tokenizer)
    return {spell(x.original): [spell(copy) for copy in x.copies] for x in changed}


def test_a_new_word_is_one_that_the_text_has_beside_both_neighbours(tokenizer):
    texts = ["The cat in the barn.", "The dog at night.", "The dog in the river."]
    copies = copies_of(tokenizer, texts)
    assert sorted(copies[texts[0]]) == ["The cat in the river.", "The dog in the barn."]
    # "cat" never stands before "at".
    assert texts[1] not in copies


def test_a_word_of_several_tokens_is_left_alone(tokenizer):
    assert not copies_of(tokenizer, ["The hippopotamus in the barn.", "The cat in the barn."])


def test_pieces_of_long_sentences_come_after_the_short_ones(tokenizer):
    long = " ".join(["The cat in the barn", "The dog in the river"] * 4)
    first, *pieces = copies_of(tokenizer, [long, "The owl in the barn."])
    assert first == "The owl in the barn."
    assert " ".join(pieces) == long and len(pieces) == 2


@pytest.mark.parametrize(
    "texts",
    [["我看猫了。", "我看书了。"], ["वह घर में है ।", "वह घर का है ।"]],
    ids=["no spaces", "combining marks"],
)
def test_words_are_changed_in_other_scripts(texts):
    words = " ".join(texts) if " " in texts[0] else " ".join("".join(texts))
    tokenizer = train_tokenizer([words] * 9, "wordpiece", 100, False)
    assert list(map(len, copies_of(tokenizer, texts).values())) == [1, 1]


def test_a_clause_without_spaces_is_not_one_word_in_bytes():
    # The digits keep each character a token of its own, with no space in it.
    tokenizer = train_tokenizer(["1".join("我看猫书了。")] * 9, "bpe", 330, False)
    assert copies_of(tokenizer, ["我看猫了。", "我看书了。"])["我看猫了。"] == ["我看书了。"]


def test_a_word_is_not_changed_into_another_case_of_itself(tokenizer):
    assert not copies_of(tokenizer, ["in the barn", "in The barn"])


@given(st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12), max_size=30))
def test_a_copy_differs_in_one_token_and_has_no_new_pair_of_tokens(tokenizer, sentences):
    ids = tokenizer.ids([" ".join(words) for words in sentences])
    known = {pair for x in ids for pair in itertools.pairwise(x)}
    for original, copies in change_words(ids, tokenizer):
        assert len(original) <= 24
        for copy in copies:
            assert np.sum(copy.ids != original.ids) == 1
            assert set(itertools.pairwise(copy.ids)) <= known

import functools

import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers

from clozejax.errors import InputError
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import commonest_words, extended, is_new, train_tokenizer
from tests import samples

KINDS = ["wordpiece", "bpe", "bpe with no first space", "unigram"]
WORDS = ["catdog", "moo-2", "hillé"]


@functools.cache
def pair(kind):
    """A tokenizer, and the same with `WORDS`."""
    if kind == "unigram":
        pieces = ["<unk>", *"▁.,-2éabcdefghijklmnopqrstuvwxyzT", "▁cat", "dog", "▁the", "▁moo"]
        backend = tokenizers.Tokenizer(models.Unigram([(piece, -5.0) for piece in pieces], 0))
        backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    else:
        trained = train_tokenizer([samples.prose(200)], kind.split()[0], 330, kind == "wordpiece")
        backend = tokenizers.Tokenizer.from_str(trained.definition)
        if kind == "bpe with no first space":
            backend.normalizer = None
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    old = Tokenizer(backend.to_str())
    return old, extended(old, WORDS)


def fields(tokenizer, text):
    return [array.tolist() for array in vars(tokenizer.encode([text])[0]).values()]


glue = st.sampled_from(["s", "un", "7", "_", "ж", "catdog"])
inside = st.builds(str.__add__, glue, st.sampled_from(WORDS)) | st.builds(
    str.__add__, st.sampled_from(WORDS), glue
)
others = st.sampled_from(["cat", "dog", "moo", "hill", "moo-", "<mask>"]) | st.text(max_size=4)
gaps = st.sampled_from([" ", "  ", "\n", ", ", ".", " ("])


@given(st.lists(st.tuples(gaps, inside | others), max_size=6), st.integers(0, 1))
@example([(" ", "catdogs"), (" ", "bobcatdog"), (" ", "moo-22")], 1)
def test_text_without_new_words_is_tokenised_as_before(parts, start):
    text = "".join(gap + word for gap, word in parts)[start:]
    for old, new in map(pair, KINDS):
        assert fields(new, text) == fields(old, text)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_word_is_one_piece_with_its_space_and_stays_so_when_saved(kind):
    old, new = pair(kind)
    new = Tokenizer(new.definition, new.roles)
    assert (new.vocab_size, new.specials) == (old.vocab_size + 3, old.specials)
    for index, word in enumerate(WORDS, old.vocab_size):
        before, after = (ids.tolist() for ids in old.ids(["the", " cat"]))
        assert new.ids([f"the {word} cat"])[0].tolist() == [*before, index, *after]
        assert new.ids([word])[0].tolist() == [index]
        assert index in new.ids([f"({word})."])[0]
        assert not is_new(new, word)
    assert new.spell(index) == ("hille" if kind == "wordpiece" else " hillé")


def test_the_commonest_words_that_take_several_pieces_are_learnt():
    old, _ = pair("wordpiece")
    texts = ["The cat, the cat, the cat: 1999 1999 1999 1999.", "Zebra (zebra), ZEBRA? Yak gnu."]
    assert commonest_words(old, texts, 2) == ["zebra", "gnu"]
    assert commonest_words(old, texts, 10**30) == ["zebra", "gnu", "yak"]
    assert extended(old, ["Yak", "yak"]).vocab_size == old.vocab_size + 1


def test_a_tokenizer_that_would_never_find_the_word_is_refused():
    backend = tokenizers.Tokenizer.from_str(pair("unigram")[0].definition)
    backend.normalizer = normalizers.Prepend("▁")
    with pytest.raises(InputError, match="cannot keep"):
        extended(Tokenizer(backend.to_str()), ["catdog"])

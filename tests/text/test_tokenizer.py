import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.families import FAMILIES
from clozejax.text.layout import Layout
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import train_tokenizer
from clozejax.text.windows import windows
from clozejax.text.words import candidate_id, encode_blanks, word_of_each_piece, word_spans
from tests import samples

MARKUP = "a <s> b<sep> [SEP] [MASK] <mask> <pad>"


def spelt(tokenizer, ids):
    return [tokenizer.spell(int(index)) for index in ids]


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_special_tokens_in_text_are_ordinary_text(kind):
    tokenizer = train_tokenizer([MARKUP] * 50, kind, 400, False)
    (encoded,) = tokenizer.encode([MARKUP])
    assert not set(encoded.ids.tolist()) & set(tokenizer.specials.reserved)
    assert "".join(spelt(tokenizer, encoded.ids)).replace(" ", "") == MARKUP.replace(" ", "")


def test_a_given_tokenizer_loses_its_truncation_and_gains_the_tokens_it_lacks():
    pieces = [("<unk>", 0), ("<s>", 0), *((piece, -5) for piece in "▁<s>a")]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.enable_truncation(2)
    backend.enable_padding(length=20)
    tokenizer = Tokenizer(backend.to_str())
    assert spelt(tokenizer, tokenizer.encode(["a<s>"])[0].ids) == [" ", "a", "<", "s", ">"]
    assert (tokenizer.specials.cls, tokenizer.specials.sep, tokenizer.vocab_size) == (1, 8, 10)
    assert Tokenizer(tokenizer.definition, tokenizer.roles).specials == tokenizer.specials


@given(st.text(st.characters(codec="utf-8"), max_size=30).filter(str.strip))
def test_every_piece_belongs_to_a_word_in_order_and_none_is_unknown(tokenizer, text):
    (encoded,) = tokenizer.encode([text])
    spans = word_spans(text)
    owners = word_of_each_piece(spans, encoded.offsets)
    assert [text[start:end] for start, end in spans] == text.split()
    assert set(owners.tolist()) == set(range(len(spans)))
    assert (np.diff(owners) >= 0).all()
    assert tokenizer.specials.unk not in encoded.ids


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("The [MASK] barks.", [" The", "<mask>", " barks", "."]),
        ("[MASK] cat [MASK].", ["<mask>", " cat", "<mask>", "."]),
        ("The  [MASK][MASK] [MASK]s", [" The", "<mask>", "<mask>", "<mask>", "s"]),
    ],
)
def test_a_blank_is_one_piece_and_leaves_its_neighbours_as_they_were(tokenizer, text, pieces):
    ids, blanks = encode_blanks(tokenizer, text)
    assert spelt(tokenizer, ids) == pieces
    assert blanks.tolist() == [at for at, piece in enumerate(pieces) if piece == "<mask>"]


def test_a_candidate_is_the_piece_it_would_be_in_its_place(tokenizer):
    found = [
        candidate_id(tokenizer, "The [MASK] purrs[MASK]", *case) for case in [(0, "cat"), (1, ".")]
    ]
    assert spelt(tokenizer, found) == [" cat", "."]
    with pytest.raises(InputError, match=r"one piece.*'zebra'"):
        candidate_id(tokenizer, "The [MASK]", 0, "zebra")


@given(st.integers(0, 200), st.integers(1, 40))
def test_windows_own_each_position_once_with_context_on_both_sides(length, room):
    found = windows(length, room)
    assert [at for window in found for at in window.owned] == list(range(length))
    for start, end, owned in found:
        assert 0 <= start <= owned.start < owned.stop <= end <= min(length, start + room)
        assert start == 0 or owned.start - start >= room // 4
        assert end == length or end - owned.stop >= room // 4


@given(st.integers(0, 30), st.integers(0, 30), st.integers(5, 40))
def test_a_pair_is_cut_from_its_longer_text_until_it_fits(first, second, length):
    cut = Layout(FAMILIES["bert"].template, samples.SPECIALS).truncate(
        [np.arange(first), np.arange(second)], length
    )
    assert sum(map(len, cut)) == min(first + second, length - 3)
    for whole, kept, other in [(first, *map(len, cut)), (second, *map(len, cut[::-1]))]:
        assert kept == whole or kept >= other - 1


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_training_gives_the_same_tokenizer_every_time(kind):
    texts = [samples.prose(50), "Quizzical vexed Jews jump, 1234567890!"]
    assert len({train_tokenizer(texts, kind, 300, False).definition for _ in range(5)}) == 1

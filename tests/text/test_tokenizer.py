import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.families import FAMILIES
from clozejax.text.blanks import candidate_ids, encode_blanks
from clozejax.text.template import Template
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import train_tokenizer
from clozejax.text.windows import windows
from clozejax.text.words import align_tokens_to_words, word_of_each_token, word_spans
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
    owners = word_of_each_token(spans, encoded.offsets)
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
        ("The\n<mask> barks.", [" The", "<mask>", " barks", "."]),
    ],
)
def test_a_blank_is_one_piece_and_leaves_its_neighbours_as_they_were(tokenizer, text, pieces):
    ids, blanks = encode_blanks(tokenizer, text)
    assert spelt(tokenizer, ids) == pieces
    assert blanks.tolist() == [at for at, piece in enumerate(pieces) if piece == "<mask>"]


@pytest.fixture(scope="module")
def spacing():
    """Like RoBERTa's, it keeps every space and adds none."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([samples.prose(20), 'cat." 我们'], trainer)
    return Tokenizer(backend.to_str())


@pytest.mark.parametrize(
    ("text", "candidate", "pieces"),
    [
        ("The [MASK]", "cat", [" cat"]),
        ("The  [MASK]", "cat", [" cat"]),
        ("The\r\n<mask>", "cat", [" cat"]),
        ("The [MASK]", " cat", [" cat"]),
        ("The[MASK]", " cat", [" cat"]),
        ("The[MASK]", "cat", ["cat"]),
        ("The [MASK]", "##cat", ["cat"]),
        ("The cat purrs[MASK]", ".", ["."]),
        ("The [MASK]", "cat purrs", [" cat", " purrs"]),
    ],
)
def test_a_candidate_is_the_pieces_it_would_be_in_its_place(spacing, text, candidate, pieces):
    assert spelt(spacing, candidate_ids(spacing, text, 0, candidate)) == pieces


def test_a_candidate_needs_pieces_of_text(tokenizer):
    assert spelt(tokenizer, candidate_ids(tokenizer, "The [MASK] purrs[MASK]", 1, ".")) == ["."]
    for own, word in [(tokenizer, " "), (train_tokenizer(["a b"], "wordpiece", 50, False), "猫")]:
        with pytest.raises(InputError, match="not in this model's vocabulary"):
            candidate_ids(own, "The [MASK]", 0, word)


def words_of(tokenizer, text, split_punctuation=False):
    (encoded,) = tokenizer.encode([text])
    tokens = spelt(tokenizer, encoded.ids)
    spans, owners = align_tokens_to_words(text, tokens, encoded.offsets, split_punctuation)
    return [text[start:end] for start, end in spans], tokens, owners.tolist()


def test_spare_white_space_is_no_words_own(spacing):
    _, tokens, owners = words_of(spacing, "The  cat\tcat zz ")
    assert tokens == ["The", " ", " cat", "\t", "cat", " ", "z", "z", " "]
    assert owners == [0, -1, 1, -1, 2, 3, 3, 3, -1]


@pytest.mark.parametrize(
    ("text", "on_request", "words"),
    [
        ("The cat likes 北京.", False, "The|cat|likes|北京."),
        ("我们 喜欢 北京", False, "我们|喜欢|北京"),
        ("他说 我们喜欢Python。", False, "他|说|我们|喜|欢|Python|。"),
        ('"Don’t," 3.5 cafe\u0301-cat."', True, '"|Don’t|,|"|3.5|cafe\u0301|-|cat|."'),
    ],
)
def test_words_are_parted_but_never_within_a_piece(spacing, text, on_request, words):
    assert "|".join(words_of(spacing, text, on_request)[0]) == words


@pytest.fixture(scope="module")
def every_kind(tokenizer, spacing):
    unigram = tokenizers.implementations.SentencePieceUnigramTokenizer()
    unigram.train_from_iterator([samples.prose(20)], 60, False, ["<unk>"], unk_token="<unk>")
    others = [train_tokenizer([samples.prose(20)], x, 80, True) for x in ("wordpiece", "word")]
    return [tokenizer, spacing, Tokenizer(unigram.to_str()), *others]


RUNS = ["The cat purrs. ", "night", "a", " ", "\n", "猫", "🙂", "e\u0301", "<s>", "!"]


@given(st.lists(st.tuples(st.sampled_from(RUNS), st.sampled_from([1, 2, 9, 150])), max_size=25))
def test_a_text_in_slices_has_the_pieces_of_the_whole(every_kind, runs):
    text = "".join(run * count for run, count in runs)
    for tokenizer in every_kind:
        (whole,) = tokenizer.encode([text])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("clozejax.text.tokenizer._SLICE", 500)
            patch.setattr("clozejax.text.tokenizer._MARGIN", 110)
            _, sliced, _ = tokenizer.encode(["a", text, "b"])
            assert tokenizer.ids([text])[0].tolist() == whole.ids.tolist()
        np.testing.assert_equal(vars(sliced), vars(whole))


def test_the_library_is_never_given_a_long_text_whole(tokenizer, monkeypatch):
    lengths, backend = [], tokenizer._backend

    class Recording:
        model = backend.model

        def encode(self, text, **options):
            lengths.append(len(text))
            return backend.encode(text, **options)

    monkeypatch.setattr(tokenizer, "_backend", Recording())
    assert len(tokenizer.encode(["The cat purrs. " * 12_000])[0]) == 48_000
    assert max(lengths) == 2**16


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
    cut = Template(FAMILIES["bert"].template, samples.SPECIALS).truncate(
        [np.arange(first), np.arange(second)], length
    )
    assert sum(map(len, cut)) == min(first + second, length - 3)
    for whole, kept, other in [(first, *map(len, cut)), (second, *map(len, cut[::-1]))]:
        assert kept == whole or kept >= other - 1


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_training_gives_the_same_tokenizer_every_time(kind):
    texts = [samples.prose(50), "Quizzical vexed Jews jump, 1234567890!"]
    assert len({train_tokenizer(texts, kind, 300, False).definition for _ in range(5)}) == 1

"""Training a tokenizer on a corpus, and adding words to one."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from clozejax.errors import require
from clozejax.text.tokenizer import Tokenizer

# Training takes quadratic time in a word's length, so longer words are left out of it.
LONGEST_WORD = 200
_SPECIAL_TOKENS = ["<pad>", "<unk>", "<s>", "<sep>", "<mask>"]


def _byte_pairs(texts: Iterable[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    """Byte-level, so that no text is unknown. Any run of white space is one space."""
    backend = tokenizers.Tokenizer(models.BPE())
    steps = [
        normalizers.NFC(),
        normalizers.Replace(tokenizers.Regex(r"\s+"), " "),
        normalizers.Strip(),
    ]
    backend.normalizer = normalizers.Sequence(steps + [normalizers.Lowercase()] * lowercase)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=_SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def _word_piece_backend(pieces: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _word_pieces(texts: Iterable[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    """Left alone, the trainer numbers the characters at random and breaks ties by that."""
    backend: Any = _word_piece_backend({}, lowercase)
    runs, inner = collections.Counter(run for text in texts for run in text.split()), set()
    counts: collections.Counter[str] = collections.Counter()
    for run, count in runs.items():
        for word, _ in backend.pre_tokenizer.pre_tokenize_str(
            backend.normalizer.normalize_str(run)
        ):
            inner.update(word[1:])
            counts.update(dict.fromkeys(word, count))
    # A character takes two entries: at the start of a word, and within one.
    alphabet = sorted(counts, key=lambda character: (-counts[character], character))[: size // 8]
    continuations = [f"##{character}" for character in alphabet if character in inner]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *continuations],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    # The texts have been read once already, and only their words' counts matter.
    repeated = (
        f"{run} " * min(left, 1000)
        for run, count in runs.items()
        for left in range(count, 0, -1000)
    )
    backend.train_from_iterator(repeated, trainer)
    return _word_piece_backend(backend.get_vocab(), lowercase)


def _words(texts: Iterable[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    """Whole words and punctuation marks, the commonest first, as an adaptive softmax needs."""
    backend = tokenizers.Tokenizer(models.WordLevel(unk_token="<unk>"))
    clean = normalizers.BertNormalizer(strip_accents=False, lowercase=lowercase)
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), clean])
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordLevelTrainer(
        vocab_size=size, special_tokens=_SPECIAL_TOKENS, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def train_tokenizer(texts: Iterable[str], kind: str, size: int, lowercase: bool) -> Tokenizer:
    """A tokenizer of `size` pieces, or fewer if the texts do not have that many."""
    shortened = (
        " ".join(word[:LONGEST_WORD] for word in text.split()) if len(text) > LONGEST_WORD else text
        for text in texts
    )
    train = {"bpe": _byte_pairs, "wordpiece": _word_pieces, "word": _words}[kind]
    return Tokenizer(train(shortened, size, lowercase).to_str())


def is_new(tokenizer: Tokenizer, word: str) -> bool:
    """Whether it is unknown or takes several pieces, and no piece is spelt as it is."""
    (pieces,) = tokenizer.ids([f" {word}"])
    is_whole = len(pieces) < 2 and tokenizer.specials.unk not in pieces.tolist()
    return not is_whole and tokenizer.piece_id(tokenizer.as_read(word)) is None


def commonest_words(tokenizer: Tokenizer, texts: Iterable[str], count: int) -> list[str]:
    """So many of the texts' new words. Numbers are none, and ties go by the alphabet."""
    counts: collections.Counter[str] = collections.Counter()
    # It ends a word where the library does when it looks for an added one.
    parting = pre_tokenizers.Whitespace()
    for run, own in collections.Counter(run for text in texts for run in text.split()).items():
        for word, _ in parting.pre_tokenize_str(tokenizer.normalised(run)):
            if len(word) <= LONGEST_WORD and any(map(str.isalpha, word)):
                counts[word] += own
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    new = (word for word in ranked if is_new(tokenizer, word))
    return list(itertools.islice(new, min(count, len(ranked))))


def extended(tokenizer: Tokenizer, words: Iterable[str]) -> Tokenizer:
    """With an id for each of these new words, which it gets only where it stands whole."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    spelt = list(dict.fromkeys(map(tokenizer.as_read, words)))
    # Where a word's first piece holds the space before it, so does a new word.
    spaced = isinstance(backend.model, models.BPE | models.Unigram)
    backend.add_tokens([tokenizers.AddedToken(x, single_word=True, lstrip=spaced) for x in spelt])
    larger = Tokenizer(backend.to_str(), tokenizer.roles)
    found = larger.ids([f"a {word} a" for word in spelt])
    for index, (word, ids) in enumerate(zip(spelt, found, strict=True), tokenizer.vocab_size):
        require(index in ids, f"tokenizer.add_words: this tokenizer cannot keep {word!r} whole.")
    return larger

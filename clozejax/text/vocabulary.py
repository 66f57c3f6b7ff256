"""Trains a tokenizer on a corpus, and adds words to an existing one."""

import collections
import itertools
import re
from collections.abc import Iterable
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from clozejax.errors import require
from clozejax.text.tokenizer import Tokenizer

# Training takes quadratic time in a word's length, so longer words are left out of it.
LONGEST_WORD = 200
_SPECIAL_TOKENS = ["<pad>", "<unk>", "<s>", "<sep>", "<mask>"]
_OVERLONG = re.compile(rf"(?<!\S)\S{{{LONGEST_WORD},}}|(?<!\s)\s{{{LONGEST_WORD},}}")


def _train_bpe(
    texts: Iterable[str], size: int, lowercase: bool, keeps_spaces: bool
) -> tokenizers.Tokenizer:
    """Trains byte-level BPE, so that no text is unknown. Runs of white space may be one space."""
    backend = tokenizers.Tokenizer(models.BPE())
    steps: list[normalizers.Normalizer] = [normalizers.NFC()]
    if not keeps_spaces:
        steps += [normalizers.Replace(tokenizers.Regex(r"\s+"), " "), normalizers.Strip()]
    if lowercase:
        steps.append(normalizers.Lowercase())
    backend.normalizer = normalizers.Sequence(steps)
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


def _wordpiece_backend(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _train_wordpiece(texts: Iterable[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    """Trains WordPiece reproducibly.

    The alphabet is fixed first, since the trainer would number the characters at random and break
    ties by those numbers.
    """
    backend: Any = _wordpiece_backend({}, lowercase)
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
    return _wordpiece_backend(backend.get_vocab(), lowercase)


def _train_word_level(texts: Iterable[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    """Trains on whole words and punctuation, the commonest first, as an adaptive softmax needs."""
    backend = tokenizers.Tokenizer(models.WordLevel(unk_token="<unk>"))
    clean = normalizers.BertNormalizer(strip_accents=False, lowercase=lowercase)
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), clean])
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordLevelTrainer(
        vocab_size=size, special_tokens=_SPECIAL_TOKENS, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def train_tokenizer(
    texts: Iterable[str], kind: str, size: int, lowercase: bool, keeps_spaces: bool = False
) -> Tokenizer:
    """Trains a tokenizer of `size` tokens, or fewer if the texts do not have that many.

    Only BPE can have tokens for white space, and has them if it `keeps_spaces`.
    """
    shortened = (_OVERLONG.sub(lambda run: run[0][:LONGEST_WORD], text) for text in texts)
    if kind == "bpe":
        return Tokenizer(_train_bpe(shortened, size, lowercase, keeps_spaces).to_str())
    train = {"wordpiece": _train_wordpiece, "word": _train_word_level}[kind]
    return Tokenizer(train(shortened, size, lowercase).to_str())


def is_new(tokenizer: Tokenizer, word: str) -> bool:
    """Returns whether a word is unknown or takes several tokens, and no token is spelt like it."""
    (ids,) = tokenizer.ids([f" {word}"])
    is_whole = len(ids) < 2 and tokenizer.specials.unk not in ids.tolist()
    return not is_whole and tokenizer.token_to_id(tokenizer.as_read(word)) is None


def commonest_words(tokenizer: Tokenizer, texts: Iterable[str], count: int) -> list[str]:
    """Returns the texts' `count` commonest new words, without numbers. Ties go alphabetically."""
    counts: collections.Counter[str] = collections.Counter()
    # It ends a word where the library does when it looks for an added one.
    splitter = pre_tokenizers.Whitespace()
    for run, occurrences in collections.Counter(
        run for text in texts for run in text.split()
    ).items():
        for word, _ in splitter.pre_tokenize_str(tokenizer.normalised(run)):
            if len(word) <= LONGEST_WORD and any(map(str.isalpha, word)):
                counts[word] += occurrences
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    new = (word for word in ranked if is_new(tokenizer, word))
    return list(itertools.islice(new, min(count, len(ranked))))


def extended(tokenizer: Tokenizer, words: Iterable[str]) -> Tokenizer:
    """Returns the tokenizer with an id for each new word. Only the whole word gets that id."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    normalised = list(dict.fromkeys(map(tokenizer.as_read, words)))
    # Where a word's first subword holds the space before it, so does a new word.
    takes_space = isinstance(backend.model, models.BPE | models.Unigram)
    backend.add_tokens(
        [tokenizers.AddedToken(x, single_word=True, lstrip=takes_space) for x in normalised]
    )
    larger = Tokenizer(backend.to_str(), tokenizer.roles)
    encoded = larger.ids([f"a {word} a" for word in normalised])
    for index, (word, ids) in enumerate(
        zip(normalised, encoded, strict=True), tokenizer.vocab_size
    ):
        require(index in ids, f"tokenizer.add_words: this tokenizer cannot keep {word!r} whole.")
    return larger

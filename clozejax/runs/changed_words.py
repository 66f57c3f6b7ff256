"""Makes minimal pairs from plain text in any language, by changing one word of a sentence.

The new word is one that the text has elsewhere after the same token, and before the same token. So
common words and pairs of words, which are what a model first learns of a corpus, are of little help
in finding it. Both words are single tokens, so the length is of none.
"""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clozejax.corpus.pack_index import cut_point
from clozejax.corpus.split import Split
from clozejax.text.template import SENTENCE_START, WORD_START
from clozejax.text.tokenizer import Encoded, Tokenizer

_MOST_TOKENS_READ = 200_000
# Each pair has one changed word whatever its length, so short sentences tell most for their cost.
_MOST_TOKENS = 24
_COPIES_PER_SENTENCE = 2


class ChangedSentence(NamedTuple):
    """Its texts are tokens alone, so their offsets are all zero."""

    original: Encoded
    copies: list[Encoded]


class _Word(NamedTuple):
    position: int
    previous: int
    token: int
    following: int


class _Bigrams:
    """Counts the words that stand after each token, and before it."""

    def __init__(self, words: Iterable[_Word]) -> None:
        self._counts = collections.Counter[int]()
        self._after = collections.defaultdict[int, collections.Counter[int]](collections.Counter)
        self._before = collections.defaultdict[int, collections.Counter[int]](collections.Counter)
        for word in words:
            self._counts[word.token] += 1
            self._after[word.previous][word.token] += 1
            self._before[word.following][word.token] += 1

    def odds(self, word: _Word) -> dict[int, float]:
        """Returns the odds that a bigram model gives to each token in this word's place."""
        after, before = self._after[word.previous], self._before[word.following]
        tokens = sorted(after.keys() & before.keys())
        return {token: after[token] * before[token] / self._counts[token] for token in tokens}


def sentences_of(text: Split) -> list[np.ndarray]:
    """Returns the token ids of each sentence in a sample of the text."""
    sample = text.few_shards(_MOST_TOKENS_READ).capped(_MOST_TOKENS_READ)
    ids, flags = sample.read(0, len(sample))
    return [x for x in np.split(ids, np.flatnonzero(flags & SENTENCE_START)) if len(x)]


def _pieces(ids: np.ndarray, tokenizer: Tokenizer) -> Iterator[Encoded]:
    """Yields a short sentence whole, and a long one cut between words."""
    word_starts, start = tokenizer.word_rule.word_starts(ids), 0
    while start < len(ids):
        is_last = len(ids) - start <= _MOST_TOKENS
        end = len(ids) if is_last else cut_point(WORD_START * word_starts, start, _MOST_TOKENS)
        yield Encoded(ids[start:end], word_starts[start:end], np.zeros((end - start, 2), int))
        start = end


def _letters(token: int, tokenizer: Tokenizer) -> str:
    """Returns a token's text in lower case if it has only letters and their marks, or else ''."""
    text = tokenizer.spell(token).strip().casefold()
    return text if all(unicodedata.category(x)[0] in "LM" for x in text) else ""


def _words(text: Encoded, tokenizer: Tokenizer) -> Iterator[_Word]:
    """Yields the words that are a single token of letters, and have a token on each side."""
    ids = text.ids.tolist()
    for at in range(1, len(ids) - 1):
        if text.word_starts[at] and text.word_starts[at + 1] and _letters(ids[at], tokenizer):
            yield _Word(at, previous=ids[at - 1], token=ids[at], following=ids[at + 1])


def change_words(
    sentences: Sequence[np.ndarray], tokenizer: Tokenizer
) -> Iterator[ChangedSentence]:
    """Yields sentences in a random order, each with copies in which one word differs.

    The short ones come first, and then pieces of the long ones.
    """
    random = np.random.default_rng(0)
    shuffled = [sentences[index] for index in random.permutation(len(sentences))]
    shuffled.sort(key=lambda ids: len(ids) > _MOST_TOKENS)
    texts = [piece for ids in shuffled for piece in _pieces(ids, tokenizer)]
    bigrams = _Bigrams(word for text in texts for word in _words(text, tokenizer))

    def changed(text: Encoded) -> Iterator[Encoded]:
        words = list(_words(text, tokenizer))
        for word in (words[index] for index in random.permutation(len(words))):
            odds, letters = bigrams.odds(word), _letters(word.token, tokenizer)
            if others := [token for token in odds if _letters(token, tokenizer) != letters]:
                weights, ids = np.array([odds[token] for token in others]), text.ids.copy()
                ids[word.position] = random.choice(others, p=weights / weights.sum())
                yield dataclasses.replace(text, ids=ids)

    for text in texts:
        if copies := list(itertools.islice(changed(text), _COPIES_PER_SENTENCE)):
            yield ChangedSentence(text, copies)

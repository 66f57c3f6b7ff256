"""Aligns a text's tokens with its words."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Regex, pre_tokenizers

from clozejax.text.scripts import UNSPACED, UNSPACED_RANGES
from clozejax.text.tokenizer import Encoded, Tokenizer

_SPACED_OUT = re.compile(f"[{UNSPACED_RANGES}] (?=[{UNSPACED_RANGES}])")
_WORD = rf"[\w\p{{Cf}}&&[^{UNSPACED_RANGES}]]+"
# A word with its apostrophes, a number with its separators, or any other character.
_WORD_OR_MARK = pre_tokenizers.Split(
    Regex(rf"{_WORD}((['’]|(?<=\d)[.,:](?=\d)){_WORD})*|\S\p{{M}}*"), "removed", invert=True
)


@dataclasses.dataclass(frozen=True)
class Sentence:
    """A text with its words' spans: each one's first character, and the one after its last."""

    text: str
    spans: Sequence[tuple[int, int]]

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(self.text[start:end] for start, end in self.spans)

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "Sentence":
        starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
        return cls(" ".join(words), [(a, b - 1) for a, b in itertools.pairwise(starts)])


def encode_words(
    tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each sentence's token ids, and the index of each word's first token.

    A word that the tokenizer reduces to nothing becomes the unknown token, and keeps its place.
    """
    unknown = tokenizer.specials.unknown
    texts = list(map(Sentence.of_words, sentences))
    for sentence, encoded in zip(texts, tokenizer.encode([s.text for s in texts]), strict=True):
        word_ids, words = word_of_each_token(sentence.spans, encoded.offsets), len(sentence.spans)
        counts = np.bincount(word_ids, minlength=words)
        empty_words = np.searchsorted(word_ids, np.flatnonzero(counts == 0))
        counts = np.maximum(counts, 1)
        yield np.insert(encoded.ids, empty_words, unknown), np.cumsum(counts) - counts


def word_spans(text: str) -> list[tuple[int, int]]:
    """Returns the start and end of each run of characters between white space."""
    return [match.span() for match in re.finditer(r"\S+", text)]


def word_of_each_token(spans: Sequence[tuple[int, int]], offsets: np.ndarray) -> np.ndarray:
    """Returns the index of each token's word. White space goes with the word after it."""
    ends = [end for _, end in spans]
    last_characters = np.maximum(offsets[:, 1] - 1, offsets[:, 0])
    return np.minimum(np.searchsorted(ends, last_characters, side="right"), len(spans) - 1)


def _is_unspaced(text: str) -> bool:
    """Returns whether a text is mostly in a script without spaces, and none were put in."""
    characters = len(UNSPACED.findall(text))
    other_words = len(re.findall(r"\w+", UNSPACED.sub(" ", text)))
    return characters > max(other_words, 4 * len(_SPACED_OUT.findall(text)))


def split_unspaced(text: str, tokens: Encoded) -> Encoded:
    """Starts a word at each character of a script without spaces, where the tokens allow it.

    Most tokenizers take a whole clause of Chinese for one word.
    """
    if not UNSPACED.search(text):
        return tokens
    word_starts = tokens.word_starts.copy()
    for index, ((_, end), (start, _)) in enumerate(itertools.pairwise(tokens.offsets.tolist()), 1):
        # The bytes of one character have the same offsets.
        if start >= end and UNSPACED.search(text[end - 1 : start + 1]):
            word_starts[index] = True
    return dataclasses.replace(tokens, word_starts=word_starts)


def joined(context: str, text: str) -> str:
    """Joins two texts with a space, unless one is there already or their script has none."""
    seam = context[-1:] + text[:1]
    needs_no_space = len(seam) < 2 or re.search(r"\s", seam) or UNSPACED.search(seam)
    return context + text if needs_no_space else f"{context} {text}"


def align_tokens_to_words(
    text: str, tokens: Sequence[str], offsets: np.ndarray, split_punctuation: bool
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Returns each word's span, and each token's word. A token of spare white space gets -1.

    A token is never split: two words that share one stay together.
    """
    spans = word_spans(text)
    if split_punctuation or _is_unspaced(text):
        inside = np.zeros(len(text) + 1, bool)
        for start, end in offsets.tolist():
            inside[start + 1 : end] = True
        spans = []
        for _, (start, end) in _WORD_OR_MARK.pre_tokenize_str(text):
            if spans and spans[-1][1] == start and inside[start]:
                start = spans.pop()[0]
            spans.append((start, end))
    word_ids, starts = word_of_each_token(spans, offsets), {start for start, _ in spans}
    for index, (token, (start, end)) in enumerate(zip(tokens, offsets.tolist(), strict=True)):
        # The one space before a word belongs to it, also where no token holds the two together.
        if token.isspace() and text[start:end].isspace() and not (token == " " and end in starts):
            word_ids[index] = -1
    return spans, word_ids

"""Cuts a document into passages that fit a model."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np

from clozejax.retrieval.entries import Entry
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.tokenizer import Encoded, Tokenizer

Span = tuple[int, int]

SHORT_PASSAGE = 64
"""In tokens. One vector blurs a longer passage: docs/results.md has the comparison."""
# In lengths of the model. Short passages score higher than long ones, so a record that had them
# would outrank its whole neighbours unduly.
_LONG_RECORD = 4
# A passage's first word may take more tokens than it did after a space.
_SPARE_TOKENS = 4
# How good a place between two tokens is for a cut.
_BETWEEN_WORDS, _BETWEEN_SENTENCES, _BETWEEN_BLOCKS, _BETWEEN_PARAGRAPHS = range(1, 5)
_CLOSERS, _BLANK_LINE = r"""["'”’»)\]」』]{0,3}""", r"(?=[^\S\n]*+\n[^\S\n]*+\n)"
_ENDS = {
    _BETWEEN_SENTENCES: re.compile(rf"[.!?]{_CLOSERS}(?=\s)|[。！？।]{_CLOSERS}"),
    _BETWEEN_BLOCKS: re.compile(rf"\S{_BLANK_LINE}"),
    # A heading, a question or an item of a list has no full stop, and goes with what follows it.
    _BETWEEN_PARAGRAPHS: re.compile(rf"[.!。！।]{_CLOSERS}{_BLANK_LINE}|\Z"),
}


def _rate_cuts(text: str, tokens: Encoded) -> np.ndarray:
    """Rates a cut before each token, and one after the last."""
    ratings = np.append(_BETWEEN_WORDS * tokens.word_starts, 0)
    for rating, pattern in _ENDS.items():
        ends = [match.end() for match in pattern.finditer(text)]
        ratings[np.searchsorted(tokens.offsets[:, 0], ends)] = rating
    return ratings


def _parts(ratings: np.ndarray, start: int, end: int, size: int) -> Iterator[Span]:
    """Yields the tokens of each part of a paragraph. Each has from half of `size` to all of it.

    So the last may overlap the one before. A scrap of a few words would match too many queries.
    """
    first, choice = start, max(size // 2, 1)
    while end - first > size:
        cut = first + size - int(ratings[first + size : first + size - choice : -1].argmax())
        yield first, cut
        first = cut
    if first > start:
        first = min(first, end - size + int(ratings[end - size : end - size + choice].argmax()))
    yield first, end


def cut(text: str, tokens: Encoded, size: int) -> Iterator[Span]:
    """Yields the characters of each paragraph, in parts if it has more than `size` tokens."""
    ratings, start = _rate_cuts(text, tokens), 0
    for end in (np.flatnonzero(ratings[1:] == _BETWEEN_PARAGRAPHS) + 1).tolist():
        for first, last in _parts(ratings, start, end, size):
            left, right = int(tokens.offsets[first, 0]), int(tokens.offsets[last - 1, 1])
            if passage := text[left:right].strip():
                left = text.index(passage, left)
                yield left, left + len(passage)
        start = end


@dataclasses.dataclass(frozen=True)
class Cutter:
    tokenizer: Tokenizer
    pooling: PoolingConfig
    room: int
    """How many tokens the model reads of a document and its prompt."""

    def passages(self, documents: Sequence[Entry]) -> Iterator[list[Span]]:
        """Yields the characters of each document's passages. Every document has at least one.

        A record is taken to be about one thing. So it stays whole if it fits, and has passages as
        long as the model allows unless it is far longer. All other passages are short.
        """
        prompt = self.pooling.prompt_for("document")
        texts = [prompt, *(prompt + document.text for document in documents)]
        prompt_length, *lengths = map(len, self.pooling.token_ids(self.tokenizer, texts))
        longest = max(self.room - prompt_length - _SPARE_TOKENS, 1)
        for document, length in zip(documents, lengths, strict=True):
            text, spans = document.text, []
            if document.is_whole_file or length > self.room:
                is_long = document.is_whole_file or length > _LONG_RECORD * self.room
                size = min(longest, SHORT_PASSAGE) if is_long else longest
                spans = list(cut(text, self.tokenizer.encode([text])[0], size))
            yield spans or [(0, len(text))]

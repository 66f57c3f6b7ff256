"""Spells words for a character CNN: their first 50 bytes of UTF-8, each plus one. 0 pads."""

import threading
from collections.abc import Sequence

import numpy as np

WORD_BYTES = 50
# UTF-8 never has the bytes 0xFD and 0xFE, so these stand for the boundary marker and the separator.
MARKER_CODES = (0xFE, 0xFF)


def spell_words(words: Sequence[bytes]) -> np.ndarray:
    """Returns the words' byte codes, as uint8 [words, 50]."""
    codes = np.array(words, f"S{WORD_BYTES}").view(np.uint8).reshape(len(words), WORD_BYTES)
    return codes + (codes > 0)


class Lexicon:
    """A vocabulary's words by id. Any other word gets an id after those, in this process only."""

    def __init__(
        self, words: Sequence[str], pad: int, markers: Sequence[int], unknown: int
    ) -> None:
        self.words = [word.encode() for word in words]
        self.words[pad] = b""
        for index, code in zip(markers, MARKER_CODES, strict=True):
            self.words[index] = bytes([code - 1])
        self._size, self._unknown = len(words), unknown
        self._others: dict[bytes, int] = {}
        self._lock = threading.Lock()

    def other_id(self, word: bytes) -> int:
        """Returns the id of a word outside the vocabulary, and assigns one if it is new."""
        with self._lock:
            if word not in self._others:
                self._others[word] = len(self.words)
                self.words.append(word)
            return self._others[word]

    def spell(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        """Returns a sequence's `bytes`, and its `tokens` with unknown words as the unknown id."""
        return {
            "bytes": spell_words([self.words[index] for index in tokens.tolist()]),
            "tokens": np.where(tokens < self._size, tokens, np.int32(self._unknown)),
        }

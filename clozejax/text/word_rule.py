"""Finds where words start from token ids alone, for one-pass models of whole words.

Such a model needs its words wherever it runs, also in an ONNX graph, which is given no text. A word
is a run of letters and digits. In a script without spaces, such as Chinese, every token that starts
with a new character starts a word.
"""

import dataclasses
import unicodedata
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from clozejax.text.scripts import UNSPACED

# In UTF-8, this many bytes can follow a character's first.
MOST_LATER_BYTES = 3


class Edges(NamedTuple):
    """How a token joins its neighbours. By default it is a word of its own."""

    must_continue: bool = False
    """It cannot start a word: it has the prefix `##`, or starts in the middle of a character."""
    may_continue: bool = False
    """It continues the word of the token before it, if that token is open."""
    is_open: bool = False
    is_tail: bool = False
    """It holds only later bytes of a character, so it is open if the token before it is."""


def is_in_words(character: str) -> bool:
    """Tells whether a character is a letter, an accent or a digit of a script that has spaces."""
    return unicodedata.category(character)[0] in "LMN" and not UNSPACED.match(character)


def edges_of(text: str) -> Edges:
    """Returns the edges of a token that has this text. A lone space belongs to the next word."""
    if not text:
        return Edges()
    return Edges(False, is_in_words(text[0]), text == " " or is_in_words(text[-1]))


@dataclasses.dataclass(frozen=True, eq=False)
class WordRule:
    edges_4V: np.ndarray

    @classmethod
    def of(cls, edges: Sequence[Edges]) -> "WordRule":
        """Takes the edges of every token, by id."""
        return cls(np.array(edges, bool).T.copy())

    def word_starts(self, tokens: Any, numpy: ModuleType = np) -> Any:
        """Returns whether each token of [..., L] starts a word. `numpy` may also be JAX's."""

        def of_token_before(flags: Any) -> Any:
            return numpy.concatenate([numpy.zeros_like(flags[..., :1]), flags[..., :-1]], -1)

        must, may, is_open, is_tail = (numpy.asarray(flags_V)[tokens] for flags_V in self.edges_4V)
        for _ in range(MOST_LATER_BYTES):
            is_open = is_open | (is_tail & of_token_before(is_open))
        return ~(must | (may & of_token_before(is_open)))

"""What a problem asks of its rows, and what every source of batches has in common."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clozejax.text.template import WORD_START, Row, Template, TokenSequence


@dataclasses.dataclass(frozen=True)
class RowPlan:
    pairs: bool = False
    """Examples are pairs, and half of their second texts come from elsewhere."""
    advance: int = 0
    """If not 0, rows are lanes: row r continues the last step's row r, this many tokens on."""
    reverse: bool = False
    """Every other training row runs backwards."""
    blocks: bool = False
    """Examples are as long as a row, wherever the text's own begin and end."""


class Batches(Protocol):
    """Batches as a pure function of the step, so that a run's position in its data is its step."""

    def __len__(self) -> int:
        """The rows in one pass over the data."""
        ...

    @property
    def steps_per_epoch(self) -> float: ...

    def at(self, step: int, rows: Sequence[int]) -> Row:
        """Those rows of the step's global batch. They come in rising order."""
        ...


class Text(NamedTuple):
    """Tokens from the store, with their flags."""

    tokens: np.ndarray
    flags: np.ndarray


def backwards(text: Text) -> Text:
    """The text reversed. What ended a word or a sentence now starts it."""
    return Text(text.tokens[::-1], np.roll(text.flags[::-1], 1))


def lay_out(template: Template, texts: Sequence[Text]) -> TokenSequence:
    word_starts = [text.flags & WORD_START for text in texts]
    return template.lay_out([text.tokens for text in texts], word_starts)

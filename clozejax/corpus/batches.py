"""The interface of all sources of batches, and how an objective wants its sequences built."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clozejax.text.template import WORD_START, Row, Template, TokenSequence


@dataclasses.dataclass(frozen=True)
class SequencePlan:
    """How to build an objective's training sequences from a corpus."""

    pairs: bool = False
    """Whether examples are pairs of texts, half of which have a random second text."""
    advance: int = 0
    """If not 0, each sequence continues the one at its index in the last batch, this far on."""
    reverse: bool = False
    """Whether every other training sequence runs backwards."""
    blocks: bool = False
    """Whether the text is cut into full sequences, wherever its examples begin and end."""


class Batches(Protocol):
    """Batches as a pure function of the step, so that a run's position in its data is its step."""

    def __len__(self) -> int:
        """Returns the number of sequences in one epoch."""
        ...

    @property
    def steps_per_epoch(self) -> float: ...

    def at(self, step: int, rows: Sequence[int]) -> Row:
        """Returns the sequences at these indices, in rising order, of the step's global batch."""
        ...


class TokenSpan(NamedTuple):
    """Tokens from the store, with their flags."""

    tokens: np.ndarray
    flags: np.ndarray


def backwards(text: TokenSpan) -> TokenSpan:
    """Reverses a text. What ended a word or a sentence now starts it."""
    return TokenSpan(text.tokens[::-1], np.roll(text.flags[::-1], 1))


def lay_out(template: Template, texts: Sequence[TokenSpan]) -> TokenSequence:
    """Adds the special tokens to one text or a pair."""
    word_starts = [text.flags & WORD_START for text in texts]
    return template.lay_out([text.tokens for text in texts], word_starts)

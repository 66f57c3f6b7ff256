"""What `score` returns for a text."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clozejax.io.record import merge_fields
from clozejax.text.spaces import collapse_spaces
from clozejax.text.unreadable import spelling_logprob
from clozejax.text.words import align_tokens_to_words

_PRINTED = (
    "text",
    "tokens",
    "token_logprobs",
    "pll",
    "mean",
    "per_character",
    "unknown",
    "conditioning",
)


@dataclasses.dataclass(frozen=True)
class Word:
    word: str
    start: int
    end: int
    surprisal: float
    """In bits."""


class Alternatives(NamedTuple):
    """The likeliest tokens in a token's place."""

    tokens: list[str]
    logprobs: list[float]
    for_unknown: bool


@dataclasses.dataclass(frozen=True)
class Score:
    """The log-probability of each token of a text. `pll` is their sum, in nats."""

    text: str
    tokens: list[str]
    token_logprobs: list[float]
    unknown: int
    conditioning: str
    offsets: np.ndarray = dataclasses.field(compare=False)
    ids: np.ndarray = dataclasses.field(compare=False)
    unknown_characters: int
    """How many characters its unknown tokens stand for."""
    is_spelt_out: bool
    """Whether most of it is read in bytes, or in the single letters of a foreign script."""
    alternatives: Sequence[Alternatives] = ()
    split_punctuation: bool = False
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The other fields of the record that the text came from."""

    def __repr__(self) -> str:
        shown = ("text", "pll", "mean", "tokens", "token_logprobs", "unknown", "conditioning")
        return f"Score({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @property
    def pll(self) -> float:
        return math.fsum(self.token_logprobs)

    @property
    def mean(self) -> float | None:
        """The mean for each token. A text without tokens has none, since 0 would be best."""
        return self.charged_pll / self.counted_tokens if self.tokens else None

    @property
    def per_character(self) -> float | None:
        """Unlike `mean`, it does not favour a text for being cut into many small tokens."""
        return self.charged_pll / self.characters if self.tokens else None

    @property
    def charged_pll(self) -> float:
        """What the averages divide. A text that is spelt out pays for that, as unknown words do.

        A model copies bytes and letters from their neighbours, even in a script that it lacks.
        """
        if self.is_spelt_out:
            return self.pll + spelling_logprob(collapse_spaces(self.text))
        return self.pll

    @property
    def counted_tokens(self) -> int:
        """What `mean` divides by.

        One byte or letter of a word is easy to guess from the rest. So in a text that is spelt
        out, each word counts as one token, as it would if it were unknown.
        """
        if self.is_spelt_out:
            spans, _ = align_tokens_to_words(self.text, self.tokens, self.offsets, False)
            return len(spans)
        return len(self.tokens)

    @property
    def characters(self) -> int:
        """How many were scored. A run of white space is one."""
        return len(collapse_spaces(self.text)) if self.tokens else 0

    @property
    def unreadable(self) -> float:
        """The share of the text that the model cannot read, from 0 to 1."""
        if not self.tokens or self.is_spelt_out:
            return 1.0
        return min(self.unknown_characters / sum(map(len, self.text.split())), 1.0)

    @property
    def words(self) -> list[Word]:
        """The words, each with the summed surprisal of its tokens."""
        spans, owners = align_tokens_to_words(
            self.text, self.tokens, self.offsets, self.split_punctuation
        )
        bits = -np.array(self.token_logprobs) / math.log(2)
        sums = np.bincount(owners + 1, bits, len(spans) + 1)[1:]
        return [
            Word(self.text[start:end], start, end, float(total))
            for (start, end), total in zip(spans, sums, strict=True)
        ]

    def to_dict(self, words: bool = False) -> dict[str, Any]:
        """Returns the line that the command prints, and with `words` that of `--words`."""
        line = {name: getattr(self, name) for name in _PRINTED}
        if words or self.split_punctuation:
            line["words"] = list(map(dataclasses.asdict, self.words))
        return merge_fields(line, self.fields)

"""Places the special tokens around texts, and packs the results into arrays of a fixed length."""

import dataclasses
import functools
from collections.abc import Sequence, Sized

import numpy as np

from clozejax.text.spelling import Lexicon
from clozejax.text.word_rule import WordRule

Row = dict[str, np.ndarray]
"""One row of a batch: the arrays of `layers.architecture.Batch`, and any that a problem adds."""

# Bits of the byte that goes with each token of text.
WORD_START = 1
SENTENCE_START = 2


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    """The ids of the special tokens. `cls` is also the two-tower model's boundary marker."""

    pad: int
    cls: int
    sep: int
    mask: int
    unk: int | None
    reserved: tuple[int, ...]
    """Every id that never stands for text, in rising order."""

    @property
    def unknown(self) -> int:
        """The id for text that cannot be read: `unk`, or `mask` in a vocabulary without one."""
        return self.mask if self.unk is None else self.unk


@dataclasses.dataclass(frozen=True)
class TokenSequence:
    """One text or a pair, with its special tokens in place."""

    tokens: np.ndarray
    type_ids: np.ndarray
    real: np.ndarray
    word_starts: np.ndarray
    pool_positions: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)


@functools.cache
def _slots(pattern: str) -> list[list[tuple[str, int, bool]]]:
    """Parses a template's pattern into the slots of each of its forms."""

    def parse(slot: str) -> tuple[str, int, bool]:
        name_and_type = slot.rstrip("*")
        return name_and_type[:-1], int(name_and_type[-1]), "*" in slot

    return [list(map(parse, form.split())) for form in pattern.split("|")]


@dataclasses.dataclass(frozen=True)
class Template:
    """Says where a model's special tokens go, and lays out texts accordingly."""

    pattern: str
    """The forms for one text and for a pair, such as `cls0* A0 sep0 | cls0* A0 sep0 B1 sep1`.

    A and B are the texts, a digit is the type id, and * marks a token that is pooled.
    """
    specials: SpecialIds
    lexicon: Lexicon | None = dataclasses.field(default=None, compare=False)
    """The words of a character CNN, whose sequences also hold each word's bytes."""
    truncation_side: str = "right"
    """The end at which a text that is too long loses tokens: `right` or `left`."""
    word_rule: WordRule | None = dataclasses.field(default=None, compare=False)
    """Decides the `word_starts` of a one-pass model of whole words, in place of its tokenizer."""

    def slots(self, texts: int) -> list[tuple[str, int, bool]]:
        """Returns (name, type id, is pooled) for each slot of the form for one text or two."""
        return _slots(self.pattern)[texts - 1]

    def room(self, length: int, texts: int = 1) -> int:
        """Returns how many tokens of text fit in a sequence of `length` with one text or two."""
        return length - len(self.slots(texts)) + texts

    def length(self, texts: Sequence[Sized]) -> int:
        """Returns the length of the sequence that one text or two would make."""
        return sum(map(len, texts)) - self.room(0, len(texts))

    def cut(self, ids: np.ndarray, size: int) -> np.ndarray:
        """Keeps at most `size` tokens of one text, and drops the rest from `truncation_side`."""
        return ids[max(len(ids) - size, 0) :] if self.truncation_side == "left" else ids[:size]

    def truncate(self, texts: Sequence[np.ndarray], length: int) -> list[np.ndarray]:
        """Truncates one text or two until they fit in `length`, the longer one first."""
        room = self.room(length, len(texts))
        if len(texts) == 1:
            return [self.cut(texts[0], room)]
        first, second = map(len, texts)
        kept = min(first, max(room - second, (room + (first > second)) // 2))
        return [self.cut(texts[0], kept), self.cut(texts[1], room - kept)]

    def lay_out(
        self,
        texts: Sequence[Sequence[int] | np.ndarray],
        word_starts: Sequence[np.ndarray] | None = None,
    ) -> TokenSequence:
        """Adds the special tokens to the ids of one text or two."""
        length = self.length(texts)
        tokens, type_ids = np.zeros(length, np.int32), np.zeros(length, np.int32)
        real, starts = np.zeros(length, bool), np.ones(length, bool)
        pool_positions, start = [], 0
        for name, type_id, pooled in self.slots(len(texts)):
            if name in ("A", "B"):
                which = "AB".index(name)
                end = start + len(texts[which])
                tokens[start:end], real[start:end] = texts[which], True
                if word_starts is not None:
                    starts[start + 1 : end] = word_starts[which][1:]
            else:
                end = start + 1
                tokens[start] = getattr(self.specials, name)
            if pooled:
                pool_positions.append(start)
            type_ids[start:end], start = type_id, end
        return TokenSequence(tokens, type_ids, real, starts, np.array(pool_positions, np.int32))

    def pack(self, examples: Sequence[TokenSequence], length: int, slots: int = 1) -> Row:
        """Packs examples end to end into one sequence, padded to `length`.

        `pool_positions` is [slots, A], and holds those of the first `slots` examples.
        """
        row = {
            "tokens": np.full(length, self.specials.pad, np.int32),
            "segment_ids": np.zeros(length, np.int32),
            "positions": np.zeros(length, np.int32),
            "type_ids": np.zeros(length, np.int32),
            "real": np.zeros(length, bool),
            "word_starts": np.ones(length, bool),
            "pool_positions": np.zeros((slots, len(examples[0].pool_positions)), np.int32),
        }
        start = 0
        for index, example in enumerate(examples):
            span = slice(start, start + len(example))
            for name in ("tokens", "type_ids", "real", "word_starts"):
                row[name][span] = getattr(example, name)
            row["segment_ids"][span] = index + 1
            row["positions"][span] = np.arange(len(example))
            if index < slots:
                row["pool_positions"][index] = example.pool_positions + start
            start = span.stop
        return row | self.derived_arrays(row["tokens"])

    def derived_arrays(self, tokens: np.ndarray) -> Row:
        """Returns the arrays that follow from the token ids, for the models that read such."""
        if self.lexicon:
            return self.lexicon.spell(tokens)
        return {"word_starts": self.word_rule.word_starts(tokens)} if self.word_rule else {}

    def pad(self, example: TokenSequence, length: int) -> Row:
        """Pads one example to `length`. Its `pool_positions` is [A]."""
        return self.pack([example], length) | {"pool_positions": example.pool_positions}


def stack_rows(rows: Sequence[Row], size: int | None = None) -> Row:
    """Stacks rows into a batch, filled up to `size` with all-zero rows, which count as padding."""
    batch = {}
    for name, first in rows[0].items():
        batch[name] = np.zeros((size or len(rows), *first.shape), first.dtype)
        batch[name][: len(rows)] = [row[name] for row in rows]
    return batch

"""Aligning a text's pieces with its words and its blanks."""

import re

import numpy as np

from clozejax.errors import InputError
from clozejax.text.tokenizer import Tokenizer

BLANK = "[MASK]"

# A rare Han character holds a blank's place while the rest is tokenised. Every kind of tokenizer
# parts it from its neighbours, and leaves their spacing as it was.
_STAND_IN = "\u3400"


def word_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each run of characters between white space."""
    return [match.span() for match in re.finditer(r"\S+", text)]


def word_of_each_piece(spans: list[tuple[int, int]], offsets: np.ndarray) -> np.ndarray:
    """For each piece, the index of its word. White space goes with the word after it."""
    ends = [end for _, end in spans]
    last_characters = np.maximum(offsets[:, 1] - 1, offsets[:, 0])
    return np.minimum(np.searchsorted(ends, last_characters, side="right"), len(spans) - 1)


def encode_blanks(tokenizer: Tokenizer, text: str) -> tuple[np.ndarray, np.ndarray]:
    """The text's ids with one mask token for each blank, and the positions of those."""
    parts = text.split(BLANK)
    if len(parts) == 1:
        raise InputError(f"The text has no {BLANK} to fill.")
    (encoded,) = tokenizer.encode([_STAND_IN.join(parts)])
    starts, ends = encoded.offsets.T
    kept, at, places = np.ones(len(encoded), bool), 0, []
    for part in parts[:-1]:
        # The space before a word is part of the piece that fills the blank.
        kept &= (ends <= at + len(part.rstrip())) | (starts > at + len(part))
        places.append(at + len(part))
        at += len(part) + 1
    before = np.searchsorted(starts[kept], places)
    ids = np.insert(encoded.ids[kept], before, tokenizer.specials.mask)
    return ids, before + np.arange(len(before))


def candidate_id(tokenizer: Tokenizer, text: str, blank: int, candidate: str) -> int:
    """The one piece that `candidate` would be in the text's `blank`-th blank."""
    before = _STAND_IN.join(text.split(BLANK)[: blank + 1])
    if before.strip() and not before[-1].isspace():
        before += _STAND_IN
    (encoded,) = tokenizer.encode([before + candidate])
    ids = encoded.ids[encoded.offsets[:, 1] > len(before.rstrip())].tolist()
    spelt = tokenizer.piece_id(candidate)
    if len(ids) != 1 and candidate.startswith("##") and spelt is not None:
        return spelt
    if len(ids) != 1 or ids[0] in tokenizer.specials.reserved:
        raise InputError(
            f"A blank stands for one piece, but {candidate!r} is {list(map(tokenizer.spell, ids))} "
            "here. Use `score` to compare whole sentences."
        )
    return ids[0]

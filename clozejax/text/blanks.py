"""A text with blanks, and the pieces that a word would be in one of them."""

import re

import numpy as np

from clozejax.errors import InputError
from clozejax.text.tokenizer import Tokenizer

BLANK = "[MASK]"
GLUED = "##"
"""Before a piece, it says that no space comes first."""

# A rare Han character holds a blank's place while the rest is tokenised. Every kind of tokenizer
# parts it from its neighbours, and leaves their spacing as it was.
_STAND_IN = "\u3400"


def _around_blanks(tokenizer: Tokenizer, text: str) -> list[str]:
    """Any white space before a blank is one space, which belongs to the piece that fills it."""
    *parts, last = re.split("|".join(map(re.escape, [BLANK, tokenizer.roles["mask"]])), text)
    if not parts:
        raise InputError(f"The text has no {BLANK} to fill.")
    return [*(part.rstrip() + " " * part[-1:].isspace() for part in parts), last]


def encode_blanks(tokenizer: Tokenizer, text: str) -> tuple[np.ndarray, np.ndarray]:
    """The text's ids with one mask token for each blank, and the positions of those."""
    parts = _around_blanks(tokenizer, text)
    (encoded,) = tokenizer.encode([_STAND_IN.join(parts)])
    starts, ends = encoded.offsets.T
    kept, at, places = np.ones(len(encoded), bool), 0, []
    for part in parts[:-1]:
        kept &= (ends <= at + len(part.rstrip())) | (starts > at + len(part))
        places.append(at + len(part))
        at += len(part) + 1
    before = np.searchsorted(starts[kept], places)
    ids = np.insert(encoded.ids[kept], before, tokenizer.specials.mask)
    return ids, before + np.arange(len(before))


def candidate_ids(tokenizer: Tokenizer, text: str, blank: int, candidate: str) -> tuple[int, ...]:
    """The pieces that `candidate` would be in the text's `blank`-th blank."""
    word = candidate.strip()
    if word.startswith(GLUED) and (spelt := tokenizer.piece_id(word)) is not None:
        return (spelt,)
    before = _STAND_IN.join(_around_blanks(tokenizer, text)[: blank + 1])
    if word.startswith(GLUED) and word != GLUED:
        before, word = before.rstrip() + _STAND_IN, word.removeprefix(GLUED)
    elif candidate[:1].isspace():
        before = before.rstrip() + " "
    elif before.strip() and not before[-1].isspace():
        before += _STAND_IN
    (encoded,) = tokenizer.encode([before + word])
    ids = encoded.ids[encoded.offsets[:, 1] > len(before.rstrip())]
    if not len(ids) or ids.max() >= tokenizer.vocab_size or {*ids} & {*tokenizer.specials.reserved}:
        raise InputError(f"{candidate!r} is not in this model's vocabulary.")
    return tuple(ids.tolist())

"""Tokenises a text with blanks to fill, and the candidates for those blanks."""

import re

import numpy as np

from clozejax.errors import InputError
from clozejax.text.tokenizer import Tokenizer

BLANK = "[MASK]"
SUBWORD_PREFIX = "##"
"""Before a candidate, this prefix says that no space comes first."""

# A rare Han character holds a blank's place while the rest is tokenised. Every kind of tokenizer
# splits it from its neighbours, and leaves their spacing as it was.
_PLACEHOLDER = "\u3400"


def _split_at_blanks(tokenizer: Tokenizer, text: str) -> list[str]:
    """Splits a text at its blanks. Any white space before a blank becomes one space."""
    *parts, last = re.split("|".join(map(re.escape, [BLANK, tokenizer.roles["mask"]])), text)
    if not parts:
        raise InputError(f"The text has no {BLANK} to fill.")
    return [*(f"{part.rstrip()} " if part[-1:].isspace() else part for part in parts), last]


def encode_blanks(tokenizer: Tokenizer, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the text's ids with one mask token for each blank, and those tokens' positions."""
    parts = _split_at_blanks(tokenizer, text)
    (encoded,) = tokenizer.encode([_PLACEHOLDER.join(parts)])
    starts, ends = encoded.offsets.T
    kept, offset, blank_offsets = np.ones(len(encoded), bool), 0, []
    for part in parts[:-1]:
        kept &= (ends <= offset + len(part.rstrip())) | (starts > offset + len(part))
        blank_offsets.append(offset + len(part))
        offset += len(part) + 1
    before = np.searchsorted(starts[kept], blank_offsets)
    ids = np.insert(encoded.ids[kept], before, tokenizer.specials.mask)
    return ids, before + np.arange(len(before))


def candidate_ids(tokenizer: Tokenizer, text: str, blank: int, candidate: str) -> tuple[int, ...]:
    """Returns the ids that `candidate` would have in the text's `blank`-th blank."""
    word = candidate.strip()
    if word.startswith(SUBWORD_PREFIX) and (subword_id := tokenizer.token_to_id(word)) is not None:
        return (subword_id,)
    before = _PLACEHOLDER.join(_split_at_blanks(tokenizer, text)[: blank + 1])
    if word.startswith(SUBWORD_PREFIX) and word != SUBWORD_PREFIX:
        before, word = before.rstrip() + _PLACEHOLDER, word.removeprefix(SUBWORD_PREFIX)
    elif candidate[:1].isspace():
        before = before.rstrip() + " "
    elif before.strip() and not before[-1].isspace():
        before += _PLACEHOLDER
    (encoded,) = tokenizer.encode([before + word])
    ids = encoded.ids[encoded.offsets[:, 1] > len(before.rstrip())]
    if not len(ids) or ids.max() >= tokenizer.vocab_size or {*ids} & {*tokenizer.specials.reserved}:
        raise InputError(f"{candidate!r} is not in this model's vocabulary.")
    return tuple(ids.tolist())

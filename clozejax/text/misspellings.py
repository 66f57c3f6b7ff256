"""Guesses which words of several tokens a misspelt one may stand for, without a dictionary."""

import collections
import string

import numpy as np

from clozejax.text.tokenizer import Tokenizer

_MOST_LETTERS, _MOST_SPELLINGS = 48, 4


def alphabet_of(text: str) -> set[str]:
    """Returns the text's commonest letters, and the Latin ones, which a short text may lack."""
    counts = collections.Counter(filter(str.isalpha, text.lower()))
    return {letter for letter, _ in counts.most_common(_MOST_LETTERS)} | {*string.ascii_lowercase}


def one_edit_away(word: str, alphabet: set[str]) -> set[str]:
    """Returns the strings with one letter more, fewer or changed, or two neighbours swapped."""
    edits = set()
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        edits |= {head + tail[1:], head + tail[:2][::-1] + tail[2:]}
        edits |= {head + letter + rest for letter in alphabet for rest in (tail, tail[1:])}
    return edits - {word, ""}


def likely_spellings(
    tokenizer: Tokenizer, word: str, alphabet: set[str], after_space: bool
) -> dict[str, np.ndarray]:
    """Returns the few nearby spellings that are most like words, with their ids.

    A real word takes fewer tokens than a slip of it does, and commoner ones, which have lower ids.
    """
    edits = sorted(x for x in one_edit_away(word, alphabet) if x[0].isupper() == word[0].isupper())
    written, *ids = tokenizer.ids([f" {x}" if after_space else x for x in [word, *edits]])
    by_ids: dict[tuple[int, ...], str] = {}
    for edit, tokens in zip(edits, ids, strict=True):
        if 1 < len(tokens) < len(written) and tokenizer.specials.unknown not in tokens:
            # An uncased tokenizer drops accents, so the plainest spelling stands for them all.
            by_ids.setdefault(tuple(tokens.tolist()), edit)
    likeliest = sorted(by_ids, key=lambda tokens: (len(tokens), np.prod(tokens, dtype=float)))
    return {by_ids[tokens]: np.array(tokens) for tokens in likeliest[:_MOST_SPELLINGS]}

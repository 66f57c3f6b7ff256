"""Finds the parts of a text that a tokenizer cannot read, and what it costs to spell them.

A tokenizer meets a character that it lacks in one of three ways. It gives the unknown token, drops
the character, or spells it in bytes. Left alone, each of these makes a text look likely.
"""

import collections
import functools
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from clozejax.text.scripts import script_of
from clozejax.text.tokenizer import Encoded, Tokenizer
from clozejax.text.words import align_tokens_to_words

NATS_PER_BYTE = math.log(256)

# Tokenizers drop accents and invisible marks on purpose, and lose no word by it.
_NO_LOSS = ("Mn", "Mc", "Me", "Sk", "Cf")
# How a token is spelt that holds no whole character: in byte-level BPE, or with byte fallback.
_BYTES = re.compile(r" ?\ufffd+|<0x[89A-F][0-9A-F]>")
# A vocabulary knows a script if it has many tokens in it, a large share, or many subwords. English
# BERT has 244 Chinese characters among 30,522 tokens, and a few subwords each in Greek and Russian.
_MANY_TOKENS, _LARGE_SHARE, _MANY_SUBWORDS = 1000, 0.05, 50


def is_unknown(tokenizer: Tokenizer, ids: np.ndarray) -> np.ndarray:
    """Says of each id whether it stands for text outside the vocabulary."""
    return (ids == tokenizer.specials.unknown) | (ids >= tokenizer.vocab_size)


def _dropped_characters(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    """Returns the characters of these texts for which the tokenizer gives no token at all."""
    characters = [
        character
        for character in set().union(*texts)
        if not character.isspace() and unicodedata.category(character) not in _NO_LOSS
    ]
    return "".join(
        character
        for character, ids in zip(characters, tokenizer.ids(characters), strict=True)
        if not "".join(map(tokenizer.spell, ids.tolist())).strip()
    )


def encode_with_unknowns(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Encoded]:
    """Tokenises texts, with an unknown token for each run of characters that would be dropped."""
    encoded, dropped = tokenizer.encode(texts), _dropped_characters(tokenizer, texts)
    if not dropped:
        return encoded
    runs = re.compile(f"[{re.escape(dropped)}]+")
    for index, (text, tokens) in enumerate(zip(texts, encoded, strict=True)):
        if spans := [run.span() for run in runs.finditer(text)]:
            indices = np.searchsorted(tokens.offsets[:, 0], [start for start, _ in spans])
            encoded[index] = Encoded(
                np.insert(tokens.ids, indices, tokenizer.specials.unknown),
                np.insert(tokens.word_starts, indices, True),
                np.insert(tokens.offsets, indices, spans, axis=0),
            )
    return encoded


def spelling_logprob(word: str) -> float:
    """Returns the log-probability of an unknown word's bytes and end, each guessed among 256."""
    return -NATS_PER_BYTE * (len(word.encode()) + 1)


def is_spelt_in_bytes(text: str, tokens: Sequence[str], offsets: np.ndarray) -> bool:
    """Returns whether most of a text's words have a character that is tokenised as bytes.

    Punctuation does not count, since GPT-2 spells even a curly apostrophe that way.
    """
    if text.isascii():
        return False
    in_bytes = [
        index
        for index, (token, end) in enumerate(zip(tokens, offsets[:, 1].tolist(), strict=True))
        if _BYTES.fullmatch(token) and not unicodedata.category(text[end - 1]).startswith("P")
    ]
    if not in_bytes:
        return False
    spans, word_ids = align_tokens_to_words(text, tokens, offsets, split_punctuation=False)
    return 2 * len(set(word_ids[in_bytes].tolist())) > len(spans)


@functools.lru_cache(8)
def _known_scripts(tokenizer: Tokenizer) -> set[str]:
    """Finds the scripts that a vocabulary was made for, and does not just hold the letters of."""
    tokens, longer = collections.Counter[str](), collections.Counter[str]()
    spellings = (tokenizer.spell(index) for index in range(tokenizer.vocab_size))
    for token in {spelling.removeprefix("##").strip() for spelling in spellings}:
        # Many scripts write their vowels as marks, which are no letters.
        if token[:1].isalpha() and all(unicodedata.category(x)[0] in "LM" for x in token):
            tokens[script_of(token[0])] += 1
            longer[script_of(token[0])] += len(token) > 1
    enough = min(_MANY_TOKENS, _LARGE_SHARE * tokenizer.vocab_size)
    return {x for x in tokens if tokens[x] >= enough or longer[x] >= _MANY_SUBWORDS}


def is_spelt_in_letters(tokenizer: Tokenizer, text: str, offsets: np.ndarray) -> bool:
    """Returns whether most of a text's letters are tokens of their own, in a foreign script.

    That is how an English BERT reads Greek or Korean. A Chinese BERT's characters do not count.
    """
    if text.isascii():
        return False
    tokens = (text[start:end].strip() for start, end in set(map(tuple, offsets.tolist())))
    letters = [x for x in tokens if len(x) == 1 and x.isalpha() and not x.isascii()]
    foreign = sum(script_of(letter) not in _known_scripts(tokenizer) for letter in letters)
    return 2 * foreign > sum(map(str.isalpha, text))

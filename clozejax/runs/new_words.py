"""Adds the words of `tokenizer.add_words` to a model's vocabulary and to its embedding table."""

import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from clozejax.devices.mesh import path_name
from clozejax.errors import InputError, require
from clozejax.io.find import find_sources
from clozejax.io.options import ReadOptions
from clozejax.spec.keys import RunSpec
from clozejax.store.saved import SavedModel
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import LONGEST_WORD, commonest_words, extended, is_new

log = logging.getLogger(__name__)

WantedWords = int | list[str]
"""How many words to learn, or the words."""

_BY_WORD = ("embedding", "head/output_embedding", "head/bias")
# The last stands for a table that has no header.
_COLUMNS = ("word", "words", "term", "token", "text", "1")
# A comma between digits is a part of many a chemical's name.
_SEVERAL = re.compile(r"[\s;]|(?<!\d),|,(?!\d)")


def _read_words(name: str, encoding: str) -> Iterator[str]:
    options = ReadOptions(encoding=encoding)
    for source in find_sources(name, options):
        for record in source.records(options, _COLUMNS):
            column = record.find(*_COLUMNS[:-1]) or ("1" if list(record.fields) == ["1"] else "")
            require(column, f"{record.where}: tokenizer.add_words needs a column named 'word'.")
            # Files that were joined have a byte-order mark in the middle.
            word = record.text(column).replace("\ufeff", "").strip()
            if _SEVERAL.search(word) or len(word) > LONGEST_WORD:
                raise InputError(
                    f"{record.where}: {word!r:.60} is not one word. tokenizer.add_words takes a "
                    "word on each line, or a table with a column named 'word'."
                )
            if word:
                yield word


def wanted_words(spec: RunSpec) -> WantedWords:
    setting = spec.tokenizer.add_words.strip() or "0"
    if setting.isdecimal():
        return int(setting)
    words = list(_read_words(setting, spec.data.encoding))
    require(words, f"{setting} holds no words for tokenizer.add_words.")
    return words


def with_new_words(model: SavedModel, wanted: WantedWords, texts: Iterable[str]) -> SavedModel:
    """Returns the model with more words. `texts` are read only if words are to be learnt."""
    old = model.tokenizer
    if isinstance(wanted, int):
        words = commonest_words(old, texts, wanted)
    else:
        words = [word for word in wanted if is_new(old, word)]
    tokenizer = extended(old, words)
    added = list(tokenizer.added_words(old.vocab_size).values())
    asked = wanted if isinstance(wanted, int) else len(wanted)
    message = f"Added {len(added)} of {asked} words to the vocabulary"
    if added:
        message += ": " + ", ".join(added if len(added) <= 10 else [*added[:10], "…"])
    if len(added) < asked:
        message += (
            ". The data has no more" if isinstance(wanted, int) else ". The others it has already"
        )
    log.info("%s.", message)
    return with_vocabulary(model, tokenizer)


def with_vocabulary(model: SavedModel, tokenizer: Tokenizer) -> SavedModel:
    """Gives the model an extended tokenizer. A new word's embedding is the mean of its tokens'."""
    words = tokenizer.added_words(model.tokenizer.vocab_size)
    if not words:
        return model
    before = model.config.architecture
    # A published table may have rows to spare.
    architecture = dataclasses.replace(
        before, vocab_size=max(before.vocab_size, tokenizer.vocab_size)
    )
    require(
        not architecture.reads_bytes and len(architecture.clusters) == 1,
        "tokenizer.add_words needs a table of words, which a model with model.characters or "
        "model.cutoffs does not have.",
    )
    old_ids = model.tokenizer.ids([f" {word}" for word in words.values()])

    def grow(path: jax.tree_util.KeyPath, array: np.ndarray) -> np.ndarray:
        if path_name(path) not in _BY_WORD:
            return array
        old = np.asarray(array)
        table = np.zeros((architecture.vocab_size, *old.shape[1:]), old.dtype)
        table[: len(old)] = old
        table[list(words)] = [old[ids].mean(0) for ids in old_ids]
        return table

    config = dataclasses.replace(model.config, architecture=architecture)
    return SavedModel(config, tokenizer, jax.tree.map_with_path(grow, model.params))

"""Turns a spec's corpora into a tokenizer and token stores, through the cache."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from clozejax.corpus import python_docs
from clozejax.corpus.corpus import Corpus
from clozejax.corpus.split import Split, hold_out
from clozejax.corpus.token_store import STORE_VERSION, TokenStore, write_store
from clozejax.disk.cache import Cache, fingerprint
from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.io.notes import Notes
from clozejax.spec.keys import RunSpec
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import train_tokenizer

log = logging.getLogger(__name__)

PART_BYTES = 2**28
"""Files are tokenised in groups of at least this size, which processes can share."""

# A larger corpus is sampled, since a tokenizer's training holds all its distinct words.
_LEAST_SAMPLE, _SAMPLE_PER_TOKEN, _SAMPLED_FILES = 2**25, 2**12, 64


def part_bytes(resumed: RunRecord | None) -> int:
    return resumed.part_bytes if resumed else PART_BYTES


def named_tokenizer(source: str) -> Tokenizer:
    path = as_path(source)
    return (
        Tokenizer.from_file(path) if path.is_file() else open_model(source, weights=False).tokenizer
    )


def corpus_of(spec: RunSpec, key: str, notes: Notes | None = None, legacy: bool = False) -> Corpus:
    data = python_docs.locate(spec[key], spec.data.cache)
    options = spec.data.read_options(notes, legacy)
    return Corpus.of(data, options, by_line=spec.data.examples == "line")


class Corpora:
    def __init__(self, spec: RunSpec, part_bytes: int, legacy: bool = False) -> None:
        self._spec, self._part_bytes = spec, part_bytes
        self._corpora = {
            key: corpus_of(spec, key, legacy=legacy)
            for key in ("data.train", "data.valid")
            if spec[key]
        }
        self.files = [x.path for corpus in self._corpora.values() for x in corpus.sources]
        self._cache = Cache.at(spec.data.cache).derived_from(self.files)
        self.fingerprints = {key: self._fingerprint(x) for key, x in self._corpora.items()}

    def _fingerprint(self, corpus: Corpus) -> str:
        return fingerprint(STORE_VERSION, corpus.identity(self._cache))

    def sample(self) -> Iterator[str]:
        """Yields evenly spaced passages, of evenly spaced files."""
        corpus = self._corpora["data.train"]
        wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_TOKEN * self._spec.tokenizer.vocab_size)
        files, surplus = corpus.sources, corpus.size // wanted
        if (stride := min(surplus, len(files) // _SAMPLED_FILES)) > 1:
            corpus = corpus.only(files[::stride])
        every = max(math.ceil(corpus.size / wanted), 1)
        return (passage.text for passage in itertools.islice(corpus, 0, None, every))

    def plain_tokenizer(self) -> Tokenizer:
        """Returns the tokenizer that the spec names, or one trained on the training corpus."""
        settings = self._spec.tokenizer
        if settings.path:
            return named_tokenizer(settings.path)
        recipe = (settings.kind, settings.vocab_size, settings.lowercase)

        def fill(folder: Path) -> None:
            log.info("Training a %s tokenizer of %d tokens.", *recipe[:2])
            train_tokenizer(self.sample(), *recipe).save(folder / "tokenizer.json")

        name = f"tokenizers/{fingerprint(self.fingerprints['data.train'], recipe)}"
        return Tokenizer.from_file(self._cache.entry(name, fill) / "tokenizer.json")

    def _parts(self, key: str, tokenizer: Tokenizer) -> list[tuple[str, Callable[[Path], None]]]:
        """Returns each part's name in the cache, and the function that fills it."""
        parts = self._corpora[key].parts(self._part_bytes)
        recipe = [fingerprint(tokenizer.definition), isinstance(tokenizer, SpellingTokenizer)]

        def fill(index: int, folder: Path) -> None:
            which = f", part {index + 1} of {len(parts)}" if len(parts) > 1 else ""
            log.info("Tokenising %s%s.", self._spec[key], which)
            write_store(folder, parts[index], tokenizer)

        names = (fingerprint(self._fingerprint(part), recipe) for part in parts)
        return [(f"tokens/{name}", functools.partial(fill, at)) for at, name in enumerate(names)]

    def tokenise(self, tokenizer: Tokenizer, process: int, processes: int) -> tuple[int, int]:
        """Does one process's share. Returns how many parts are then ready, and of how many."""
        parts = [part for key in self._corpora for part in self._parts(key, tokenizer)]
        for name, fill in parts[process::processes]:
            self._cache.entry(name, fill, resumes=True)
        return sum(self._cache.has(name) for name, _ in parts), len(parts)

    def _store(self, key: str, tokenizer: Tokenizer) -> TokenStore:
        folders = [self._cache.entry(*part, resumes=True) for part in self._parts(key, tokenizer)]
        store = TokenStore(*folders, cache=self._cache)
        if not store.sizes:
            raise InputError(f"{self._spec[key]} holds no text that the tokenizer keeps.")
        return store

    def splits(self, tokenizer: Tokenizer) -> tuple[Split, Split]:
        """Returns the training text and the validation text."""
        stores, data = [self._store(key, tokenizer) for key in self._corpora], self._spec.data
        train, valid = (
            map(Split.whole, stores) if data.valid else hold_out(stores[0], data.hold_out)
        )
        return train.capped(data.max_tokens), valid

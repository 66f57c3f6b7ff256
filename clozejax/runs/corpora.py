"""Turns a spec's corpora into a tokenizer and token stores, through the cache."""

import contextlib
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
from clozejax.disk.paths import as_path, followed
from clozejax.errors import InputError, require
from clozejax.io.find import entries_of, names_of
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

Splits = dict[str, Split]
"""Text, by the name of its source."""


def part_bytes(resumed: RunRecord | None) -> int:
    return resumed.part_bytes if resumed else PART_BYTES


def named_tokenizer(source: str) -> Tokenizer:
    path = as_path(source)
    return (
        Tokenizer.from_file(path) if path.is_file() else open_model(source, weights=False).tokenizer
    )


def sources_of(
    spec: RunSpec, key: str, notes: Notes | None = None, legacy: bool = False
) -> dict[str, Corpus]:
    """Returns a corpus for each entry of `data.train` or `data.valid`, by its short name.

    A `legacy` run reads all the entries as one.
    """
    entries = [spec[key]] if legacy else entries_of(spec[key])
    require(entries, f"{key}={spec[key]!r} names no files.")
    options, examples = spec.data.read_options(notes, legacy), spec.data.examples
    corpora = [
        Corpus.of(python_docs.locate(x, spec.data.cache), options, examples) for x in entries
    ]
    first_listed: dict[str, Corpus] = {}
    for corpus in corpora:
        for source in corpus.sources:
            identity = str(followed(source.path)) if source.path else source.name
            if (other := first_listed.setdefault(identity, corpus)) is not corpus:
                raise InputError(
                    f"{key} lists {source} twice: in {other.name}, and in {corpus.name}. List it "
                    "once. To read more of a source, give it a higher share in data.weights."
                )
    return dict(zip(names_of(entries), corpora, strict=True))


class Corpora:
    """A run's sources of text. Each is tokenised, cached and held out apart from the others."""

    def __init__(self, spec: RunSpec, part_bytes: int, legacy: bool = False) -> None:
        self._spec, self._part_bytes = spec, part_bytes
        keys = [key for key in ("data.train", "data.valid") if spec[key]]
        self._sources = {key: sources_of(spec, key, legacy=legacy) for key in keys}
        self._corpora = [x for sources in self._sources.values() for x in sources.values()]
        self.files = [x.path for corpus in self._corpora for x in corpus.sources]
        self._cache = Cache.at(spec.data.cache).derived_from(self.files)
        self.fingerprints = {key: self._fingerprint(*self._sources[key].values()) for key in keys}

    def _fingerprint(self, *corpora: Corpus, legacy: bool = False) -> str:
        return fingerprint(STORE_VERSION, *(x.identity(self._cache, legacy) for x in corpora))

    @property
    def _all_training_text(self) -> Corpus:
        corpora = list(self._sources["data.train"].values())
        return corpora[0].only([source for x in corpora for source in x.sources], is_whole=True)

    def legacy_fingerprint(self) -> str:
        """Returns the fingerprint that a run of an earlier release has for this `data.train`."""
        return self._fingerprint(self._all_training_text, legacy=True)

    def sample(self) -> Iterator[str]:
        """Yields evenly spaced passages, of evenly spaced files."""
        corpus = self._all_training_text
        wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_TOKEN * self._spec.tokenizer.vocab_size)
        files, surplus = corpus.sources, corpus.size // wanted
        if (stride := min(surplus, len(files) // _SAMPLED_FILES)) > 1:
            corpus = corpus.only(files[::stride])
        every = max(math.ceil(corpus.size / wanted), 1)
        return (passage.text for passage in itertools.islice(corpus, 0, None, every))

    def plain_tokenizer(self) -> Tokenizer:
        """Returns the tokenizer that the spec names, or one trained on the training corpus."""
        settings, keeps_spaces = self._spec.tokenizer, self._spec.data.examples == "document"
        if settings.path:
            return named_tokenizer(settings.path)
        recipe = (settings.kind, settings.vocab_size, settings.lowercase)

        def fill(folder: Path) -> None:
            log.info("Training a %s tokenizer of %d tokens.", *recipe[:2])
            train_tokenizer(self.sample(), *recipe, keeps_spaces).save(folder / "tokenizer.json")

        name = f"tokenizers/{fingerprint(self.fingerprints['data.train'], recipe)}"
        return Tokenizer.from_file(self._cache.entry(name, fill) / "tokenizer.json")

    def _parts(
        self, corpus: Corpus, tokenizer: Tokenizer
    ) -> list[tuple[str, Callable[[Path], None]]]:
        """Returns each part's name in the cache, and the function that fills it."""
        parts = corpus.parts(self._part_bytes)
        recipe = [fingerprint(tokenizer.definition), isinstance(tokenizer, SpellingTokenizer)]

        def fill(index: int, folder: Path) -> None:
            which = f", part {index + 1} of {len(parts)}" if len(parts) > 1 else ""
            log.info("Tokenising %s%s.", corpus.name, which)
            write_store(folder, parts[index], tokenizer)

        names = (fingerprint(self._fingerprint(part), recipe) for part in parts)
        return [(f"tokens/{name}", functools.partial(fill, at)) for at, name in enumerate(names)]

    def tokenise(self, tokenizer: Tokenizer, process: int, processes: int) -> tuple[int, int]:
        """Does one process's share. Returns how many parts are then ready, and of how many."""
        parts = [part for corpus in self._corpora for part in self._parts(corpus, tokenizer)]
        for name, fill in parts[process::processes]:
            self._cache.entry(name, fill, resumes=True)
        return sum(self._cache.has(name) for name, _ in parts), len(parts)

    def _whole(self, key: str, tokenizer: Tokenizer) -> Splits:
        splits: Splits = {}
        for name, corpus in self._sources[key].items():
            folders = [self._cache.entry(*x, resumes=True) for x in self._parts(corpus, tokenizer)]
            store = TokenStore(*folders, cache=self._cache)
            require(store.sizes, f"{corpus.name} holds no text that the tokenizer keeps.")
            for other, split in splits.items():
                if split.store.names == store.names:
                    raise InputError(
                        f"In {key}, {name} has the same text as {other}. List it once."
                    )
            splits[name] = Split.whole(store)
        return splits

    def splits(self, tokenizer: Tokenizer) -> tuple[Splits, Splits]:
        """Returns the training text and the validation text."""
        data, train = self._spec.data, self._whole("data.train", tokenizer)
        valid = self._whole("data.valid", tokenizer) if data.valid else {}
        if not data.valid:
            for name, whole in train.items():
                # A source that is too short to hold any of it out is not validated.
                with contextlib.suppress(InputError):
                    train[name], valid[name] = hold_out(whole.store, data.hold_out)
            require(valid, "data.train is too short to hold any of it out. Set data.valid.")
        if data.max_tokens:
            total = sum(map(len, train.values()))
            train = {
                k: x.capped(max(data.max_tokens * len(x) // total, 1)) for k, x in train.items()
            }
        return train, valid

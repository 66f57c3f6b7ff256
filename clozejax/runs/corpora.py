"""Turns a spec's corpora into a tokenizer and token stores, through the cache."""

import functools
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clozejax.corpus import python_docs
from clozejax.corpus.corpus import Corpus
from clozejax.corpus.digests import Digests
from clozejax.corpus.open_shards import DiskUse
from clozejax.corpus.split import Split, hold_out
from clozejax.corpus.token_store import STORE_VERSION, TokenStore, summary_name, write_store
from clozejax.disk.cache import Cache, fingerprint
from clozejax.disk.large_entry import LargeEntry
from clozejax.disk.mirror import DEFAULT_LIMIT, Mirror
from clozejax.disk.paths import as_path, file_status, followed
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


class _Part(NamedTuple):
    """Files that are tokenised together, and what messages call them."""

    text: Corpus
    name: str


def _tokenise(part: _Part, tokenizer: Tokenizer, folder: Path) -> None:
    log.info("Tokenising %s.", part.name)
    write_store(folder, part.text, tokenizer)
    for file in (source.file for source in part.text.sources):
        if file and file_status(file.path) != file.status:
            # Or these tokens would be cached under the hash of another text.
            (folder / "store.json").unlink()
            raise InputError(f"{file} has changed since this run started. Start it again.")


class Corpora:
    """A run's sources of text. Each is tokenised, cached and held out apart from the others."""

    def __init__(self, spec: RunSpec, part_bytes: int, legacy: bool = False) -> None:
        self._spec, self._part_bytes, self._legacy = spec, part_bytes, legacy
        keys = [key for key in ("data.train", "data.valid") if spec[key]]
        self._sources = {key: sources_of(spec, key, legacy=legacy) for key in keys}
        self._corpora = [x for sources in self._sources.values() for x in sources.values()]
        self.files = [x.path for corpus in self._corpora for x in corpus.sources]
        self._cache = Cache.at(spec.data.cache).derived_from(self.files)
        self._mirror = Mirror(self._cache.local, round(spec.data.cache_gb * 1e9) or DEFAULT_LIMIT)
        self._digests = Digests(self._cache)
        for corpus in self._corpora:
            self._digests.recall(corpus)

    def _fingerprint(self, *corpora: Corpus, legacy: bool = False) -> str:
        identities = (x.identity(self._digests.of(x), legacy) for x in corpora)
        return fingerprint(STORE_VERSION, *identities)

    def fingerprints(self) -> dict[str, str]:
        """Returns a fingerprint of the text behind each data key."""
        for corpus in self._corpora:
            self._digests.gather(corpus, corpus.parts(self._part_bytes))
        return {key: self._fingerprint(*sources.values()) for key, sources in self._sources.items()}

    @property
    def _all_training_text(self) -> Corpus:
        corpora = list(self._sources["data.train"].values())
        return corpora[0].only([source for x in corpora for source in x.sources], is_whole=True)

    def legacy_fingerprint(self) -> str:
        """Returns the fingerprint that a run of an earlier release has for this `data.train`."""
        return self._fingerprint(self._all_training_text, legacy=True)

    def _sampled(self) -> tuple[Corpus, int]:
        """Returns evenly spaced files, and one in how many of their passages makes a sample."""
        corpus = self._all_training_text
        wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_TOKEN * self._spec.tokenizer.vocab_size)
        files, surplus = corpus.sources, corpus.size // wanted
        if (stride := min(surplus, len(files) // _SAMPLED_FILES)) > 1:
            corpus = corpus.only(files[::stride])
        return corpus, max(math.ceil(corpus.size / wanted), 1)

    def sample(self) -> Iterator[str]:
        """Yields evenly spaced passages, of evenly spaced files."""
        corpus, every = self._sampled()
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

        # Only the sample names it, so that no process has to hash the whole corpus.
        sampled, every = self._sampled()
        name = f"tokenizers/{fingerprint(self._fingerprint(sampled), every, recipe)}"
        return Tokenizer.from_file(self._cache.entry(name, fill) / "tokenizer.json")

    def _parts(self, corpus: Corpus) -> list[_Part]:
        parts = corpus.parts(self._part_bytes)
        if len(parts) == 1:
            return [_Part(corpus, corpus.name)]
        return [
            _Part(part, f"{corpus.name}, part {number} of {len(parts)}")
            for number, part in enumerate(parts, 1)
        ]

    def _entries(self, parts: Iterable[_Part], tokenizer: Tokenizer) -> Iterator[LargeEntry]:
        """Yields each part's entry in the cache. Naming one hashes its files, if they are new."""
        recipe = [fingerprint(tokenizer.definition), isinstance(tokenizer, SpellingTokenizer)]
        for part in parts:
            name = f"tokens/{fingerprint(self._fingerprint(part.text), recipe)}"
            fill = functools.partial(_tokenise, part, tokenizer)
            yield LargeEntry(self._cache, self._mirror, name, fill, resumes=True)

    @property
    def _all_parts(self) -> list[_Part]:
        return [part for corpus in self._corpora for part in self._parts(corpus)]

    def tokenise(self, tokenizer: Tokenizer, process: int, processes: int) -> None:
        """Does one process's share, and reads no file outside it."""
        if all(self._is_tokenised(corpus, tokenizer) for corpus in self._corpora):
            return
        parts = self._all_parts[process::processes]
        for part, entry in zip(parts, self._entries(parts, tokenizer), strict=True):
            # The other processes find the entry's name by these.
            self._digests.store(part.text)
            entry.make()

    def _is_tokenised(self, corpus: Corpus, tokenizer: Tokenizer) -> bool:
        """Tells without looking into each part, which would make a restart slow."""
        if not self._digests.recall(corpus):
            return False
        return self._cache.has(summary_name(self._entries(self._parts(corpus), tokenizer)))

    def parts_ready(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """Returns how many parts have been tokenised, and how many there are."""
        parts = self._all_parts
        hashed = [part for part in parts if self._digests.recall(part.text)]
        return sum(self._cache.has(x.name) for x in self._entries(hashed, tokenizer)), len(parts)

    def _whole(self, key: str, tokenizer: Tokenizer) -> Splits:
        splits: Splits = {}
        for name, corpus in self._sources[key].items():
            parts = self._parts(corpus)
            self._digests.gather(corpus, [part.text for part in parts])
            entries = list(self._entries(parts, tokenizer))
            store = TokenStore(entries, spells=isinstance(tokenizer, SpellingTokenizer))
            require(store.sizes, f"{corpus.name} holds no text that the tokenizer keeps.")
            for other, split in splits.items():
                if split.store.names == store.names:
                    raise InputError(
                        f"In {key}, {name} has the same text as {other}. List it once."
                    )
            splits[name] = Split.whole(store)
        return splits

    def reserve_disk(self, uses: Sequence[DiskUse]) -> None:
        """Sets the bound on fetched tokens, or refuses one that is too low for the shuffle."""
        data, needed = self._spec.data, sum(use.needed for use in uses)
        if not data.cache_gb:
            self._mirror.limit = max(DEFAULT_LIMIT, sum(use.ample for use in uses))
        elif self._cache.bucket and needed > self._mirror.limit:
            raise InputError(
                f"data.cache_gb={data.cache_gb:g} is too little for the shards that this run holds "
                f"at once, which take up to {needed / 1e9:.3g} GB. Raise it or, for a new run, "
                "choose fewer in data.shuffle_shards."
            )

    def splits(self, tokenizer: Tokenizer) -> tuple[Splits, Splits]:
        """Returns the training text and the validation text."""
        data, train = self._spec.data, self._whole("data.train", tokenizer)
        valid = self._whole("data.valid", tokenizer) if data.valid else {}
        if not data.valid:
            for name, whole in train.items():
                # A source that is too short to hold any of it out is not validated.
                if sides := hold_out(whole.store, data.hold_out, self._legacy):
                    train[name], valid[name] = sides
                    if 0 < data.shuffle_shards < len(whole.store.sizes):
                        # Or a host would have to hold the shards that it is spread over.
                        valid[name] = valid[name].copied()
            require(valid, "data.train is too short to hold any of it out. Set data.valid.")
        if data.max_tokens:
            total = sum(map(len, train.values()))
            for name, split in train.items():
                tokens = max(data.max_tokens * len(split) // total, 1)
                train[name] = (split if self._legacy else split.few_shards(tokens)).capped(tokens)
        return train, valid

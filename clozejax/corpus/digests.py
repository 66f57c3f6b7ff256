"""Hashes each of a corpus's files once, and again only after the file has changed.

The hashes of a list of files are one table in the cache, since a request for each file would make
a large corpus slow to start. A table is only a help: one that is damaged, or cannot be written,
costs a reading of the files.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from clozejax.corpus.corpus import Corpus
from clozejax.disk.atomic import write_json
from clozejax.disk.cache import Cache, fingerprint
from clozejax.disk.locks import exclusive
from clozejax.disk.nfs import refresh
from clozejax.disk.ownership import json_object
from clozejax.disk.paths import absolute
from clozejax.disk.privacy import private_umask
from clozejax.errors import is_from_the_cloud
from clozejax.io.detect import detect
from clozejax.io.options import READER_VERSION
from clozejax.io.source import Source

Digest = list[bool | str]
"""Whether a source has fields, and the hash of its contents."""


def _stamp(source: Source) -> str | None:
    """Returns what stays the same for as long as a file does. Other sources have none."""
    if source.file and (status := source.file.status):
        return f"{absolute(source.file.path)} {status.size} {status.version}"
    return None


def _stamps(corpus: Corpus) -> list[str]:
    return [stamp for stamp in map(_stamp, corpus.sources) if stamp]


def _table_name(corpus: Corpus) -> str:
    options, paths = corpus.options, [x.path and str(absolute(x.path)) for x in corpus.sources]
    reading = (options.input_format, options.encoding, READER_VERSION)
    return f"digests/{fingerprint(paths, reading)}.json"


def _digest(source: Source, corpus: Corpus) -> Digest:
    if source.file and (status := source.file.status):
        # A second write within one tick of the file system's clock would leave the same stamp.
        tick = 0.02 if status.changed_at % 1 else 2.0
        time.sleep(min(max(status.changed_at + tick - time.time(), 0), tick))
    return [detect(source, corpus.options).has_fields, source.fingerprint()]


def _read_table(path: Path) -> dict[str, Digest]:
    with contextlib.suppress(PermissionError):
        table = json_object(path)
        if table.get("checksum") == fingerprint(table.get("digests")):
            return table["digests"]
    return {}


@contextlib.contextmanager
def _if_writable() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, OSError) or is_from_the_cloud(error)):
            raise


class Digests:
    """The digests of files that are all read with the same options."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_stamp: dict[str, Digest] = {}
        self._stored: set[Path] = set()
        """The tables that are known to be complete."""

    def _tables(self, corpus: Corpus) -> list[Path]:
        name = _table_name(corpus)
        return [root / name for root in (self._cache.local, self._cache.bucket) if root]

    def recall(self, corpus: Corpus) -> bool:
        """Reads the corpus's table if need be. Returns whether all its files have been hashed."""
        stamps = set(_stamps(corpus))
        if stamps <= self._by_stamp.keys():
            return True
        for path in self._tables(corpus):
            self._by_stamp |= (table := _read_table(path))
            if stamps <= table.keys():
                self._stored.add(path)
            if stamps <= self._by_stamp.keys():
                return True
        return False

    def of(self, corpus: Corpus) -> list[Digest]:
        """Returns the digest of each source, and hashes the files that are new or have changed."""
        if not self.recall(corpus):
            self._hash(corpus)
        stamps = zip(corpus.sources, map(_stamp, corpus.sources), strict=True)
        return [self._by_stamp[x] if x else _digest(source, corpus) for source, x in stamps]

    def gather(self, corpus: Corpus, parts: Sequence[Corpus]) -> None:
        """Joins the tables of a corpus's parts into one, which is all that a later start reads."""
        for part in parts:
            if not self.recall(part):
                self._hash(part)
        self.store(corpus)

    def _hash(self, corpus: Corpus) -> None:
        with contextlib.ExitStack() as stack:
            # Of several processes that start together, one hashes and the others wait.
            with _if_writable():
                lock = self._tables(corpus)[0].with_suffix(".lock")
                stack.enter_context(exclusive(lock))
                refresh(lock)
            if self.recall(corpus):
                return
            for source in corpus.sources:
                if (stamp := _stamp(source)) and stamp not in self._by_stamp:
                    self._by_stamp[stamp] = _digest(source, corpus)
            self.store(corpus)

    def store(self, corpus: Corpus) -> None:
        """Writes the table of a corpus that has been hashed, wherever that is missing."""
        digests = {stamp: self._by_stamp[stamp] for stamp in _stamps(corpus)}
        tables = self._tables(corpus)
        for path in tables:
            if path in self._stored or digests.keys() <= _read_table(path).keys():
                continue
            with _if_writable():
                # The folder is shared with other users, so only the table is private.
                tables[0].parent.mkdir(parents=True, exist_ok=True)
                with private_umask() if self._cache.private else contextlib.nullcontext():
                    write_json(path, {"digests": digests, "checksum": fingerprint(digests)})
        self._stored.update(tables)

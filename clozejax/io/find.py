"""From what the user gave to a list of sources: files, folders, globs, TFDS splits or records."""

import dataclasses
import functools
import glob
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clozejax.disk.ownership import is_run_entry, is_workdir
from clozejax.disk.paths import FileStatus, as_path, glob_bucket, is_remote
from clozejax.errors import InputError
from clozejax.io import tfds
from clozejax.io.file_source import FileSource
from clozejax.io.files import STDIN
from clozejax.io.memory import MemorySource
from clozejax.io.options import ReadOptions
from clozejax.io.source import Data, Source

# Besides hidden files: what macOS, Windows and an open Office document leave in a folder.
_CLUTTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini", "~$")


@dataclasses.dataclass(frozen=True)
class Files:
    """Names data as a command does, where a `Path` cannot: `gs://…`, `a.csv,b.csv` or `-`."""

    name: str

    def __fspath__(self) -> str:
        return self.name


def as_data(argument: object, name: str) -> Data:
    """Takes a Python argument in which a string is a path, and anything else is records."""
    if isinstance(argument, str | os.PathLike):
        return os.fspath(argument)
    return argument if isinstance(argument, Source) else MemorySource.of(argument, name)


def entries_of(data: Data) -> list[Data]:
    """Splits a list with commas. Any other data is its own one entry."""
    if not isinstance(data, str) or os.path.exists(data):
        return [data]
    return [entry.strip() for entry in data.split(",") if entry.strip()]


def names_of(entries: Sequence[Data]) -> list[str]:
    """Names each entry by its file or folder, with more of its path where two are alike."""
    parts = [list(filter(None, str(entry).split("/"))) for entry in entries]
    # A glob's pattern alone, such as `*.jsonl`, would say little.
    depths = [2 if x and glob.has_magic(x[-1]) else 1 for x in parts]
    for extra in range(max(map(len, parts), default=0) + 1):
        names = ["/".join(x[-depth - extra :]) for x, depth in zip(parts, depths, strict=True)]
        if len(set(names)) == len(names):
            return names
    raise InputError(f"{max(names, key=names.count)} is listed twice. List it once.")


def find_sources(data: Data, options: ReadOptions | None = None) -> list[Source]:
    """Returns the sources in a fixed order, each once.

    In a folder or a glob, files that cannot hold text are left out. `options` gets a note of them.
    """
    if isinstance(data, Source):
        return [data]
    sources: dict[str, Source] = {}
    not_text = []
    for entry in map(os.path.expanduser, map(str, entries_of(data))):
        if entry == "-":
            sources[entry] = FileSource.at(STDIN)
            continue
        if entry.startswith(tfds.PREFIX):
            sources[entry] = tfds.open_split(entry)
            continue
        for match in _matches(entry):
            for path, status in _walk(match.path, set()) if match.is_folder else [match]:
                source = FileSource.at(path, status, is_listed=path != as_path(entry))
                if (
                    source.file.may_hold_text
                    or not source.is_listed
                    or (options and options.legacy)
                ):
                    sources[_real_path(path)] = source
                else:
                    not_text.append(path)
    skipped = ""
    if not_text:
        skipped = f"{len(not_text):,} file(s), such as {not_text[0]}, are not text and are skipped."
    if not sources:
        raise InputError(f"{data!r} holds no files to read. {skipped}".strip())
    if options and skipped:
        options.notes.warn(skipped)
    return list(sources.values())


class _Listed(NamedTuple):
    """A path, with its status if it is a file in a bucket's listing."""

    path: Path
    status: FileStatus | None = None

    @property
    def is_folder(self) -> bool:
        return not self.status and self.path.is_dir()


def _listing(folder: Path, pattern: str) -> list[_Listed]:
    if is_remote(folder):
        return list(itertools.starmap(_Listed, glob_bucket(folder, pattern).items()))
    return list(map(_Listed, sorted(folder.glob(pattern))))


def _matches(pattern: str) -> list[_Listed]:
    path = as_path(pattern)
    if path.exists():
        return [_Listed(path)]
    if not is_remote(path):
        matches = [_Listed(Path(name)) for name in sorted(_glob(pattern))]
    elif "**" in pattern:
        raise InputError(f"{pattern}: a bucket has no **. A folder stands for all that is in it.")
    else:
        bucket = as_path("/".join(pattern.split("/")[:3]))
        matches = _listing(bucket, "/".join(pattern.split("/")[3:]) or "*")
    if not matches:
        raise InputError(f"{pattern}: no such file or folder, and nothing matches it as a glob.")
    is_of_a_run = functools.cache(is_run_entry)
    matches = [x for x in matches if not any(map(is_of_a_run, [x.path, *x.path.parents]))]
    return [match for match in matches if not (match.is_folder and is_workdir(match.path))]


def _glob(pattern: str) -> Iterator[str]:
    """Matches as `glob` does with `**`, which by itself would follow a loop of links for ever."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.glob(pattern)
        return
    at = parts.index("**")
    for top in filter(os.path.isdir, glob.glob("/".join([*parts[:at], ""]) or ".")):
        for folder, _ in _walk(Path(top), set(), folders=True):
            yield from _glob("/".join([glob.escape(str(folder)), *parts[at + 1 :]]))


def _real_path(path: Path) -> str:
    return str(path) if is_remote(path) else os.path.realpath(path)


def _walk(folder: Path, seen: set[str], folders: bool = False) -> Iterator[_Listed]:
    """Yields the files in sorted order, or the folders. Links lead to each folder only once."""
    if _real_path(folder) in seen:
        return
    seen.add(_real_path(folder))
    entries = [x for x in _listing(folder, "*") if not x.path.name.startswith(_CLUTTER)]
    names = {entry.path.name for entry in entries}
    if folders:
        yield _Listed(folder)
    elif "dataset_dict.json" in names:
        raise InputError(f"{folder} holds several splits. Name one, such as {folder / 'train'}.")
    elif {"state.json", "dataset_info.json"} <= names:  # As `datasets` saves a split.
        entries = [entry for entry in entries if entry.path.match("data*.arrow")]
    for entry in entries:
        if is_run_entry(entry.path):
            continue
        if entry.is_folder:
            if not is_workdir(entry.path):
                yield from _walk(entry.path, seen, folders)
        elif not folders:
            yield entry

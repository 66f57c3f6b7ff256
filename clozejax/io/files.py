"""Finding the user's files, and opening them as text. Every reader goes through here."""

import bz2
import codecs
import contextlib
import glob
import gzip
import io
import itertools
import json
import lzma
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from clozejax.disk.ownership import is_of_a_run, is_workdir
from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, is_transient
from clozejax.io import tfds
from clozejax.io.memory import InMemory, in_memory

STDIN = Path("-")

LONGEST_LINE = 2**26
"""In characters, of a line or a cell that is read whole."""
_GLANCE = 2**16
# Besides hidden files: what macOS, Windows and an open Office document leave in a folder.
_CLUTTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini", "~$")
# What a file that is no text begins with, and what to say of it.
_BINARY = {
    b"PK\3\4": "is a zip archive. Unpack it or, if it is a spreadsheet, name it .xlsx",
    b"PAR1\x15": "is Parquet. End its name with .parquet",
    b"ARROW1\0": "is Arrow. End its name with .arrow",
    b"\x1f\x8b": "is compressed. End its name with .gz",
    b"\xfd7zXZ": "is compressed. End its name with .xz",
    b"\x28\xb5\x2f\xfd": "is compressed. End its name with .zst",
    b"%PDF-": "is a PDF. Save its text as a plain file",
}

Source = str | InMemory
"""Files or a TFDS split, by name; or records in memory."""


def source_of(given: Any, title: str) -> Source:
    """From what a Python caller gave: a path, or any form of records."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else in_memory(given, title)


def listed_in(source: Source) -> list[Source]:
    """Gives the entries of a list with commas. Any other source is its own one entry."""
    if not isinstance(source, str) or os.path.exists(source):
        return [source]
    return [part.strip() for part in source.split(",") if part.strip()]


def find_files(source: Source) -> list[Path]:
    """The files of a path, a folder, a glob, a TFDS split, or a list of those, in fixed order."""
    if not isinstance(source, str):
        return [source]  # type: ignore[list-item]
    found: dict[Any, Any] = {}
    for part in map(os.path.expanduser, map(str, listed_in(source))):
        if part == "-":
            found[STDIN] = STDIN
        elif part.startswith(tfds.PREFIX):
            found[part] = tfds.open_split(part)
        else:
            for match in _matches(part):
                files = _walk(match, set()) if match.is_dir() else [match]
                found |= {_real(file): file for file in files}
    if not found:
        raise InputError(f"{source!r} holds no files.")
    return list(found.values())


def _matches(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if path.exists():
        return [path]
    if not is_remote(path):
        matches = list(map(Path, sorted(_glob(pattern))))
    elif "**" in pattern:
        raise InputError(f"{pattern}: a bucket has no **. A folder stands for all that is in it.")
    else:
        bucket = as_path("/".join(pattern.split("/")[:3]))
        matches = sorted(bucket.glob("/".join(pattern.split("/")[3:]) or "*"))
    if not matches:
        raise InputError(f"{pattern}: no such file or folder, and nothing matches it as a glob.")
    matches = [match for match in matches if not any(map(is_of_a_run, [match, *match.parents]))]
    return [match for match in matches if not (match.is_dir() and is_workdir(match))]


def _glob(pattern: str) -> Iterator[str]:
    """As `glob` with `**`, which alone would follow a loop of links without end."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.glob(pattern)
        return
    at = parts.index("**")
    for top in filter(os.path.isdir, glob.glob("/".join([*parts[:at], ""]) or ".")):
        for folder in _walk(Path(top), set(), folders=True):
            yield from _glob("/".join([glob.escape(str(folder)), *parts[at + 1 :]]))


def _real(path: Path) -> str:
    return str(path) if is_remote(path) else os.path.realpath(path)


def _walk(folder: Path, seen: set[str], folders: bool = False) -> Iterator[Path]:
    """The files in sorted order, or the folders. Links are followed to each folder once."""
    if _real(folder) in seen:
        return
    seen.add(_real(folder))
    entries = sorted(x for x in folder.glob("*") if not x.name.startswith(_CLUTTER))
    names = {entry.name for entry in entries}
    if folders:
        yield folder
    elif "dataset_dict.json" in names:
        raise InputError(f"{folder} holds several splits. Name one, such as {folder / 'train'}.")
    elif {"state.json", "dataset_info.json"} <= names:  # As `datasets` saves a split.
        entries = [entry for entry in entries if entry.match("data*.arrow")]
    for entry in itertools.filterfalse(is_of_a_run, entries):
        if not entry.is_dir():
            yield from [] if folders else [entry]
        elif not is_workdir(entry):
            yield from _walk(entry, seen, folders)


def _zstandard(raw: Any) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(raw, "zstd")


_DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
    ".zstd": _zstandard,
    ".lzma": lzma.open,
}


def kind_of(path: Path) -> str:
    """The extension that says how a file is read, looking through that of its compression."""
    name = Path(path.name.lower())
    return Path(name.stem if name.suffix in _DECOMPRESSORS else name).suffix.lstrip(".")


def is_json_lines(path: Path) -> bool:
    return kind_of(path) in ("jsonl", "ndjson", "json")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    decompress = _DECOMPRESSORS.get(path.suffix.lower(), contextlib.nullcontext)
    try:
        with (
            open(sys.stdin.fileno(), "rb", closefd=False)
            if path == STDIN
            else path.open("rb") as raw,
            decompress(raw) as file,
        ):
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if is_transient(error):
            raise
        raise InputError(f"{path}: cannot be read: {error}") from None


class _Text(io.TextIOWrapper):
    """Going through its lines never holds more than `LONGEST_LINE`."""

    path: Path
    number = 0

    def __next__(self) -> str:  # type: ignore[override]
        line, self.number = self.readline(LONGEST_LINE + 1), self.number + 1
        if len(line) > LONGEST_LINE:
            raise InputError(
                f"{self.path}, line {self.number}: is longer than {LONGEST_LINE:,} characters, "
                "which is the limit. Part it into several."
            )
        if not line:
            raise StopIteration
        return line


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8", newline: str | None = None) -> Iterator[TextIO]:
    """Opens a file or standard input. Only LF, CRLF and CR end a line.

    Each reads as LF, unless `newline` is empty.
    """
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding that Python knows.") from None
    try:
        decoding = "utf-8-sig" if codec == "utf-8" else codec
        with open_bytes(path) as raw, _Text(raw, decoding, newline=newline) as file:
            file.path = path
            yield file
    except UnicodeError as error:
        _refuse_binary(path)
        raise InputError(
            f"{path}{_undecodable_line(path, codec)}: not {encoding} text ({error}). Name the "
            "file's encoding with --encoding, or with --config.data.encoding for training."
        ) from None


def _refuse_binary(path: Path) -> None:
    """For these, another encoding would be the wrong advice."""
    if path.is_file():
        with open_bytes(path) as raw:
            top = raw.read(8)
        for advice in (_BINARY[start] for start in _BINARY if top.startswith(start)):
            raise InputError(f"{path} {advice}.") from None


def _undecodable_line(path: Path, codec: str) -> str:
    if not path.is_file():
        return ""
    with open_bytes(path) as raw, contextlib.suppress(UnicodeError):
        file = io.TextIOWrapper(raw, codec, errors="replace")
        return next((f", line {n}" for n, line in enumerate(file, 1) if "\ufffd" in line), "")
    return ""


def check_text(text: str, where: str) -> str:
    """Refuses what decodes but is not text: binary data, UTF-16 read as UTF-8, half a character."""
    if "\0" in text:
        raise InputError(
            f"{where}: holds a NUL character, so it is binary or in another encoding. Name that "
            "with --encoding, or with --config.data.encoding for training."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: holds {text[error.start]!r}, half of a character.") from None
    return text


def without_mark(line: str) -> str:
    """Joining files leaves a byte-order mark before a line's first word. One alone is a word."""
    return line[1:] if line[:1] == "\ufeff" and line[1:2].strip() else line


def first_lines(path: Path, count: int, encoding: str = "utf-8") -> list[str]:
    """The beginnings of its first lines that are not blank. A pipe cannot be looked into."""
    if path == STDIN or not path.is_file():
        return []
    lines: list[str] = []
    with open_text(path, encoding) as file:
        while len(lines) < count and (line := file.readline(_GLANCE)):
            lines += [line] * bool(line.strip())
            if not line.endswith("\n"):
                break
    return lines


def json_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record of a JSON Lines file, with its place for messages. Blank lines hold none."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            is_file = not isinstance(path, InMemory)
            where = f"{path}, line {number}" if is_file else f"{path}[{number - 1}]"
            check_text(line, where)
            try:
                record = json.loads(without_mark(line))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too deep or too large")
                raise InputError(f"{where}: not one JSON object on a line ({cause}).") from None
            if not isinstance(record, dict):
                raise InputError(f"{where}: expected a JSON object, found {line.strip()[:40]}")
            yield where, record

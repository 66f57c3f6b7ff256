"""Finding the user's files, and opening them as text. Every reader goes through here."""

import codecs
import contextlib
import glob
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from clozejax.data import tfds
from clozejax.data.memory import InMemory, in_memory
from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, is_passing

STDIN = Path("-")


Source = str | InMemory
"""Files or a TFDS split, by name; or records in memory."""


def source_of(given: Any, title: str) -> Source:
    """From what a Python caller gave: a path, or any form of records."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else in_memory(given, title)


def find_files(source: Source) -> list[Path]:
    """The files of a path, a folder, a glob, a TFDS split, or a list of those, in fixed order."""
    if not isinstance(source, str):
        return [source]  # type: ignore[list-item]
    parts = [source] if os.path.exists(source) else [part.strip() for part in source.split(",")]
    found: dict[Any, Any] = {}
    for part in filter(None, map(os.path.expanduser, parts)):
        if part == "-":
            found[STDIN] = STDIN
        elif part.startswith(tfds.PREFIX):
            found[part] = tfds.open_split(part)
        else:
            for match in _matches(part):
                files = sorted(_walk(match)) if match.is_dir() else [match]
                found |= {file if is_remote(file) else file.resolve(): file for file in files}
    if not found:
        raise InputError(f"{source!r} holds no files.")
    return list(found.values())


def _matches(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if path.exists():
        return [path]
    if not is_remote(path):
        matches = list(map(Path, sorted(glob.glob(pattern, recursive=True))))
    elif "**" in pattern:
        raise InputError(f"{pattern}: a bucket has no **. A folder stands for all that is in it.")
    else:
        bucket = as_path("/".join(pattern.split("/")[:3]))
        matches = sorted(bucket.glob("/".join(pattern.split("/")[3:]) or "*"))
    if not matches:
        raise InputError(f"{pattern}: no such file or folder, and nothing matches it as a glob.")
    return matches


def _walk(folder: Path) -> Iterator[Path]:
    for entry in folder.glob("*"):
        if not entry.name.startswith((".", "__MACOSX")):
            yield from _walk(entry) if entry.is_dir() else [entry]


def kind_of(path: Path) -> str:
    """The extension that says how a file is read, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix.lstrip(".")


def is_json_lines(path: Path) -> bool:
    return kind_of(path) in ("jsonl", "ndjson", "json")


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    with open(sys.stdin.fileno(), "rb", closefd=False) if path == STDIN else path.open("rb") as raw:
        yield gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Opens a file or standard input. Only LF, CRLF and CR end a line, and each reads as LF."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding that Python knows.") from None
    try:
        decoding = "utf-8-sig" if codec == "utf-8" else codec
        with _open_bytes(path) as raw, io.TextIOWrapper(raw, decoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path}{_undecodable_line(path, codec)}: not {encoding} text ({error}). Name the "
            "file's encoding with --encoding, or with --config.data.encoding for training."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        if is_passing(error):
            raise
        raise InputError(f"{path}: cannot be read: {error}") from None


def _undecodable_line(path: Path, codec: str) -> str:
    if not path.is_file():
        return ""
    with _open_bytes(path) as raw, contextlib.suppress(UnicodeError):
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


def json_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record of a JSON Lines file, with its place for messages. Blank lines hold none."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                record = json.loads(check_text(line, where))
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(f"{where}: not one JSON object on a line ({cause}).") from None
            if not isinstance(record, dict):
                raise InputError(f"{where}: expected a JSON object, found {line.strip()[:40]}")
            yield where, record

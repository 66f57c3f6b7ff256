"""Finding the user's files, and opening them as text. Every reader goes through here."""

import codecs
import contextlib
import glob
import gzip
import hashlib
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from clozejax.errors import InputError

STDIN = Path("-")


def find_files(source: str) -> list[Path]:
    """The files of a path, a folder, a glob, or a comma-separated list of those, in fixed order."""
    parts = [source] if os.path.exists(source) else [part.strip() for part in source.split(",")]
    found: dict[Path, Path] = {}
    for part in filter(None, map(os.path.expanduser, parts)):
        if part == "-":
            found[STDIN] = STDIN
            continue
        matches = [part] if os.path.exists(part) else sorted(glob.glob(part, recursive=True))
        if not matches:
            raise InputError(f"{part}: no such file or folder, and nothing matches it as a glob.")
        for match in map(Path, matches):
            files = sorted(_walk(match)) if match.is_dir() else [match]
            found |= {file.resolve(): file for file in files}
    if not found:
        raise InputError(f"{source!r} holds no files.")
    return list(found.values())


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def kind_of(path: Path) -> str:
    """The extension that says how a file is read, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix.lstrip(".")


def is_json_lines(path: Path) -> bool:
    return kind_of(path) in ("jsonl", "ndjson", "json")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Opens a file or standard input. Only LF, CRLF and CR end a line, and each reads as LF."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding that Python knows.") from None
    try:
        raw: Any
        if path == STDIN:
            raw = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        else:
            raw = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with io.TextIOWrapper(raw, "utf-8-sig" if codec == "utf-8" else codec) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path}{_undecodable_line(path, codec)}: not {encoding} text ({error}). Name the "
            "file's encoding with --encoding, or with --config.data.encoding for training."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def _undecodable_line(path: Path, codec: str) -> str:
    if not path.is_file():
        return ""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file = opener(path, "rt", encoding=codec, errors="replace")
    with file, contextlib.suppress(UnicodeError):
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

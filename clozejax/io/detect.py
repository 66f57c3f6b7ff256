"""Deciding a source's format, from its name, its first lines and the user's options."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clozejax.disk.paths import is_remote
from clozejax.errors import require
from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.source import Source

RECORD_EXTENSIONS = {
    "csv": Format.CSV,
    "tsv": Format.TSV,
    **dict.fromkeys(["jsonl", "ndjson", "json"], Format.JSON_LINES),
    **dict.fromkeys(["parquet", "pq"], Format.PARQUET),
    **dict.fromkeys(["arrow", "feather", "ipc"], Format.ARROW),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], Format.SPREADSHEET),
}
_PROSE = (Format.TEXT, Format.MARKDOWN, Format.HTML)
_HEAD_LINES, _HEAD_LINE_CHARACTERS = 20, 2**16
# A line that is a JSON object, or the start of a long one.
_JSON_OBJECT = re.compile(r"""\ufeff?\s*\{\s*"[^"]*"\s*:(.*\}\s*|.{60000,})""")
_JSON_ARRAY = re.compile(r"""\s*\[\s*\{\s*"[^"]*"\s*:""")


@dataclasses.dataclass(frozen=True)
class FileStart:
    """The start of a file, which is read when it is first asked for."""

    file: File
    encoding: str

    @functools.cached_property
    def lines(self) -> list[str]:
        """Its first lines, of which long ones are cut. A pipe gives one, so as not to wait."""
        lines: list[str] = []
        filled = 0
        with self.file.open_text(self.encoding, peek=True) as text:
            while filled < _HEAD_LINES and (line := text.readline(_HEAD_LINE_CHARACTERS)):
                if line.strip() or len(lines) < _HEAD_LINES:
                    lines.append(line)
                filled += bool(line.strip())
                if self.file.is_pipe or not line.endswith("\n"):
                    break
        return lines

    @property
    def filled_lines(self) -> list[str]:
        return [line for line in self.lines if line.strip()]

    @property
    def first_line(self) -> str:
        """The first line that is not blank, or else ""."""
        return "".join(self.filled_lines[:1])


class Guess(NamedTuple):
    """A format that a reader knows, and how to recognise it."""

    format: Format
    matches: Callable[[FileStart], object] = lambda start: True
    instead_of: tuple[Format, ...] = (Format.LINES,)
    """It is tried only on a file that would otherwise have one of these formats."""


def detect(source: Source, options: ReadOptions, guesses: Sequence[Guess] = ()) -> Format:
    """Returns a source's format: that of the first guess that matches, or else what its name says.

    `options.input_format` stands for the extension. A file whose name says nothing is JSON if it
    looks so, since WikiExtractor and Spark give JSON no extension, and is otherwise plain lines.
    """
    format = _detect(source.file, options, guesses) if source.file else Format.RECORDS
    options.notes.formats[source.name] = format
    return format


def _detect(file: File, options: ReadOptions, guesses: Sequence[Guess]) -> Format:
    if options.input_format == Format.LINES:
        return Format.LINES
    start = FileStart(file, options.encoding)
    if options.input_format:
        format = Format(options.input_format)
        require(
            format not in _PROSE or any(guess.format == format for guess in guesses),
            f"{file} cannot be read as {format} here. Only `search` reads whole documents, and a "
            "tagger's `predict` also takes the format text. Leave the format out to read lines.",
        )
    elif file.extension in RECORD_EXTENSIONS:
        format = RECORD_EXTENSIONS[file.extension]
    else:
        format = Format.JSON_LINES if _looks_like_json(start) else Format.LINES
    if format == Format.JSON_LINES and _is_one_json_value(start):
        format = Format.JSON
    for guess in guesses:
        if format in guess.instead_of and guess.matches(start):
            return guess.format
    return format


def _looks_like_json(start: FileStart) -> bool:
    # Looking into each of a bucket's texts would double the requests.
    if (is_remote(start.file.path) and start.file.extension == "txt") or start.file.is_pipe:
        return False
    lines = start.filled_lines[:3]
    is_json = all(map(_JSON_OBJECT.fullmatch, lines)) or _JSON_ARRAY.match("".join(lines))
    return bool(lines and is_json)


def _is_one_json_value(start: FileStart) -> bool:
    """Tells whether it is an array, an indented object or, in a `.json` file, a single object."""
    if start.first_line.lstrip().startswith("[") or start.first_line.strip() == "{":
        return True
    if start.file.extension != "json" or start.file.is_pipe:
        return False
    # The first line may be the whole file, so it is read in parts and not kept.
    with start.file.open_text(start.encoding) as text:
        parts = iter(lambda: text.readline(_HEAD_LINE_CHARACTERS), "")
        end, size = next(filter(str.strip, parts), ""), 0
        while end and not end.endswith("\n"):
            end = next(parts, "")
            start.file.check_expansion(size := size + len(end))
        has_more_lines = any(map(str.strip, parts))
    return not (has_more_lines and end.rstrip(" \t\n")[-1:] in "}")

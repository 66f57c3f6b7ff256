"""Opening a file or a pipe as bytes or as text. Every reader of files goes through here."""

import bz2
import codecs
import contextlib
import dataclasses
import functools
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from clozejax.disk.paths import FileStatus, file_status
from clozejax.errors import InputError, flag_or_key, is_transient
from clozejax.io.limits import LONGEST_LINE, RECORD_BYTES, check_expansion

STDIN = Path("-")
# Pictures, sound, video, office documents, archives, fonts, arrays and programs.
_NOT_TEXT = re.compile(
    "png|jpe?g|gif|bmp|tiff?|webp|heic|ico|psd|mp[34]|wav|flac|ogg|m4a|mov|avi|mkv|webm|pdf|docx"
    "|pptx|od[tp]|epub|zip|tar|tgz|7z|rar|woff2?|[ot]tf|np[yz]|pkl|safetensors|onnx|sqlite|pyc|exe"
)


def _open_zstandard(raw: BinaryIO) -> BinaryIO:
    import pyarrow

    return pyarrow.CompressedInputStream(raw, "zstd")


_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": _open_zstandard,
    ".zstd": _open_zstandard,
}


@dataclasses.dataclass(frozen=True)
class File:
    """A local file, one in a bucket, or a pipe.

    A pipe can be read once. Before that it may be opened with `peek`, which uses nothing up.
    """

    path: Path
    listed: FileStatus | None = dataclasses.field(default=None, compare=False)
    """Its status, if a listing has already given that. In a bucket, asking takes a request."""
    _peeked: bytearray = dataclasses.field(default_factory=bytearray, compare=False, repr=False)

    def __str__(self) -> str:
        return str(self.path)

    @functools.cached_property
    def status(self) -> FileStatus | None:
        """Its status when that was first asked for. A pipe has none."""
        return None if self.path == STDIN else self.listed or file_status(self.path)

    @property
    def is_pipe(self) -> bool:
        return self.status is None

    @property
    def size(self) -> int:
        return self.status.size if self.status else 0

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in _DECOMPRESSORS

    @property
    def extension(self) -> str:
        """The extension in lower case, without its dot and without that of any compression."""
        name = self.path.stem if self.is_compressed else self.path.name
        return Path(name).suffix.lower().lstrip(".")

    @property
    def may_hold_text(self) -> bool:
        return not _NOT_TEXT.fullmatch(self.extension)

    def check_expansion(self, expanded_bytes: int) -> None:
        """Refuses a small file that has grown too much in being read."""
        if not self.is_pipe:
            check_expansion(str(self), self.size, expanded_bytes)

    @functools.cached_property
    def _pipe(self) -> io.FileIO:
        is_stdin = self.path == STDIN
        return io.FileIO(sys.stdin.fileno(), closefd=False) if is_stdin else io.FileIO(self.path)

    @contextlib.contextmanager
    def open_bytes(self, peek: bool = False) -> Iterator[BinaryIO]:
        """Opens the file's contents, decompressed."""
        decompress = _DECOMPRESSORS.get(self.path.suffix.lower(), contextlib.nullcontext)
        try:
            raw: BinaryIO
            if self.is_pipe:
                raw = io.BufferedReader(_Replay(self._pipe, self._peeked, peek))
            else:
                raw = self.path.open("rb")
            with raw, decompress(raw) as contents:
                yield contents
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if is_transient(error):
                raise
            raise InputError(f"{self}: cannot be read: {error}") from None

    @contextlib.contextmanager
    def open_text(
        self, encoding: str, newline: str | None = None, peek: bool = False
    ) -> Iterator[TextIO]:
        """Opens the file as text. LF, CRLF and CR end a line, and read as LF by default."""
        if not self.may_hold_text:
            raise InputError(f"{self}: a .{self.extension} file is not text. Save its text as one.")
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with self.open_bytes(peek) as raw, _Text(self, raw, codec, newline) as text:
            try:
                yield text
            except UnicodeError as error:
                undecoded = getattr(error, "object", b"")[: getattr(error, "start", 0)]
                line = text.lines_read + undecoded.count(b"\n") + 1
                raise InputError(
                    f"{self}, line {line}: not {encoding} text ({error}). Name the file's encoding "
                    f"with {flag_or_key('encoding')}. Excel's plain CSV is often cp1252. If the "
                    "file is compressed, Parquet, Arrow or a workbook, give it that extension."
                ) from None

    def lines(self, encoding: str) -> Iterator[str]:
        with self.open_text(encoding) as text:
            yield from text


class _Replay(io.RawIOBase):
    """Reads the bytes that were peeked at, and then the rest of a pipe."""

    def __init__(self, pipe: io.FileIO, peeked: bytearray, peek: bool) -> None:
        self._pipe, self._peeked, self._peek, self._position = pipe, peeked, peek, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = bytes(self._peeked[self._position : self._position + len(buffer)])
        if not data:
            data = self._pipe.read(len(buffer))
            if self._peek:
                self._peeked += data
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self._peek:
            self._pipe.close()
        super().close()


class _Text(io.TextIOWrapper):
    """Counts its lines for messages. Iterating over them keeps to the limits on size."""

    def __init__(self, file: File, raw: Any, encoding: str, newline: str | None) -> None:
        super().__init__(raw, encoding, newline=newline)
        self._file, self._is_compressed = file, file.is_compressed
        self.lines_read = self._size = 0

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        line = super().readline(size)
        self.lines_read += line.endswith("\n")
        return line

    def __next__(self) -> str:  # type: ignore[override]
        number, line = self.lines_read + 1, self.readline(LONGEST_LINE + 1)
        if not line:
            raise StopIteration
        if len(line) > LONGEST_LINE:
            raise InputError(
                f"{self._file}, line {number}: is longer than {LONGEST_LINE:,} characters, which "
                "is the limit. Split it into several."
            )
        if self._is_compressed:
            self._size += len(line) + RECORD_BYTES
            self._file.check_expansion(self._size)
        return line


def without_byte_order_mark(line: str) -> str:
    """Removes the mark that joining files leaves before a line's first word. Alone, it stays."""
    return line[1:] if line[:1] == "\ufeff" and line[1:2].strip() else line

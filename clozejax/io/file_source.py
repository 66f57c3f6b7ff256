"""A file or a pipe as a source of records."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from clozejax.disk.paths import FileStatus
from clozejax.io.arrow import arrow_records
from clozejax.io.delimited import delimited_records
from clozejax.io.detect import detect
from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.json_files import json_document, json_lines
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.io.workbooks import workbook_records


@dataclasses.dataclass(frozen=True)
class FileSource(Source):
    _file: File
    is_listed: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    def at(cls, path: Path, status: FileStatus | None = None, is_listed: bool = False) -> Self:
        return cls(File(path, status), is_listed)

    @property
    def file(self) -> File:
        return self._file

    @property
    def name(self) -> str:
        return str(self.file)

    @property
    def size(self) -> int:
        return self.file.size

    def records(
        self, options: ReadOptions, columns: Sequence[str] = ("text",), format: Format | None = None
    ) -> Iterator[Record]:
        match format := format or detect(self, options):
            case Format.CSV | Format.TSV:
                return delimited_records(self.file, format, columns, options)
            case Format.JSON_LINES:
                return json_lines(self.file, options.encoding)
            case Format.JSON:
                return json_document(self.file, options.encoding)
            case Format.PARQUET | Format.ARROW:
                return arrow_records(self.file, format)
            case Format.SPREADSHEET:
                return workbook_records(self.file, columns, options)
        return (
            Record({columns[0]: line.removesuffix("\n")}, f"{self.file}, line {number}")
            for number, line in enumerate(self.lines(options.encoding), 1)
        )

    def fingerprint(self) -> str:
        with self.file.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

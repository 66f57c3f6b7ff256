"""Reads one file, whatever its format."""

from clozejax.io.file_source import FileSource
from clozejax.io.options import ReadOptions


def read_records(path, columns=("text",), **options):
    return FileSource.at(path).records(ReadOptions(**options), columns)

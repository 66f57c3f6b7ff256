"""Reading one text from each record of a source, as a corpus and the scoring commands do."""

from collections.abc import Iterable, Iterator

from clozejax.errors import InputError, flag
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Source


def require_fields(source: Source, formats: Iterable[Format], column: str) -> None:
    """Refuses plain text when the user has named a column, which shows that it is not meant so."""
    if column not in ("", "text") and not any(format.has_fields for format in formats):
        raise InputError(
            f"{source} is read as plain text, so it has no column {column!r}. Name it .jsonl, "
            f".csv or .tsv, or give {flag('input_format')}."
        )


def record_texts(
    source: Source, format: Format, options: ReadOptions
) -> Iterator[tuple[Record, str]]:
    """Yields each record with its text. A null text is an empty one, and is counted."""
    column, nulls = options.text_column or "text", 0
    for record in source.records(options, [column], format):
        text = record.text(column)
        if not text and record.get(column) != "":
            nulls += 1
            options.notes.skip("have a null text")
        yield record, text
    if nulls:
        options.notes.warn(
            f"{source}: {column!r} is null in {nulls:,} record(s), and read as an empty text."
        )

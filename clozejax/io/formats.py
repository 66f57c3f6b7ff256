"""The formats that a source may have. `detect` decides which one it has."""

import enum


class Format(enum.StrEnum):
    # Any reader can take these.
    LINES = "lines"
    RECORDS = "records"
    """Records in memory, or a TFDS split."""
    CSV = "csv"
    TSV = "tsv"
    JSON_LINES = "jsonl"
    JSON = "json"
    """JSON in any layout, which is held whole."""
    PARQUET = "parquet"
    ARROW = "arrow"
    SPREADSHEET = "xlsx"

    # These are kinds of plain text, which only a reader that asks about them is told of.
    TEXT = "text"
    """Prose that is read whole, as Markdown and HTML are."""
    MARKDOWN = "markdown"
    HTML = "html"
    FASTTEXT = "fasttext"
    CONLL = "conll"
    BRACKETS = "brackets"
    ID_AND_TEXT = "id and text"
    TREC_DOCUMENTS = "trec documents"
    TREC_TOPICS = "trec topics"
    TREC_RUN = "trec run"
    JUDGMENTS = "judgments"

    @property
    def has_fields(self) -> bool:
        """Whether its records have named fields, as plain text does not."""
        return self in ("records", "csv", "tsv", "jsonl", "json", "parquet", "arrow", "xlsx")

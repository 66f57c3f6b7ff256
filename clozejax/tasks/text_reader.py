"""Reading a text or a pair of texts from each row of a table, GLUE's among them."""

import dataclasses
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

from clozejax.errors import InputError, config_key, flag
from clozejax.io.detect import FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.record import Record, column_key
from clozejax.io.source import Source
from clozejax.tasks.reader import AnyReader, Example, Reader, input_key
from clozejax.tasks.settings import Columns

# A record is read by the first of these that it has.
TEXT_COLUMNS = [
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
    *((name,) for name in ("text", "sentence", "review", "content", "tweet", "comment", "message")),
    ("comment_text",),
]
LABEL_COLUMNS = (
    *("label", "labels", "gold_label", "is_duplicate", "quality", "class", "category"),
    *("sentiment", "target", "score", "rating", "cats", "accept"),
)
FEW_EXAMPLES = 10
"""Below this, a pattern in the data may be chance, so it is no reason to refuse."""
NUMBER = re.compile(r"[-+]?[0-9][-0-9.,]*")
_SECOND_TEXT = re.compile(r"(hypothesis|premise|question|sentence|text|passage)[ _]?\w?", re.I)
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?: ,)?(?:\s+|$)")
_FASTTEXT_START = re.compile(r"__label__[^\s,]+,?\s")


@dataclasses.dataclass(frozen=True)
class TextExample(Example):
    columns: Columns
    """The columns that it was found in."""


T = TypeVar("T", bound=TextExample)


def is_prose(cell: object) -> bool:
    """Tells whether a cell holds several words. Chinese, Japanese and Thai have no spaces."""
    return isinstance(cell, str) and (
        " " in cell or len(cell.encode(errors="replace")) > 2 * len(cell) > 8
    )


def is_not_header(record: Record) -> bool:
    """Recognises a joined file's headers, which survive pandas, into JSON or a DataFrame."""
    return len(record.fields) < 2 or any(name != cell for name, cell in record.fields.items())


@functools.lru_cache(16)
def _candidate_columns(reader: AnyReader) -> list[tuple[str, ...]]:
    """Lists the columns that a text or a pair may be in, the best first."""
    trained, options, candidates = reader.columns, reader.options, TEXT_COLUMNS
    if options.text_column or options.pair_column:
        firsts = reader.column_names("text", *(names[0] for names in TEXT_COLUMNS))
        seconds = reader.column_names("pair", "text_pair")
        candidates = [(first, second) for first in firsts for second in seconds if first != second]
        if not options.pair_column:
            candidates.append((options.text_column,))
    elif trained.text:
        candidates = [tuple(filter(None, (trained.text, trained.pair))), *candidates]
    return [names for names in candidates if trained.texts in (0, len(names))]


@functools.lru_cache(64)
def _find_columns(fields: tuple[str, ...], reader: AnyReader) -> Columns | None:
    record = Record(dict.fromkeys(fields))
    for candidate in _candidate_columns(reader):
        if all(names := list(map(record.find, candidate))):
            label = record.find(*reader.column_names("label", *LABEL_COLUMNS))
            return Columns(names[0], "".join(names[1:]), label, len(names))
    return None


class TextReader(Reader[T]):
    """What the readers for classification, regression and embeddings share."""

    def format_of(self, source: Source, text_columns: Sequence[str], is_table: bool) -> Format:
        """Detects a format. A file whose name says nothing `is_table`, or may show a header."""

        def has_header(start: FileStart) -> bool:
            cells = start.first_line.replace('"', "").split("\t")
            is_named = set(map(column_key, cells)) & set(map(column_key, text_columns))
            return len(cells) > 1 and (text_columns[0].isdecimal() or bool(is_named))

        def is_all_fasttext(start: FileStart) -> bool:
            return bool(start.filled_lines) and all(map(_FASTTEXT_START.match, start.filled_lines))

        guesses = [
            Guess(Format.FASTTEXT, lambda start: any(map(_FASTTEXT_LABEL.search, start.lines))),
            Guess(Format.TSV, lambda start: is_table or has_header(start)),
        ]
        if not (self.options.input_format or self.options.text_column):
            # Its name says that it is a table, so each line must say otherwise.
            guesses.append(Guess(Format.FASTTEXT, is_all_fasttext, (Format.CSV, Format.TSV)))
        return detect(source, self.options, guesses)

    def rows(
        self, source: Source, text_columns: Sequence[str] = ()
    ) -> tuple[Format, Iterator[Record]]:
        """Returns a source's format and records. `text_columns` may hold the first text."""
        text_columns = text_columns or [names[0] for names in _candidate_columns(self)] or ["text"]
        format = self.format_of(source, text_columns, is_table=self.labelled)
        records = source.records(self.options, text_columns, format)
        if format == Format.FASTTEXT:
            self.notes.add(f"{source} is read as fastText's lines, with labels after __label__.")
            records = self._fasttext_records(records, text_columns[0])
        return format, records

    def _fasttext_records(self, lines: Iterator[Record], field: str) -> Iterator[Record]:
        for line in lines:
            text = line.fields[field]
            if text.strip() or not self.labelled:
                labels = _FASTTEXT_LABEL.findall(text)
                label = labels if len(labels) > 1 else "".join(labels)
                fields = {field: _FASTTEXT_LABEL.sub("", text).strip(), "label": label}
                yield Record(fields, line.where)

    def texts_in(self, record: Record) -> tuple[tuple[str, ...], Columns]:
        """Returns a record's text or pair, and the columns that it is in."""
        pair_column = self.options.pair_column
        if self.columns.texts == 1 and (record.fields.get("text_pair") or pair_column):
            raise InputError(
                f"{record.where}: is a pair, but this model was trained on single texts."
            )
        if (columns := _find_columns(tuple(record.fields), self)) is None:
            candidates = _candidate_columns(self) or [("text", "text_pair")]
            wanted = candidates[0] if pair_column else min(candidates, key=len)
            raise InputError(
                f"{record.where}: has no {' and '.join(map(repr, wanted))}, only "
                f"{list(record.fields)}. Name the columns with {flag('text_column')} and "
                f"{flag('pair_column')}, or with {config_key('data.text_column')} and "
                f"{config_key('data.pair_column')} for training."
            )
        return tuple(record.text(name) for name in (columns.text, columns.pair) if name), columns

    def label_cell(self, record: Record, columns: Columns) -> object:
        return record.get(columns.label or self.column_names("label", "label")[0])

    def columns_of(self, examples: Sequence[T]) -> Columns:
        first = examples[0]
        for example in examples:
            if len(example.texts) != len(first.texts):
                raise InputError(
                    f"{example.record.where}: has {len(example.texts)} text(s), but "
                    f"{first.record.where} has {len(first.texts)}."
                )
        return first.columns

    def split_keys(self, examples: Sequence[T]) -> list[list[Hashable]]:
        """Keeps the copies of a text together, and those of a pair in either order."""
        if self.legacy:
            return super().split_keys(examples)
        return [[frozenset(map(input_key, example.texts))] for example in examples]

    def check(self, examples: Sequence[T]) -> None:
        """Refuses a text column that holds no text, and notes one that may be a second text."""
        first, columns = examples[0].record, examples[0].columns
        all_numbers = all(NUMBER.fullmatch(example.texts[0].strip()) for example in examples)
        all_empty = not any(text.strip() for example in examples for text in example.texts)
        if (all_numbers and len(examples) >= FEW_EXAMPLES) or (all_empty and not self.legacy):
            raise InputError(
                f"{first.where}: every text in the column {columns.text!r} is "
                f"{'empty' if all_empty else 'a number'}. Check data.text_column. The columns are "
                f"{list(first.fields)}."
            )
        if empty := sum(not example.texts[0].strip() for example in examples):
            self.notes.warn(f"{empty:,} example(s) have an empty text.")
        if columns.pair:
            return
        sample = [example.record.fields for example in examples[:100]]
        for name in (name for name in first.fields if name not in (columns.text, columns.label)):
            prose = {fields[name] for fields in sample if is_prose(fields.get(name))}
            if _SECOND_TEXT.fullmatch(name) or 2 * len(prose) > len(sample):
                self.notes.warn(
                    f"The column {name!r} is not read. If it is the second text of a pair, name it "
                    "in data.pair_column."
                )


def describe_texts(example: Example, label: object) -> dict[str, object]:
    return dict(zip(("text", "text_pair"), example.texts, strict=False)) | {"label": label}

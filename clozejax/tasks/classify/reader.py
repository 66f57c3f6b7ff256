"""Reading texts with classes: from a table, fastText's lines, or a folder for each class."""

import collections
import dataclasses
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from clozejax.errors import InputError, flag_or_key
from clozejax.io.formats import Format
from clozejax.io.record import Record, all_fields, column_key
from clozejax.io.source import Source
from clozejax.io.split_names import split_named
from clozejax.tasks.classify import class_folders, labels
from clozejax.tasks.classify.checks import check_classes
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.classify.flags import flag_columns, join_flag_columns
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, mark_rejected
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.reader import EVERY_LEVEL
from clozejax.tasks.settings import Columns, Label
from clozejax.tasks.splits import common_folder, path_below
from clozejax.tasks.text_reader import (
    LABEL_COLUMNS,
    TEXT_COLUMNS,
    TextReader,
    describe_texts,
    is_not_header,
)


def _class_in(record: Record, column: str) -> str:
    key = label_key(record.fields[column])
    if re.fullmatch(r"-?[0-9]*\.[0-9]{2,}(e-[0-9]+)?|-?0\.[0-9]", key):
        raise InputError(f"{record.where}: {key} is a measurement, not a class.")
    return key


class ClassifyReader(TextReader[ClassExample]):
    def has_class_folders(self, sources: Sequence[Source]) -> bool:
        if self.options.input_format or self.options.text_column or not self.labelled:
            return False
        inner, columns = class_folders.in_class_folders(sources), [x[0] for x in TEXT_COLUMNS]
        return bool(inner) and self.format_of(inner[0], columns, is_table=False) == Format.LINES

    def parts(self, sources: Sequence[Source]) -> dict[str, list[Source]]:
        if self.has_class_folders(sources):
            return {common_folder(sources): list(sources)}
        return super().parts(sources)

    def split_levels(self, sources: Sequence[Source]) -> int:
        """A class's folder or one of its texts may be called `test`, and is no split for that."""
        if not self.has_class_folders(sources):
            return EVERY_LEVEL
        top = common_folder(sources)
        paths = (path_below(source, top) for source in sources)
        return int(any(len(names) > 2 and split_named(names[0]) == "train" for names in paths))

    def part_records(self, sources: Sequence[Source]) -> Iterable[Record]:
        if self.has_class_folders(sources):
            return class_folders.class_folder_records(sources, self.options)
        return super().part_records(sources)

    def records(self, source: Source) -> Iterable[Record]:
        _, rows = self.rows(source)
        return self.with_label_column(list(rows)) if self.labelled else rows

    def with_label_column(self, records: list[Record]) -> list[Record]:
        """Keeps the records that have the label's column. Blank labels are dropped later."""
        if not (records := mark_rejected(records, self)):
            return []
        records = list(join_flag_columns(records, self))
        fields, names = all_fields(records), self.column_names("label", *LABEL_COLUMNS)
        if not (column := fields.find(*names)):
            self.texts_in(records[0])
            message = (
                f"{fields.where}: has no field {names[0]!r}, only {list(fields.fields)}. Name "
                f"another with {flag_or_key('label_column')}."
            )
            if len(flags := flag_columns(records)) > 1:
                message += f" If each label has a column, list them: {','.join(flags)}."
            raise InputError(message)
        self._check_flag_columns(records, column)
        check_one_label_column(records, LABEL_COLUMNS, self, _class_in)
        records = self.notes.keep(records, lambda record: record.find(column), NO_LABEL)
        return self.notes.keep(records, is_not_header, "repeat the header")

    def _check_flag_columns(self, records: list[Record], column: str) -> None:
        """Refuses to take one of several columns of flags for the label, unless it is so named."""
        flags = flag_columns(records)
        if self.legacy or self.column_names("label") or column not in flags or len(flags) < 3:
            return
        way_out = f"If each label has a column, list them in data.label_column: {','.join(flags)}."
        if "label" not in column_key(column):
            raise InputError(
                f"{records[0].where}: any of {flags} could be the label. Name one with "
                f"{flag_or_key('label_column')}. {way_out}"
            )
        self.notes.add(f"Only {column!r} is the label. {way_out}")

    def example(self, record: Record) -> ClassExample:
        texts, columns = self.texts_in(record)
        cell: Any = self.label_cell(record, columns) if self.labelled else None
        return ClassExample(record, texts, columns, cell)

    def resolve_labels(self, examples: list[ClassExample]) -> list[ClassExample]:
        return labels.resolve_labels(examples, self)

    def check(self, examples: Sequence[ClassExample]) -> None:
        super().check(examples)
        check_classes(examples, self.options)

    def describe(self, examples: Sequence[ClassExample]) -> list[dict[str, Any]]:
        return [describe_texts(example, example.label) for example in examples]

    def labels_in(self, examples: Sequence[ClassExample]) -> Iterable[Label]:
        return (label for example in examples for label in example.labels)

    def columns_of(self, examples: Sequence[ClassExample]) -> Columns:
        return dataclasses.replace(super().columns_of(examples), labels=examples[0].label_names)

    def classes_of(self, examples: Sequence[ClassExample]) -> list[Hashable]:
        """An example with several labels goes by its rarest."""
        if self.legacy:
            return super().classes_of(examples)
        keys = [sorted(map(label_key, example.labels)) for example in examples]
        counts = collections.Counter(key for row in keys for key in row)
        return [min(row, key=counts.__getitem__, default=None) for row in keys]

    def for_validation(self, train: Sequence[ClassExample]) -> Self:
        multi_label = self.multi_label or isinstance(train[0].label, list)
        return dataclasses.replace(super().for_validation(train), multi_label=multi_label)

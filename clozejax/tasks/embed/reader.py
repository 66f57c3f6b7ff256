"""Reading what an embedding learns from: pairs, graded pairs, texts in classes, or a collection."""

import collections
import dataclasses
import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, cast

from clozejax.errors import InputError, config_key, flag
from clozejax.io.cells import is_blank, parse_cell, strings_in, whole_number
from clozejax.io.formats import Format
from clozejax.io.record import Record, all_fields, column_key
from clozejax.io.source import Source
from clozejax.retrieval.collection import is_judged, read_collection, sources_of_split
from clozejax.tasks.classify.checks import check_classes
from clozejax.tasks.classify.labels import resolve_labels
from clozejax.tasks.classify.reader import ClassifyReader
from clozejax.tasks.embed.example import QUERY_COLUMNS, EmbedExample, kind_of, text_key
from clozejax.tasks.embed.grades import NO_GRADES, check_ungraded, one_pair_each
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import keep_accepted, keep_labelled
from clozejax.tasks.labels.numbers import check_decimal_marks, number_in
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.reader import AnyReader, input_key
from clozejax.tasks.settings import Columns, Label
from clozejax.tasks.text_reader import LABEL_COLUMNS, TEXT_COLUMNS, TextReader, is_not_header

_POSITIVE_COLUMNS = ("positive", "pos", "document", "passage", "answer", "context", "text")
_TEXT_COLUMNS = [(a, b) for a in ("anchor", *QUERY_COLUMNS) for b in _POSITIVE_COLUMNS]
_TEXT_COLUMNS += [(names[0], "".join(names[1:])) for names in TEXT_COLUMNS]
_NEGATIVE_COLUMN = re.compile(r"(hard[_ ]?)?neg(ative)?s?[_ ]?[0-9]*", re.IGNORECASE)
# Reader version 1 knew these, and not `labels` and `scores`.
_OLD_GRADE_COLUMNS = (
    *("score", "label", "similarity", "relevance", "gold_label", "is_duplicate", "quality"),
)
_GRADE_COLUMNS = (*_OLD_GRADE_COLUMNS, "labels", "scores")
# They share a sequence with their anchor, and attention costs its length squared.
_MOST_NEGATIVES = 7


@functools.lru_cache(64)
def _find_columns(fields: tuple[str, ...], reader: AnyReader) -> Columns | None:
    record, options, trained = Record(dict.fromkeys(fields)), reader.options, reader.columns
    candidates = _TEXT_COLUMNS
    if options.text_column and options.label_column not in ("", NO_GRADES):
        candidates = [("", "text_pair"), ("", "")]
    elif trained.text:
        # A model that learnt from classes is still asked about pairs.
        as_trained = [(trained.text, trained.pair or "text_pair"), (trained.text, trained.pair)]
        candidates = as_trained + candidates
    for first, second in candidates:
        first, second = options.text_column or first, options.pair_column or second
        others = [second] if record.find(second) else list(filter(None, second.split(",")))
        names = [record.find(name.strip()) for name in (first, *others)]
        if not all(names) or len(set(names)) < len(names):
            continue
        if not others:
            label = record.find(*reader.column_names("label", *LABEL_COLUMNS))
            return Columns(names[0], "", label, 1)
        names += [x for x in fields if x not in names and _NEGATIVE_COLUMN.fullmatch(x.strip())]
        grade = options.label_column
        if not grade and len(names) == 2:
            usual = _OLD_GRADE_COLUMNS if reader.legacy else _GRADE_COLUMNS
            grade = record.find(*reader.column_names("label", *usual))
        if not grade and not reader.labelled:
            grade = trained.label
        if grade == NO_GRADES and not record.find(grade):
            grade = ""
        return Columns(names[0], names[1] if grade else ",".join(names[1:]), grade, 2)
    return None


def _document_columns(record: Record, columns: Columns) -> list[str]:
    """Lists the positive's column, and then the negatives'."""
    return [columns.pair] if columns.pair in record.fields else columns.pair.split(",")


def _texts_in(record: Record, name: str) -> list[str]:
    """Returns a cell's texts: one, a list, or none if it is blank."""
    value = parse_cell(record.fields.get(name))
    if isinstance(value, list) and all(isinstance(text, str) for text in value):
        return list(filter(str.strip, strings_in(record, name)))
    return [] if is_blank(record.fields.get(name)) else [record.text(name)]


def _legacy_class(label: object) -> str:
    """Under reader version 1, `01`, `1` and `true` were one class, which sorted as `1`."""
    return label_key(label) if whole_number(label) is None else str(whole_number(label))


class EmbedReader(TextReader[EmbedExample]):
    min_held_out = 8

    @property
    def _classes(self) -> ClassifyReader:
        return self.as_reader(ClassifyReader)

    def _columns_in(self, record: Record) -> Columns:
        columns = _find_columns(tuple(record.fields), self)
        if columns is None or (self.labelled and not (columns.pair or columns.label)):
            raise InputError(
                f"{record.where}: has the fields {list(record.fields)}, and embeddings learn from "
                "`anchor` and `positive`, with any `negative`; `text`, `text_pair` and `score`; or "
                f"`text` and `label`. Name others with {flag('text_column')}, "
                f"{flag('pair_column')} and {flag('label_column')}, or with "
                f"{config_key('data.text_column')} and so on for training."
            )
        return columns

    def parts(self, sources: Sequence[Source]) -> dict[str, list[Source]]:
        if not is_judged(sources, self.options):
            return self._classes.parts(sources)
        name = ", ".join(map(str, sources_of_split(sources, self.options, self.split)))
        return {name: list(sources)}

    def split_levels(self, sources: Sequence[Source]) -> int:
        return 0 if is_judged(sources, self.options) else self._classes.split_levels(sources)

    def part_records(self, sources: Sequence[Source]) -> Iterable[Record]:
        if is_judged(sources, self.options):
            return self._relevant_pairs(sources)
        if self._classes.has_class_folders(sources):
            return self._classes.part_records(sources)
        return super().part_records(sources)

    def _relevant_pairs(self, sources: Sequence[Source]) -> Iterator[Record]:
        """Yields each query of a collection with each document that is judged relevant to it."""
        collection = read_collection(sources, self.options, self.split, self.labelled)
        for query_id, query in collection.queries.items():
            grades = collection.judgments.get(query_id, {})
            for doc_id in (doc_id for doc_id, grade in grades.items() if grade > 0):
                if text := collection.documents.get(doc_id):
                    fields = {"query_id": query_id, "query": query, "doc_id": doc_id, "text": text}
                    yield Record(fields, f"query {query_id}, document {doc_id}")
                else:
                    self.notes.skip("name a missing or empty document")

    def records(self, source: Source) -> Iterable[Record]:
        usual = dict.fromkeys(["text", *(first for first, _ in _TEXT_COLUMNS)])
        format, rows = self.rows(source, self.column_names("text", *usual))
        if not self.labelled:
            return rows
        if not (records := list(filter(is_not_header, rows))):
            return []
        columns = self._columns_in(all_fields(records))
        if not columns.pair:
            # The label's column is looked for again, which refuses a choice of two.
            columns = dataclasses.replace(columns, label=self.columns.label)
            return self.as_reader(ClassifyReader, columns=columns).with_label_column(records)
        if columns.label:
            return self._graded_pairs(records, columns, format)
        records = keep_accepted(records, self)
        check_ungraded(records, columns, self.options)
        return self._positive_pairs(records, columns)

    def _positive_pairs(self, records: list[Record], columns: Columns) -> Iterator[Record]:
        """Yields a record for each of a record's positives."""
        column = _document_columns(all_fields(records), columns)[0]
        for record in records:
            if _texts_in(record, columns.text) and (positives := _texts_in(record, column)):
                yield from (record.with_fields({column: text}) for text in positives)
            else:
                self.notes.skip("have a blank anchor or positive")

    def _graded_pairs(
        self, records: list[Record], columns: Columns, format: Format
    ) -> list[Record]:
        is_nli = column_key(columns.text) == "premise" or column_key(columns.label) == "gold_label"
        if is_nli and not self.options.label_column:
            raise InputError(
                f"{records[0].where}: labels of entailment are not grades. Make each premise an "
                "`anchor`, with an entailment as its `positive` and a contradiction as `negative`."
            )
        records = list(one_pair_each(records, columns))
        check_one_label_column(records, _GRADE_COLUMNS, self, number_in)
        named = dataclasses.replace(self.options, label_column=columns.label)
        records = keep_labelled(records, dataclasses.replace(self, options=named))
        cells = ((record.where, record.get(columns.label)) for record in records)
        check_decimal_marks(cells, is_spreadsheet=format == Format.SPREADSHEET)
        return records

    def example(self, record: Record) -> EmbedExample:
        columns = self._columns_in(record)
        text, has_label = record.text(columns.text), columns.label and self.labelled
        if not columns.pair:
            label = cast(Label, record.get(columns.label)) if has_label else None
            return EmbedExample(record, (text,), columns, label)
        positive, *others = _document_columns(record, columns)
        negatives = [negative for name in others for negative in _texts_in(record, name)]
        if len(negatives) > _MOST_NEGATIVES:
            self.notes.warn(f"Only an example's first {_MOST_NEGATIVES} negatives are used.")
        texts = (text, record.text(positive), *negatives[:_MOST_NEGATIVES])
        grade = number_in(record, columns.label) if has_label else None
        return EmbedExample(record, texts, columns, grade=grade)

    def resolve_labels(self, examples: list[EmbedExample]) -> list[EmbedExample]:
        if kind_of(examples) != "classes":
            if len({example.grade for example in examples}) == 1 and (examples[0].grade or 0) > 0:
                self.notes.add("All pairs have the same grade, so they are taken as positives.")
                return [dataclasses.replace(example, grade=None) for example in examples]
            return examples
        examples = resolve_labels(examples, self)
        if examples and isinstance(examples[0].label, list):
            raise InputError(f"{examples[0].record.where}: a text must have one class, not a list.")
        if self.legacy and examples and not examples[0].label_names:
            return [example.with_label(_legacy_class(example.label)) for example in examples]
        return examples

    def check(self, examples: Sequence[EmbedExample]) -> None:
        super().check(examples)
        kind, grades = kind_of(examples), {example.grade for example in examples}
        if kind == "grades" and len(grades) < 2:
            raise InputError(f"Every pair has the grade {grades.pop():g}, so none is more alike.")
        if kind == "classes":
            check_classes(examples, self.options)
            if len(set(self.labels_in(examples))) == len(examples):
                raise InputError("No class has two texts, so there is nothing to bring together.")

    def describe(self, examples: Sequence[EmbedExample]) -> list[dict[str, Any]]:
        def describe_one(example: EmbedExample) -> dict[str, Any]:
            if example.kind == "classes":
                return {"text": example.texts[0], "label": example.label}
            first, second, *negatives = example.texts
            if example.kind == "grades":
                return {"text": first, "text_pair": second, "score": example.grade}
            pair: dict[str, Any] = {"anchor": first, "positive": second}
            if negatives:
                pair["negative"] = negatives if len(negatives) > 1 else negatives[0]
            return pair

        return list(map(describe_one, examples))

    def labels_in(self, examples: Sequence[EmbedExample]) -> Iterable[Label]:
        return (label for example in examples for label in example.labels)

    def columns_of(self, examples: Sequence[EmbedExample]) -> Columns:
        return dataclasses.replace(examples[0].columns, labels=examples[0].label_names)

    def split_keys(self, examples: Sequence[EmbedExample]) -> list[list[Hashable]]:
        """Keeps an anchor's examples together, and a pair with its reverse.

        Texts with classes go in twos of one class, so that each has a neighbour to find.
        """
        seen: dict[str, dict[str, int]] = collections.defaultdict(dict)
        keys: list[list[Hashable]] = []
        for example in examples:
            anchor = (text_key if self.legacy else input_key)(example.texts[0])
            if example.kind == "classes":
                texts = seen[label := label_key(example.label)]
                couple = label, texts.setdefault(anchor, len(texts)) // 2
                keys.append([couple] if self.legacy else [anchor, couple])
            else:
                pair = frozenset(map(input_key, example.texts[:2]))
                keys.append([anchor] if self.legacy else [anchor, pair])
        return keys

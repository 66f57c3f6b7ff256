"""Reading tagged sentences: CoNLL's columns, lists of words, a row for each word, or raw text."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clozejax.errors import InputError, config_key, flag
from clozejax.io.cells import is_blank, parse_cell, strings_in, whole_number
from clozejax.io.detect import FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.memory import rows_in
from clozejax.io.record import Record, all_fields, column_key
from clozejax.io.source import Source
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, keep_accepted, keep_labelled
from clozejax.tasks.labels.numbered import are_names, label_names, named_label
from clozejax.tasks.labels.vocabulary import as_label, label_key
from clozejax.tasks.reader import AnyReader, Reader
from clozejax.tasks.settings import Columns, Label
from clozejax.tasks.tag import conll
from clozejax.tasks.tag.checks import check_tags
from clozejax.tasks.tag.example import TAG_COLUMNS, WORD_COLUMNS, TagExample
from clozejax.tasks.tag.schemes import ENTITY_TAG, as_bio, usual_spellings
from clozejax.tasks.tag.spans import read_spans, report_spans, spans_as_tags
from clozejax.tasks.tag.word_rows import SENTENCE_ID, join_word_rows
from clozejax.text.hard_wraps import is_hard_wrapped, paragraphs
from clozejax.text.words import Sentence

_CONLL_EXTENSIONS = {"conll", "conllu", "conllup", "iob", "iob2", "bio", "bioes", "bmes"}
_LABEL_COLUMNS = (*TAG_COLUMNS[:3], "spans", "entities", *TAG_COLUMNS[3:], "ents")


def _columns_for(record: Record, reader: AnyReader, role: str, *usual: str) -> list[str]:
    """Lists a column's names. CoNLL's are `words` and `tags`, by whatever name they were chosen."""
    is_conll = record.fields.keys() <= {"words", "tags"}
    return [*usual] if is_conll else reader.column_names(role, *usual)


def read_sentence(record: Record, reader: AnyReader, split: Callable[[str], Sentence]) -> Sentence:
    """Reads a list of words, or raw text, which `split` turns into words."""
    names = _columns_for(record, reader, "text", *WORD_COLUMNS[:2], "text", *WORD_COLUMNS[2:])
    value = record.get(*names)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return split(record.text("text"))  # These are Prodigy's tokens.
    # A text such as "[1]" is no list of words.
    if isinstance(value if record.find(*names) == "text" else parse_cell(value), list | tuple):
        return Sentence.of_words(strings_in(record, *names))
    return split(record.text(*names))


def _as_list(cell: object) -> Any:
    """Reads a list, or words between spaces."""
    value = parse_cell(cell)
    return value.split() if isinstance(value, str) else value


def _word_tags(tags: object, words: int, where: str) -> list[Label]:
    if not isinstance(tags, list) or len(tags) != words:
        raise InputError(
            f"{where}: has {words} words, so it needs a list of as many tags, not {tags!r:.60}."
        )
    return [as_label(tag, where) for tag in tags]


class TagReader(Reader[TagExample]):
    has_lists = True

    def _is_table(self, start: FileStart) -> bool:
        """Recognises a TSV with a header, whose rows are sentences or name their sentence."""
        header, row = [*start.filled_lines, "", ""][:2]
        names = set(map(column_key, header.replace('"', "").split("\t")))
        has_words = names & set(map(column_key, self.column_names("text", "text", *WORD_COLUMNS)))
        has_tags = names & set(map(column_key, self.column_names("label", *_LABEL_COLUMNS)))
        has_ids = any(map(SENTENCE_ID.fullmatch, names))
        return bool(has_words and (has_ids or (has_tags and set("[ ") & set(row.strip()))))

    def _is_conll(self, start: FileStart) -> bool:
        is_named = _CONLL_EXTENSIONS.intersection(start.file.path.name.lower().split(".")[1:])
        return bool(
            self.labelled or is_named or conll.is_conll(start.lines[:20], self.known_labels)
        )

    def _rows(self, source: Source) -> Iterator[Record]:
        unclear = (Format.LINES, Format.TSV)
        guesses = (
            Guess(Format.TSV, self._is_table, instead_of=unclear),
            Guess(Format.CONLL, self._is_conll, instead_of=unclear),
            Guess(Format.TEXT, lambda start: is_hard_wrapped(start.lines)),
        )
        if (format := detect(source, self.options, guesses)) == Format.CONLL:
            return conll.sentences(source, self)
        columns = self.column_names("text", "text", *WORD_COLUMNS)
        if format == Format.TEXT:
            return self._paragraphs(source, columns[0])
        return join_word_rows(source.records(self.options, columns, format), self)

    def _paragraphs(self, source: Source, column: str) -> Iterator[Record]:
        if not self.options.input_format:
            self.notes.warn(
                f"{source} is hard-wrapped, so each paragraph is one text. For a text on each "
                f"line, give {flag('input_format', 'lines')}."
            )
        for number, text in paragraphs(source.lines(self.options.encoding)):
            yield Record({column: text}, f"{source}, line {number}")

    def _is_tagged(self, record: Record) -> bool:
        tags = record.optional(*_columns_for(record, self, "label", *_LABEL_COLUMNS))
        return not (isinstance(tags, list) and tags and all(is_blank(x) or x == -1 for x in tags))

    def _tags_in(self, record: Record, column: str) -> list[Any]:
        """Returns a record's spans, or its tags if there is one for each word."""
        tags = _as_list(record.fields[column])
        if isinstance(tags, list) and any(isinstance(span, list | dict) for span in tags):
            return tags
        words = _as_list(record.get(*self.column_names("text", *WORD_COLUMNS, "text")))
        return _word_tags(tags, len(words) if isinstance(words, list) else 0, record.where)

    def records(self, source: Source) -> Iterable[Record]:
        if not self.labelled:
            return self._rows(source)
        records = keep_accepted(list(self._rows(source)), self)
        if records and {"answer", "spans"} <= all_fields(records).fields.keys():
            # Prodigy leaves the field out where there is no entity.
            records = [Record({"spans": [], **record.fields}, record.where) for record in records]
        if records and records[0].fields.keys() != {"words", "tags"}:
            check_one_label_column(records, _LABEL_COLUMNS, self, self._tags_in)
            records = keep_labelled(records, self, *_LABEL_COLUMNS)
        return self.notes.keep(records, self._is_tagged, NO_LABEL)

    def example(self, record: Record) -> TagExample:
        split = functools.partial(self.splitter.sentence, markers=self.markers)
        if not self.labelled:
            sentence = read_sentence(record, self, split)
            return TagExample(record, sentence.words, sentence)
        column = record.find(*_columns_for(record, self, "label", *_LABEL_COLUMNS))
        column = column or self.column_names("label", "tags")[0]
        tags, names = _as_list(record.get(column)), label_names(record, column, self)
        if isinstance(tags, dict):  # As spaCy nests them, or as `datasets` keeps them, in columns.
            tags = _as_list(tags["entities"]) if "entities" in tags else rows_in(tags, record.where)
        has_word_tags = isinstance(tags, list) and tags and not isinstance(tags[0], list | dict)
        raw_text = record.find(*self.column_names("text", "text"))
        if not has_word_tags and raw_text and isinstance(record.fields[raw_text], str | None):
            sentence = split(record.text(raw_text))
            spans = read_spans(tags, sentence.text, names, record.where)
            tags = spans_as_tags(spans, sentence)
            return TagExample(record, sentence.words, sentence, tags, names, spans)
        sentence = read_sentence(record, self, lambda text: Sentence.of_words(text.split()))
        tags = _word_tags(tags, len(sentence.spans), record.where)
        return TagExample(record, sentence.words, sentence, tags, names)

    def _named_tags(self, example: TagExample, keys: set[str]) -> list[Label]:
        record, names = example.record, example.label_names
        if not names and not self.known_labels:
            raise InputError(
                f"{record.where}: its tags are numbers, which do not say where entities start and "
                f"end. Name them in order with {config_key('data.labels')}, such as O,B-PER,I-PER."
            )
        names = () if are_names(keys, record, "", names) else names
        return [named_label(tag, names, record.where) for tag in example.tags]

    def resolve_labels(self, examples: list[TagExample]) -> list[TagExample]:
        """Names the tags that are numbers, and gives those of entities their usual spelling."""
        rows = [example.tags for example in examples]
        tags = {tag for row in rows for tag in row}
        if tags and all(whole_number(tag) is not None for tag in tags):
            keys = set(map(label_key, tags))
            rows = [self._named_tags(example, keys) for example in examples]
            tags = {tag for row in rows for tag in row}
        usual = {} if tags <= set(self.known_labels) else usual_spellings(tags)
        if changed := sorted(str(tag) for tag in tags if usual.get(str(tag), tag) != tag):
            self.notes.add(f"Tags are respelt: {changed[0]} is read as {usual[changed[0]]}.")
            rows = [[usual.get(str(tag), tag) for tag in row] for row in rows]
        report_spans(examples, self.notes)
        return [dataclasses.replace(x, tags=row) for x, row in zip(examples, rows, strict=True)]

    def check(self, examples: Sequence[TagExample]) -> None:
        check_tags(examples, self)

    def _learnt_tags(self, examples: Sequence[TagExample]) -> Sequence[Sequence[Label]]:
        """Returns the tags as the task learns them, which for those with prefixes is BIO."""
        tags = {str(tag) for example in examples for tag in example.tags}
        if any("-" in tag and ENTITY_TAG.fullmatch(tag) for tag in tags):
            return [as_bio(example.tags) for example in examples]
        return [example.tags for example in examples]

    def describe(self, examples: Sequence[TagExample]) -> list[dict[str, Any]]:
        described: list[dict[str, Any]] = []
        for example, tags in zip(examples, self._learnt_tags(examples), strict=True):
            described.append({"words": example.texts, "tags": tags})
            if example.spans is not None:
                described[-1] |= {"text": example.sentence.text, "entities": example.spans}
        return described

    def labels_in(self, examples: Sequence[TagExample]) -> Iterable[Label]:
        return (tag for tags in self._learnt_tags(examples) for tag in tags)

    def columns_of(self, examples: Sequence[TagExample]) -> Columns:
        return dataclasses.replace(super().columns_of(examples), labels=examples[0].label_names)

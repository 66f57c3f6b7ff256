"""Tables with a row for each word, and a column that says which sentence it belongs to."""

import itertools
import re
from collections.abc import Iterable, Iterator

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, parse_cell
from clozejax.io.record import Record, column_key
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.tag.example import TAG_COLUMNS, WORD_COLUMNS

SENTENCE_ID = re.compile(r"sent(ence)?[-_.]?(id|idx|index|no|nr|num|number|#)?|s_?id")
_DOCUMENT_ID = re.compile(r"(doc(ument)?|file|text|post|tweet)[-_.]?(id|no|name)|doc(ument)?")


def _by_sentence(rows: Iterable[Record], id_columns: list[str]) -> Iterator[list[Record]]:
    """Groups the rows. One without an id goes on with the sentence above it."""
    sentence: list[Record] = []
    ids: dict[str, object] = {}
    for row in rows:
        new_ids = {name: x for name in id_columns if not is_blank(x := row.fields.get(name))}
        if sentence and ids | new_ids != ids:
            yield sentence
            sentence = []
        ids |= new_ids
        sentence.append(row)
    yield sentence


def join_word_rows(rows: Iterator[Record], reader: AnyReader) -> Iterator[Record]:
    """Joins rows of one word each into sentences. Any other rows pass through."""
    if (first := next(rows, None)) is None:
        return
    word = first.find(*reader.column_names("text", *WORD_COLUMNS, "text"))
    tag = first.find(*reader.column_names("label", *TAG_COLUMNS))
    is_named_word = column_key(word) in WORD_COLUMNS
    documents = [name for name in first.fields if _DOCUMENT_ID.fullmatch(column_key(name))]
    key = next((x for x in first.fields if x != word and SENTENCE_ID.fullmatch(column_key(x))), "")
    if not key and is_named_word:
        key = first.find(*documents, "id")
    cells = [parse_cell(first.fields.get(name)) for name in (word, tag)]
    is_one_word, is_one_tag = (not is_blank(cell) and len(str(cell).split()) == 1 for cell in cells)
    has_lists = any(isinstance(cell, list | dict) for cell in cells)
    rows = itertools.chain([first], rows)
    # It takes two signs of three, since a text may be one word, and a word may hold a space.
    if not (key and word) or has_lists or sum([is_named_word, is_one_word, is_one_tag]) < 2:
        yield from rows
        return
    reader.notes.add(f"Each row is a word, and {key!r} says which sentence it belongs to.")
    if reader.labelled:
        first.get(*reader.column_names("label", *TAG_COLUMNS))
        rows = iter(listed := list(rows))
        check_one_label_column(listed, TAG_COLUMNS, reader, Record.get)
    seen = set()
    for sentence in _by_sentence(rows, [key, *documents]):
        ids = tuple(str(sentence[0].fields.get(name)) for name in (key, *documents))
        if ids in seen and not reader.legacy:
            raise InputError(
                f"{sentence[0].where}: the {key} {ids[0]!r:.40} comes back after another. If its "
                "rows are one sentence, sort the file by that column. If they are not, give each "
                "sentence its own id, or add a column `doc_id`."
            )
        seen.add(ids)
        words = (row.get(word) for row in sentence)
        fields = {key: sentence[0].get(key), word: ["" if x is None else str(x) for x in words]}
        if tag:
            fields[tag] = [row.fields.get(tag) for row in sentence]
        yield Record(fields, sentence[0].where, classes=first.classes)

"""Signs that training data was not read as it was meant, whatever the file's form."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from clozejax.data.labelled.cells import spelt
from clozejax.data.labelled.gold import key_of
from clozejax.data.labelled.items import Item, Reading
from clozejax.data.labelled.tags import chunk_spelling
from clozejax.data.labelled.word_columns import LANGUAGE, TAGS
from clozejax.data.records import Record
from clozejax.errors import InputError

_FEW_EXAMPLES = 10
_TEXT_COLUMN = re.compile(r"(hypothesis|premise|question|sentence|text|passage)[ _]?\w?", re.I)
_NUMBER = re.compile(r"[-+]?[0-9][-0-9.,]*")
_MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "None", "null", "NULL", "?", "-100"}
_BETWEEN_LABELS = re.compile("[;|,#]")


def _columns(record: Record) -> str:
    return f"The columns are {list(record.fields)}."


def _is_prose(cell: object) -> bool:
    """Chinese, Japanese and Thai have no spaces."""
    return isinstance(cell, str) and (
        " " in cell or len(cell.encode(errors="replace")) > 2 * len(cell) > 8
    )


def check_texts(items: Sequence[Item], reading: Reading) -> None:
    """Of a classifier or a regression."""
    first, columns, notes = items[0].record, items[0].detail, reading.notes
    if len(items) >= _FEW_EXAMPLES and all(_NUMBER.fullmatch(x.texts[0].strip()) for x in items):
        raise InputError(
            f"{first.where}: every text in the column {columns.text!r} is a number. Check "
            f"data.text_column. {_columns(first)}"
        )
    if empty := sum(not item.texts[0].strip() for item in items):
        notes.warn(f"{empty:,} example(s) have an empty text.")
    sample = [item.record.fields for item in items[:100]]
    for name in [] if columns.pair else first.fields:
        prose = {x for fields in sample if _is_prose(x := fields.get(name))}
        is_usual = _TEXT_COLUMN.fullmatch(name)
        if name not in (columns.text, columns.label) and (is_usual or 2 * len(prose) > len(sample)):
            notes.warn(
                f"The column {name!r} is not read. If it is the second text of a pair, name it in "
                "data.pair_column."
            )


def check_classes(items: Sequence[Item], reading: Reading) -> None:
    first, column, several = items[0], items[0].detail.label, isinstance(items[0].gold, list)
    golds = (label for item in items for label in (item.gold if several else [item.gold]))
    counts = collections.Counter(map(key_of, golds))
    way_out = f"Check data.label_column. {_columns(first.record)}"
    if len(counts) < 2 - several:
        raise InputError(
            f"{first.record.where}: the column {column!r} holds {len(counts)} distinct label(s), "
            f"{list(counts)}, so there is nothing to tell apart. {way_out}"
        )
    if first.names:
        if stray := counts.keys() - set(map(key_of, first.names)):
            raise InputError(f"The label {min(stray)!r} is not in data.labels: {first.names}.")
        if unseen := [name for name in first.names if key_of(name) not in counts]:
            reading.notes.warn(f"No example has the label(s) {unseen!s:.200}.")
    elif len(items) >= _FEW_EXAMPLES and len(counts) > 0.8 * len(items) and not several:
        raise InputError(
            f"{first.record.where}: the column {column!r} holds {len(counts):,} distinct labels "
            f"in {len(items):,} examples, so it hardly names classes. For numbers, use "
            f"finetune:regress; if they are classes, list them in data.labels. {way_out}"
        )
    _note_odd_labels(items, counts, reading)


def _note_spellings(keys: Iterable[str], reading: Reading) -> None:
    spellings: dict[str, str] = {}
    for key in keys:
        first = spellings.setdefault(unicodedata.normalize("NFKC", key).casefold().rstrip("."), key)
        if first != key:
            reading.notes.warn(f"The labels {first!a} and {key!a} are two classes.")


def _note_odd_labels(items: Sequence[Item], counts: Mapping[str, int], reading: Reading) -> None:
    first, column, several = items[0], items[0].detail.label, isinstance(items[0].gold, list)
    if not column.isdecimal() and column.casefold() in map(str.casefold, counts):
        reading.notes.warn(f"One of the labels is {column!r}, as its column is. Is it a header?")
    if column.isdecimal() and counts.get(key_of(first.gold)) == 1 and len(items) > len(counts):
        reading.notes.warn(f"Only the first row has the label {first.gold!r}. Is it a header?")
    for key in sorted(counts.keys() & _MISSING):
        reading.notes.warn(f"{key!r} is a class. If it means no label, leave those cells blank.")
    _note_spellings(counts, reading)
    if not several and any(map(_BETWEEN_LABELS.search, counts)):
        parts = {part.strip() for key in counts for part in _BETWEEN_LABELS.split(key)}
        if len(parts) <= len(counts):
            reading.notes.warn(
                "Some labels look like lists. If so, part them by ; and set task.multi_label=true."
            )


def check_tags(items: Sequence[Item], reading: Reading) -> None:
    words = {word for item in items for word in item.texts}
    tags = {key_of(tag) for item in items for tag in item.gold}
    where = items[0].record.where
    way_out = "Give the columns in data.text_column and data.label_column: in CoNLL, from 1."
    if all(map(_NUMBER.fullmatch, words)) and not reading.named.text:
        raise InputError(f"{where}: every word is a number. {way_out}")
    if len(words) > 1 and all(map(LANGUAGE.match, words)):
        raise InputError(f"{where}: each word has a language before it, as in en:Oslo. Remove it.")
    cells = [pair for item in items[:10] for pair in zip(item.texts, item.gold, strict=True)][:99]
    if 2 * sum(0 < a.count(" ") == str(b).count(" ") for a, b in cells) > len(cells):
        raise InputError(
            f"{where}: each line holds a whole sentence and its tags. Put a header above them: "
            "`text`, a tab, `tags`."
        )
    if stray := sorted(tags - usual.keys() if (usual := chunk_spelling(tags)) else []):
        reading.notes.warn(f"Tags with no prefix are read as entities too: {stray!s:.200}.")
    if "O" in tags and not usual:
        reading.notes.warn(
            "No tag has a prefix such as B- or I-, so each word is scored alone, those tagged O "
            "too. For entities, write B-PER and I-PER."
        )
    if len(words) == sum(len(item.texts) for item in items) >= 5 * _FEW_EXAMPLES:
        reading.notes.warn(f"No word comes twice. Are {items[0].texts[:3]} ids? {way_out}")
    if len(given := [name for name in items[0].record.fields if name in TAGS]) > 1:
        read = items[0].record.find(reading.names("label", *TAGS))
        reading.notes.add(f"Of {given}, {read!r} is read. data.label_column chooses another.")
    _note_spellings(sorted(tags), reading)
    has_lists = any(isinstance(spelt(cell), list) for cell in items[0].record.fields.values())
    if (len(items) >= _FEW_EXAMPLES or not has_lists) and all(
        len(item.texts) == 1 for item in items
    ):
        raise InputError(
            f"{where}: every sentence has one word. If each row is a word, add a column "
            "`sentence_id` that says which sentence it is in."
        )
    if all(len(set(x.texts)) == 1 for x in items) and all(len(x.texts) > 2 for x in items[:2]):
        raise InputError(f"{where}: each sentence only repeats one word, like an id. {way_out}")
    if len(tags) < 2:
        raise InputError(
            f"{where}: there is only {len(tags)} distinct tag, {list(tags)}. {way_out}"
        )
    if len(tags) > max(len(words), 4) and not reading.named.label:
        raise InputError(
            f"{where}: there are {len(tags):,} distinct tags but only {len(words):,} distinct "
            f"words, such as {items[0].texts[:3]}, so the columns seem to be mixed up. {way_out}"
        )


def check_apart(train: Iterable[Item], valid: Sequence[Item], reading: Reading) -> None:
    seen = {item.texts for item in train}
    if shared := sum(item.texts in seen for item in valid):
        reading.notes.warn(
            f"{shared:,} of {len(valid):,} validation examples are also in the training data, "
            "which flatters their score."
        )

"""Tagged sentences: from CoNLL's columns, lists of words, a row for each word, or raw text."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, spelt
from clozejax.io.files import first_lines, open_text
from clozejax.io.memory import records_in
from clozejax.io.records import Record, all_fields, container_of, plain_lines
from clozejax.io.tables import plain
from clozejax.tasks.classify.checks import check_tags
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, accepted, names_of, with_labels
from clozejax.tasks.reader import Format, Item, Reading, each_file, strings
from clozejax.tasks.tag import conll as word_columns
from clozejax.tasks.tag.conll import TAGS, WORDS
from clozejax.tasks.tag.tags import settle_tags, spans_in, tags_of, word_tags
from clozejax.text.words import Sentence

_NAMED = ("conll", "conllu", "conllup", "iob", "iob2", "bio", "bioes", "bmes")
_GOLD = (*TAGS[:3], "spans", "entities", *TAGS[3:], "ents")
_SENTENCE_ID = re.compile(r"sent(ence)?[-_.]?(id|idx|index|no|nr|num|number|#)?|s_?id")
_DOCUMENT_ID = re.compile(r"(doc(ument)?|file|text|post|tweet)[-_.]?(id|no|name)|doc(ument)?")


def _names(record: Record, reading: Reading, role: str, *usual: str) -> list[str]:
    """CoNLL's columns are called `words` and `tags`, by whichever name they were chosen."""
    from_columns = record.fields.keys() <= {"words", "tags"}
    return [*usual] if from_columns else reading.names(role, *usual)


def _by_sentence(rows: Iterable[Record], keys: list[str]) -> Iterator[list[Record]]:
    """A row without an id goes on with the sentence above it."""
    own: list[Record] = []
    ids: dict[str, Any] = {}
    for row in rows:
        given = {key: name for key in keys if not is_blank(name := row.fields.get(key))}
        if own and ids | given != ids:
            yield own
            own = []
        ids |= given
        own.append(row)
    yield own


def _joined(rows: Iterator[Record], reading: Reading) -> Iterator[Record]:
    """Rows of one word each become sentences."""
    if (first := next(rows, None)) is None:
        return
    word = first.find(reading.names("text", *WORDS, "text"))
    tag = first.find(reading.names("label", *TAGS))
    key = next((x for x in first.fields if x != word and _SENTENCE_ID.fullmatch(plain(x))), None)
    says_word = plain(word) in WORDS
    documents = [name for name in first.fields if _DOCUMENT_ID.fullmatch(plain(name))]
    key = key or first.find([*documents, "id"] * says_word)
    cells = [spelt(first.fields.get(name or "")) for name in (word, tag)]
    one_word, one_tag = (not is_blank(cell) and len(str(cell).split()) == 1 for cell in cells)
    has_lists = any(isinstance(cell, list | dict) for cell in cells)
    rows = itertools.chain([first], rows)
    # Two signs of three, since a text may be one word, and a word may hold a space.
    if not (key and word) or has_lists or says_word + one_word + one_tag < 2:
        yield from rows
        return
    reading.notes.add(f"Each row is a word, and {key!r} says which sentence it belongs to.")
    if reading.labelled:
        first.get(*reading.names("label", *TAGS))
        rows = iter(listed := list(rows))
        check_one_label_column(listed, TAGS, reading, lambda row, name: row.fields[name])
    seen = set()
    for own in _by_sentence(rows, [key, *documents]):
        ids = tuple(str(own[0].fields.get(name)) for name in (key, *documents))
        if ids in seen and not reading.legacy:
            raise InputError(
                f"{own[0].where}: the {key} {ids[0]!r:.40} comes back after another. If its rows "
                "are one sentence, sort the file by that column. If they are not, give each "
                "sentence its own id, or add a column `doc_id`."
            )
        seen.add(ids)
        words = (row.get(word) for row in own)
        fields = {key: own[0].get(key), word: ["" if x is None else str(x) for x in words]}
        fields |= {tag: [row.fields.get(tag) for row in own]} if tag else {}
        yield Record(fields, own[0].where, classes=first.classes)


def _is_table(path: Path, reading: Reading) -> bool:
    """A TSV with a header, whose rows are sentences or name their sentence."""
    header, row = [*first_lines(path, 2, reading.encoding), "", ""][:2]
    names = set(map(plain, header.replace('"', "").split("\t")))
    words = names & set(map(plain, reading.names("text", "text", *WORDS)))
    golds = names & set(map(plain, reading.names("label", *_GOLD)))
    ids = any(map(_SENTENCE_ID.fullmatch, names))
    return bool(words and (ids or (golds and set("[ ") & set(row.strip()))))


def _rows(path: Path, reading: Reading) -> Iterator[Record]:
    kind, names = container_of(path, reading.kind), reading.names("text", "text", *WORDS)
    if kind in ("", "tsv") and not reading.kind and _is_table(path, reading):
        kind = "tsv"
    elif kind in ("", "tsv") and (reading.labelled or reading.kind != "lines"):
        named = reading.kind == "conll" or set(path.name.lower().split(".")[1:]) & set(_NAMED)
        with open_text(path, reading.encoding) as file:
            in_columns = reading.labelled or named
            top = [] if in_columns else list(itertools.islice(file, 20 if path.is_file() else 1))
            lines = itertools.chain(top, file)
            if in_columns or word_columns.look_like_columns(top, reading.known):
                yield from word_columns.sentences(lines, path, reading)
                return
            if not kind:
                yield from plain_lines(lines, path, names[0])
                return
    rows = reading.records(path, names, kind or reading.kind)
    yield from _joined(rows, reading)


def _is_tagged(record: Record, reading: Reading) -> bool:
    tags = record.fields.get(record.find(_names(record, reading, "label", *_GOLD)) or "")
    return not (isinstance(tags, list) and tags and all(is_blank(x) or x == -1 for x in tags))


def _tags_in(record: Record, column: str, reading: Reading) -> list[Any]:
    """Gives a record's spans, or its tags if there is one for each word."""
    given = spelt(record.fields[column])
    given = given.split() if isinstance(given, str) else given
    if isinstance(given, list) and any(isinstance(span, list | dict) for span in given):
        return given
    words = spelt(record.get(*reading.names("text", *WORDS, "text")))
    words = words.split() if isinstance(words, str) else words
    return word_tags(given, len(words) if isinstance(words, list) else 0, record.where)


def _records(path: Path, reading: Reading) -> Iterable[Record]:
    if not reading.labelled:
        return _rows(path, reading)
    records = accepted(list(_rows(path, reading)), reading)
    if records and {"answer", "spans"} <= all_fields(records).fields.keys():
        # Prodigy leaves the field out where there is no entity.
        records = [Record({"spans": [], **record.fields}, record.where) for record in records]
    if records and records[0].fields.keys() != {"words", "tags"}:
        check_one_label_column(
            records, _GOLD, reading, functools.partial(_tags_in, reading=reading)
        )
        records = with_labels(records, reading, *_GOLD)
    return reading.notes.keep(records, lambda record: _is_tagged(record, reading), NO_LABEL)


def sentence_of(record: Record, reading: Reading, part: Callable[[str], Sentence]) -> Sentence:
    """From a list of words, or from raw text, which `part` parts."""
    names = _names(record, reading, "text", *WORDS[:2], "text", *WORDS[2:])
    given = record.get(*names)
    if isinstance(given, list) and given and isinstance(given[0], dict):
        return part(record.text("text"))  # Prodigy's tokens.
    # A text such as "[1]" is no list of words.
    is_list = isinstance(given if record.find(names) == "text" else spelt(given), list | tuple)
    return Sentence.of_words(strings(record, *names)) if is_list else part(record.text(*names))


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is a `Sentence`."""
    if not reading.labelled:
        split = functools.partial(reading.parting.sentence, markers=reading.markers)
        sentence = sentence_of(record, reading, split)
        return Item(record, sentence.words, None, sentence)
    column = (
        record.find(_names(record, reading, "label", *_GOLD)) or reading.names("label", "tags")[0]
    )
    given, names = spelt(record.get(column)), names_of(record, column, reading)
    if isinstance(given, dict):  # As spaCy nests them, or as `datasets` keeps them, in columns.
        given = given["entities"] if "entities" in given else records_in(given, record.where)
    given = given.split() if isinstance(given, str) else given
    is_tags = isinstance(given, list) and given and not isinstance(given[0], list | dict)
    raw = record.find(reading.names("text", "text"))
    if not is_tags and raw and isinstance(record.fields[raw], str | None):
        sentence = reading.parting.sentence(record.text(raw), reading.markers)
        spans = spans_in(given, sentence.text, names, record.where)
        return Item(record, sentence.words, tags_of(spans, sentence), sentence, names, spans)
    sentence = sentence_of(record, reading, lambda text: Sentence.of_words(text.split()))
    tags = word_tags(given, len(sentence.spans), record.where)
    return Item(record, sentence.words, tags, sentence, names)


def _shown(item: Item) -> dict[str, Any]:
    spans = {} if item.entities is None else {"text": item.detail.text, "entities": item.entities}
    return {"words": item.texts, "tags": item.gold} | spans


TAGGED = Format(
    each_file(_records), _item, _shown, settle=settle_tags, check=check_tags, words=True
)

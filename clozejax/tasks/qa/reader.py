"""Questions about a context, from SQuAD's JSON or from flat records."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, spelt
from clozejax.io.records import Record, all_fields
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import Format, Item, Reading, each_file, rows_or_objects

NO_ANSWER = "[]"
"""How a table's cell says that the context holds no answer."""
_ANSWERS = ("answers", "answer")


class Answer(NamedTuple):
    text: str
    start: int


def _children(record: Record, name: str, noun: str) -> Iterator[Record]:
    values = record.get(name)
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f"{record.where}: {name!r} must be a list of objects.")
    return (Record(fields, f"{record.where}, {noun} {n}") for n, fields in enumerate(values, 1))


def _questions(record: Record) -> Iterator[Record]:
    """Goes down from a file, an article or a paragraph."""
    if record.find(["qas"]):
        for question in _children(record, "qas", "question"):
            yield Record({"context": record.get("context"), **question.fields}, question.where)
    elif not record.find(["question", "context"]) and record.find(["data", "paragraphs"]):
        names = ("data", "article") if record.find(["data"]) else ("paragraphs", "paragraph")
        for child in _children(record, *names):
            yield from _questions(child)
    else:
        yield record


def _with_ids(path: Path, reading: Reading) -> Iterator[Record]:
    rows = rows_or_objects(path, reading.names("text", "question"), reading)
    records = (question for record in rows for question in _questions(record))
    for number, record in enumerate(records):
        has_id = record.find(["id"])
        yield record if has_id else Record({"id": str(number), **record.fields}, record.where)


def _is_impossible(record: Record, reading: Reading) -> bool:
    if reading.legacy:
        return record.fields.get("is_impossible") is True
    flag = record.fields.get(record.find(["is_impossible"]) or "")
    return spelling_key(flag) in ("true", "yes", "1")


def _records(path: Path, reading: Reading) -> Iterable[Record]:
    """Gives a file's questions. Where answers are wanted, a blank one leaves its question out."""
    if not reading.labelled or reading.legacy:
        return _with_ids(path, reading)
    records, names = list(_with_ids(path, reading)), reading.names("label", *_ANSWERS)

    def is_answered(record: Record) -> bool:
        answer = record.fields.get(record.find(names) or "")
        return not is_blank(answer) or _is_impossible(record, reading)

    def texts_in(record: Record, column: str) -> list[str]:
        context = record.text(*reading.names("pair", "context"))
        return [answer.text for answer in _answers(record, record.fields[column], context)][:1]

    check_one_label_column(records, _ANSWERS, reading, texts_in)
    answered = reading.notes.keep(records, is_answered, NO_LABEL)
    if records and not answered:
        all_fields(records).get(*names)
    if len(answered) < len(records):
        reading.notes.add("A blank answer is no label. Write [] where the context holds none.")
    return answered


def _located(text: Any, start: Any, context: str, where: str) -> Answer:
    """At the occurrence nearest to `start`, which editing a context often leaves a little off."""
    text = str(text) if type(text) is int else text
    offset = re.fullmatch(r"\s*(-?[0-9]{1,12})(\.0)?\s*", str(start or 0))
    if not isinstance(text, str) or not offset:
        raise InputError(
            f"{where}: an answer needs a text and a whole answer_start, not {text!r:.40} and "
            f"{start!r:.20}."
        )
    text, start = text.strip(), int(offset[1])
    places = [found.start() for found in re.finditer(f"(?={re.escape(text)})", context)]
    if not places:
        raise InputError(f"{where}: the answer {text!r:.60} is not in its context.")
    return Answer(text, min(places, key=lambda place: abs(place - start)))


def _answers(record: Record, given: Any, context: str) -> list[Answer]:
    if is_blank(given) or given == NO_ANSWER:
        return []
    if isinstance(given, str) and given.strip() not in context:
        given = spelt(given)
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        starts = given.get("answer_start")
        starts = starts if isinstance(starts, list) else []
        pairs = list(zip(given["text"], starts + [None] * len(given["text"]), strict=False))
    else:
        pairs = [
            (answer.get("text"), answer.get("answer_start"))
            if isinstance(answer, dict)
            else (answer, record.fields.get(record.find(["answer_start"]) or ""))
            for answer in (given if isinstance(given, list) else [given])
        ]
    answers = [_located(text, start, context, record.where) for text, start in pairs]
    return [answer for answer in answers if answer.text]


def _item(record: Record, reading: Reading) -> Item:
    """Its texts are the question and the context, and its `detail` the id."""
    question = record.text(*reading.names("text", "question"))
    context = record.text(*reading.names("pair", "context"))
    gold: list[Answer] | None = None
    if reading.labelled and _is_impossible(record, reading):
        gold = []
    elif reading.labelled:
        gold = _answers(record, record.get(*reading.names("label", *_ANSWERS)), context)
    return Item(record, (question, context), gold, record.fields.get(record.find(["id"]) or "id"))


def _shown(item: Item) -> dict[str, Any]:
    answers = [{"text": text, "answer_start": start} for text, start in item.gold]
    return {
        "id": item.detail,
        "question": item.texts[0],
        "context": item.texts[1],
        "answers": answers,
    }


QUESTIONS = Format(each_file(_records), _item, _shown, has_labels=False)

"""Multiple-choice questions, from SWAG's CSV, RACE's files, JSON Lines or a table."""

import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.data.labelled.cells import spelt, whole
from clozejax.data.labelled.gold import NO_LABEL, key_of, labelled_rows
from clozejax.data.labelled.items import Format, Item, Parts, Reading, rows_or_objects, strings
from clozejax.data.records import Record
from clozejax.errors import InputError

_CONTEXTS = (
    *("text", "sent1", "article", "context", "passage", "premise", "ctx"),
    *("question", "question_stem"),
)
_OPTIONS = ("options", "choices", "endings")
_ANSWERS = ("label", "answerKey", "answer", "answer_key")
_OPTION_COLUMN = re.compile(r"\s*(ending|option|choice)[ _]?([0-9]+|[a-z])\s*", re.IGNORECASE)
_BLANK = re.compile(r"\s*(?<!\w)_+(?!\w)\s*")


def _race_questions(record: Record) -> Iterator[Record]:
    questions = strings(record, "questions")
    lists = {"options": record.get("options")}
    if record.find(["answers"]):
        lists["label"] = record.get("answers")
    if not all(isinstance(v, list) and len(v) == len(questions) for v in lists.values()):
        raise InputError(f"{record.where}: needs options and an answer for each of its questions.")
    shared = {"id": record.fields.get("id"), "article": record.text("article")}
    for index, question in enumerate(questions):
        own = {name: values[index] for name, values in lists.items()}
        yield Record(shared | {"question": question} | own, f"{record.where}, question {index + 1}")


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    for record in rows_or_objects(path, reading.names("text", *_CONTEXTS), reading):
        yield from _race_questions(record) if record.find(["questions"]) else [record]


def _keyed(given: Any) -> dict[Any, Any] | None:
    """Options with their keys: `{"A": ...}`, or ARC's `label` and `text`, as lists or in a list."""
    if isinstance(given, list) and given and all(isinstance(option, dict) for option in given):
        given = {name: [option.get(name) for option in given] for name in ("label", "text")}
    if not isinstance(given, dict):
        return None
    keys, texts = given.get("label"), given.get("text")
    if not isinstance(texts, list):
        return {key: text for key, text in given.items() if text is not None}
    is_keyed = isinstance(keys, list) and len(set(map(str, keys))) == len(keys) == len(texts)
    return dict(zip(map(str, keys), texts, strict=True) if is_keyed else enumerate(texts))  # type: ignore[arg-type]


def _flattened(record: Record) -> tuple[Record, list[str]]:
    """With its options in a list, and their keys if they had any."""
    fields = dict(record.fields)
    question = spelt(fields.get(name := record.find(["question"]) or ""))
    if isinstance(question, dict) and "stem" in question:  # As AI2 publishes ARC.
        fields |= {name: question["stem"], "choices": question.get("choices")}
    name = Record(fields, "").find(_OPTIONS) or ""
    keyed = _keyed(spelt(fields.get(name))) or {}
    fields |= {name: list(keyed.values())} if keyed else {}
    return Record(fields, record.where), [key_of(key).casefold() for key in keyed]


def _options(record: Record) -> tuple[str, ...]:
    columns = [name for name in record.fields if _OPTION_COLUMN.fullmatch(name)]
    columns = columns or [name for name in record.fields if re.fullmatch("[A-J]", name)]
    if record.find(_OPTIONS) or not columns:
        return strings(record, *_OPTIONS)
    # By name, so that an index means the same whatever order the columns are in.
    columns.sort(key=lambda name: (len(name.strip()), name.strip().lower()))
    options = [record.text(name) for name in columns]
    while options and not options[-1].strip():
        options.pop()
    return tuple(options)


def _answer(value: Any, options: tuple[str, ...], where: str, lettered: bool) -> int:
    """From an index, a letter, or the option itself. RACE always has letters."""
    text, count = str(value).strip(), len(options)
    indices = [[f"{index}{end}" for index in range(count)] for end in ("", ".0")]
    letters = [list(string.ascii_uppercase[:count]), list(string.ascii_lowercase[:count])]
    spellings = [*indices, *letters, [option.strip() for option in options]]
    if isinstance(value, int) or (lettered and text in letters[0]):
        spellings.pop()
    readings = {names.index(text) for names in spellings if text in names}
    if len(readings) > 1:
        raise InputError(
            f"{where}: the answer {text!r} is one option's text, and another's index or letter. "
            "Give indices as numbers in JSON Lines."
        )
    if readings:
        return readings.pop()
    raise InputError(
        f"{where}: the answer {value!r:.40} is none of its {len(options)} options. Give an index "
        "from 0, a letter from A, or the option's text."
    )


def _completed(stem: str, option: str) -> str:
    if _BLANK.search(stem):
        return _BLANK.sub(lambda _: f" {option} ", stem, count=1).strip()
    return f"{stem} {option}".strip()


def _item(record: Record, reading: Reading) -> Item:
    """Its texts are the context, then the question completed by each option."""
    contexts, row = reading.names("text", *_CONTEXTS), record
    record, keys = _flattened(row)
    context, options = record.text(*contexts), _options(record)
    if len(options) < 2:
        raise InputError(f"{record.where}: has {len(options)} option(s), and needs two or more.")
    stems = reading.names("pair", "sent2", "question")
    has_stem = reading.named.pair or record.find(stems) not in (None, record.find(contexts))
    stem = record.text(*stems) if has_stem else ""
    gold = None
    if reading.labelled:
        given = record.get(*reading.names("label", *_ANSWERS))
        if (key := key_of(given).casefold()) in keys:
            gold = keys.index(key)
        elif whole(given) != -1 or "-1" in options:
            gold = _answer(given, options, record.where, lettered=bool(record.find(["article"])))
    return Item(row, (context, *(_completed(stem, option) for option in options)), gold)


def _answered(items: list[Item], reading: Reading) -> list[Item]:
    items = reading.notes.keep(items, lambda item: item.gold is not None, NO_LABEL)
    if len(items) >= 10 and all(item.gold for item in items):
        reading.notes.warn("No answer is the first option. An answer's index counts from 0.")
    return items


def _shown(item: Item) -> dict[str, Any]:
    return {"text": item.texts[0], "options": item.texts[1:], "label": item.gold}


def _levels(paths: Sequence[Path], reading: Reading) -> Parts:
    """RACE has a file for each passage, and a folder for each level."""
    parts: Parts = {}
    for path in paths:
        parts.setdefault(str(path.parent if path.suffix == ".txt" else path), []).append(path)
    return parts


QUESTIONS = Format(labelled_rows(_records, *_ANSWERS), _item, _shown, _levels, _answered)

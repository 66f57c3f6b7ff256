"""Multiple-choice questions, from SWAG's CSV, RACE's files, JSON Lines or a table."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import spelt, whole
from clozejax.io.records import Record
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, labelled_rows
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import Format, Item, Parts, Reading, rows_or_objects, strings

_CONTEXTS = (
    *("text", "sent1", "article", "context", "passage", "premise", "ctx"),
    *("question", "question_stem"),
)
_OPTIONS = ("options", "choices", "endings")
_ANSWERS = ("label", "answerKey", "answer", "answer_key")
_OPTION_COLUMN = re.compile(r"\s*(ending|option|choice)[ _]?([0-9]+|[a-z])\s*", re.IGNORECASE)
_TOO_MANY_FOR_CHANCE = 30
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


def _questions(path: Path, reading: Reading) -> Iterator[Record]:
    for record in rows_or_objects(path, reading.names("text", *_CONTEXTS), reading):
        yield from _race_questions(record) if record.find(["questions"]) else [record]


def _records(path: Path, reading: Reading) -> Iterable[Record]:
    if not reading.labelled:
        return _questions(path, reading)
    records = list(_questions(path, reading))
    check_one_label_column(records, _ANSWERS, reading, _answer_in)
    return records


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
    return Record(fields, record.where), list(map(spelling_key, keyed))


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


def _answer_in(row: Record, *columns: str) -> int | None:
    """Gives the index of the right option, or None if the answer is -1."""
    record, keys = _flattened(row)
    given, options = record.get(*columns), _options(record)
    if spelling_key(given) in keys:
        return keys.index(spelling_key(given))
    if whole(given) == -1 and "-1" not in options:
        return None
    return _answer(given, options, record.where, lettered=bool(record.find(["article"])))


def _completed(stem: str, option: str) -> str:
    if _BLANK.search(stem):
        return _BLANK.sub(lambda _: f" {option} ", stem, count=1).strip()
    return f"{stem} {option}".strip()


def _item(record: Record, reading: Reading) -> Item:
    """Its texts are the context, then the question completed by each option."""
    contexts, row = reading.names("text", *_CONTEXTS), record
    record, _ = _flattened(row)
    context, options = record.text(*contexts), _options(record)
    if len(options) < 2:
        raise InputError(f"{record.where}: has {len(options)} option(s), and needs two or more.")
    stems = reading.names("pair", "sent2", "question")
    has_stem = reading.named.pair or record.find(stems) not in (None, record.find(contexts))
    stem = record.text(*stems) if has_stem else ""
    gold = _answer_in(row, *reading.names("label", *_ANSWERS)) if reading.labelled else None
    return Item(row, (context, *(_completed(stem, option) for option in options)), gold)


def _answered(items: list[Item], reading: Reading) -> list[Item]:
    items = reading.notes.keep(items, lambda item: item.gold is not None, NO_LABEL)
    names = reading.names("label", *_ANSWERS)
    # Answers that are letters, keys or texts cannot have been counted from 1.
    if len(items) >= 10 and all(x.gold and whole(x.record.get(*names)) == x.gold for x in items):
        doubt = "No answer is the first option, and an answer's index counts from 0."
        if len(items) >= _TOO_MANY_FOR_CHANCE and not reading.legacy:
            raise InputError(
                f"{items[0].record.where}: the answers may count from 1. {doubt} Give each as a "
                "letter from A, or as its option's text."
            )
        reading.notes.warn(doubt)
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

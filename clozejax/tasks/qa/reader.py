"""Reading questions about a context, from SQuAD's JSON or from flat records."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, parse_cell
from clozejax.io.record import Record, all_fields
from clozejax.io.source import Source
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import Example, Reader, input_key

NO_ANSWER = "[]"
"""How a table's cell says that the context holds no answer."""
_ANSWER_COLUMNS = ("answers", "answer")


class Answer(NamedTuple):
    text: str
    start: int


@dataclasses.dataclass(frozen=True)
class QaExample(Example):
    """Its `texts` are the question and the context."""

    id: str | int | None = None
    answers: Sequence[Answer] = ()
    """It has none if the context holds no answer."""

    @property
    def context(self) -> str:
        return self.texts[1]


def _children(record: Record, name: str, noun: str) -> Iterator[Record]:
    values = record.get(name)
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f"{record.where}: {name!r} must be a list of objects.")
    return (Record(fields, f"{record.where}, {noun} {n}") for n, fields in enumerate(values, 1))


def _questions(record: Record) -> Iterator[Record]:
    """Yields the questions of a SQuAD file, article or paragraph. A flat record is one itself."""
    if record.find("qas"):
        for question in _children(record, "qas", "question"):
            yield Record({"context": record.get("context"), **question.fields}, question.where)
    elif not record.find("question", "context") and record.find("data", "paragraphs"):
        names = ("data", "article") if record.find("data") else ("paragraphs", "paragraph")
        for child in _children(record, *names):
            yield from _questions(child)
    else:
        yield record


def _locate(text: object, start: object, context: str, where: str) -> Answer:
    """Finds the occurrence nearest to `start`, which editing a context may have shifted."""
    text = str(text) if type(text) is int else text
    offset = re.fullmatch(r"\s*(-?[0-9]{1,12})(\.0)?\s*", str(start or 0))
    if not isinstance(text, str) or not offset:
        raise InputError(
            f"{where}: an answer needs a text and a whole answer_start, not {text!r:.40} and "
            f"{start!r:.20}."
        )
    text = text.strip()
    places = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)]
    if not places:
        raise InputError(f"{where}: the answer {text!r:.60} is not in its context.")
    return Answer(text, min(places, key=lambda place: abs(place - int(offset[1]))))


def _read_answers(record: Record, cell: Any, context: str) -> list[Answer]:
    if is_blank(cell) or cell == NO_ANSWER:
        return []
    if isinstance(cell, str) and cell.strip() not in context:
        cell = parse_cell(cell)
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):
        starts = cell["answer_start"] if isinstance(cell.get("answer_start"), list) else []
        pairs = list(zip(cell["text"], starts + [None] * len(cell["text"]), strict=False))
    else:
        pairs = [
            (answer.get("text"), answer.get("answer_start"))
            if isinstance(answer, dict)
            else (answer, record.optional("answer_start"))
            for answer in (cell if isinstance(cell, list) else [cell])
        ]
    answers = [_locate(text, start, context, record.where) for text, start in pairs]
    return [answer for answer in answers if answer.text]


class QaReader(Reader[QaExample]):
    def _questions_with_ids(self, source: Source) -> Iterator[Record]:
        rows = self.table_or_json(source, self.column_names("text", "question"))
        for number, record in enumerate(question for row in rows for question in _questions(row)):
            has_id = record.find("id")
            yield record if has_id else Record({"id": str(number), **record.fields}, record.where)

    def _is_impossible(self, record: Record) -> bool:
        if self.legacy:
            return record.fields.get("is_impossible") is True
        return spelling_key(record.optional("is_impossible")) in ("true", "yes", "1")

    def _context(self, record: Record) -> str:
        return record.text(*self.column_names("pair", "context"))

    def _first_answer(self, record: Record, column: str) -> str:
        answers = _read_answers(record, record.fields[column], self._context(record))
        return answers[0].text if answers else ""

    def records(self, source: Source) -> Iterable[Record]:
        """Where answers are wanted, a blank one leaves its question out."""
        if not self.labelled or self.legacy:
            return self._questions_with_ids(source)
        records = list(self._questions_with_ids(source))
        check_one_label_column(records, _ANSWER_COLUMNS, self, self._first_answer)
        names = self.column_names("label", *_ANSWER_COLUMNS)
        answered = self.notes.keep(
            records, lambda x: not is_blank(x.optional(*names)) or self._is_impossible(x), NO_LABEL
        )
        if records and not answered:
            all_fields(records).get(*names)
        if len(answered) < len(records):
            self.notes.add("A blank answer is no label. Write [] where the context holds none.")
        return answered

    def example(self, record: Record) -> QaExample:
        question = record.text(*self.column_names("text", "question"))
        context = self._context(record)
        answers = []
        if self.labelled and not self._is_impossible(record):
            cell = record.get(*self.column_names("label", *_ANSWER_COLUMNS))
            answers = _read_answers(record, cell, context)
        question_id = cast(str | int | None, record.optional("id"))
        return QaExample(record, (question, context), question_id, answers)

    def describe(self, examples: Sequence[QaExample]) -> list[dict[str, Any]]:
        return [
            {
                "id": example.id,
                "question": example.texts[0],
                "context": example.context,
                "answers": [{"text": text, "answer_start": at} for text, at in example.answers],
            }
            for example in examples
        ]

    def split_keys(self, examples: Sequence[QaExample]) -> list[list[Hashable]]:
        """Keeps the questions about one passage together."""
        return [[x.context if self.legacy else input_key(x.context)] for x in examples]

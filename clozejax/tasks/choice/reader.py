"""Reading multiple-choice questions, from SWAG's CSV, RACE's files, JSON Lines or a table."""

import dataclasses
import re
import string
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import parse_cell, strings_in, whole_number
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, keep_labelled
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.reader import Example, Reader, input_key

_CONTEXT_COLUMNS = (
    *("text", "sent1", "article", "context", "passage", "premise", "ctx"),
    *("question", "question_stem"),
)
_OPTIONS_COLUMNS = ("options", "choices", "endings")
_ANSWER_COLUMNS = ("label", "answerKey", "answer", "answer_key")
_ONE_OPTION_COLUMN = re.compile(r"\s*(ending|option|choice)[ _]?([0-9]+|[a-z])\s*", re.IGNORECASE)
_BLANK = re.compile(r"\s*(?<!\w)_+(?!\w)\s*")
_TOO_MANY_FOR_CHANCE = 30


@dataclasses.dataclass(frozen=True)
class ChoiceExample(Example):
    """Its `texts` are the context, and then the question as each option completes it."""

    label: int | None = None
    """The index of the right option."""


def _race_questions(record: Record) -> Iterator[Record]:
    questions = strings_in(record, "questions")
    lists: dict[str, Any] = {"options": record.get("options")}
    if record.find("answers"):
        lists["label"] = record.get("answers")
    if not all(isinstance(x, list) and len(x) == len(questions) for x in lists.values()):
        raise InputError(f"{record.where}: needs options and an answer for each of its questions.")
    shared = {"id": record.fields.get("id"), "article": record.text("article")}
    for index, question in enumerate(questions):
        fields = shared | {"question": question} | {name: x[index] for name, x in lists.items()}
        yield Record(fields, f"{record.where}, question {index + 1}")


def _options_by_key(options: Any) -> dict[Any, Any]:
    """Reads options that have keys: `{"A": ...}`, or ARC's `label` and `text`. Others give {}."""
    if isinstance(options, list) and options and all(isinstance(x, dict) for x in options):
        options = {name: [option.get(name) for option in options] for name in ("label", "text")}
    if not isinstance(options, dict):
        return {}
    keys, texts = options.get("label"), options.get("text")
    if not isinstance(texts, list):
        return {key: text for key, text in options.items() if text is not None}
    if isinstance(keys, list) and len(set(map(str, keys))) == len(keys) == len(texts):
        return dict(zip(map(str, keys), texts, strict=True))
    return dict(enumerate(texts))


def _flatten(record: Record) -> tuple[Record, list[str]]:
    """Returns the record with its options in a list, and their keys if they had any."""
    question = parse_cell(record.optional("question"))
    if isinstance(question, dict) and "stem" in question:  # As AI2 publishes ARC.
        stem = {record.find("question"): question["stem"], "choices": question.get("choices")}
        record = record.with_fields(stem)
    if by_key := _options_by_key(parse_cell(record.optional(*_OPTIONS_COLUMNS))):
        record = record.with_fields({record.find(*_OPTIONS_COLUMNS): list(by_key.values())})
    return record, list(map(spelling_key, by_key))


def _options(record: Record) -> tuple[str, ...]:
    columns = [name for name in record.fields if _ONE_OPTION_COLUMN.fullmatch(name)]
    columns = columns or [name for name in record.fields if re.fullmatch("[A-J]", name)]
    if record.find(*_OPTIONS_COLUMNS) or not columns:
        return strings_in(record, *_OPTIONS_COLUMNS)
    # They are sorted by name, so that an index means the same whatever order the columns are in.
    columns.sort(key=lambda name: (len(name.strip()), name.strip().lower()))
    options = [record.text(name) for name in columns]
    while options and not options[-1].strip():
        options.pop()
    return tuple(options)


def _option_index(answer: object, options: tuple[str, ...], where: str, is_race: bool) -> int:
    """Reads an answer that is an index, a letter or an option's text. RACE always has letters."""
    text, count = str(answer).strip(), len(options)
    indices = [[f"{index}{end}" for index in range(count)] for end in ("", ".0")]
    letters = [list(string.ascii_uppercase[:count]), list(string.ascii_lowercase[:count])]
    spellings = [*indices, *letters]
    if not (isinstance(answer, int) or (is_race and text in letters[0])):
        spellings.append([option.strip() for option in options])
    meanings = {names.index(text) for names in spellings if text in names}
    if len(meanings) > 1:
        raise InputError(
            f"{where}: the answer {text!r} is one option's text, and another's index or letter. "
            "Give indices as numbers in JSON Lines."
        )
    if not meanings:
        raise InputError(
            f"{where}: the answer {answer!r:.40} is none of its {count} options. Give an index "
            "from 0, a letter from A, or the option's text."
        )
    return meanings.pop()


def _answer_in(record: Record, *columns: str) -> int | None:
    """Returns the index of the right option, or None if the answer is -1."""
    record, keys = _flatten(record)
    answer, options = record.get(*columns), _options(record)
    if spelling_key(answer) in keys:
        return keys.index(spelling_key(answer))
    if whole_number(answer) == -1 and "-1" not in options:
        return None
    return _option_index(answer, options, record.where, is_race=bool(record.find("article")))


def _complete(stem: str, option: str) -> str:
    if _BLANK.search(stem):
        return _BLANK.sub(lambda _: f" {option} ", stem, count=1).strip()
    return f"{stem} {option}".strip()


class ChoiceReader(Reader[ChoiceExample]):
    def _questions(self, source: Source) -> Iterator[Record]:
        for record in self.table_or_json(source, self.column_names("text", *_CONTEXT_COLUMNS)):
            yield from _race_questions(record) if record.find("questions") else [record]

    def records(self, source: Source) -> Iterable[Record]:
        if not self.labelled:
            return self._questions(source)
        records = list(self._questions(source))
        check_one_label_column(records, _ANSWER_COLUMNS, self, _answer_in)
        return keep_labelled(records, self, *_ANSWER_COLUMNS)

    def example(self, record: Record) -> ChoiceExample:
        flat, contexts = _flatten(record)[0], self.column_names("text", *_CONTEXT_COLUMNS)
        context, options = flat.text(*contexts), _options(flat)
        if len(options) < 2:
            raise InputError(f"{flat.where}: has {len(options)} option(s), and needs two or more.")
        stems, stem, label = self.column_names("pair", "sent2", "question"), "", None
        if self.options.pair_column or flat.find(*stems) not in ("", flat.find(*contexts)):
            stem = flat.text(*stems)
        if self.labelled:
            label = _answer_in(record, *self.column_names("label", *_ANSWER_COLUMNS))
        return ChoiceExample(record, (context, *(_complete(stem, x) for x in options)), label)

    def resolve_labels(self, examples: list[ChoiceExample]) -> list[ChoiceExample]:
        """Drops the questions without an answer, and refuses answers that may count from 1."""
        examples = self.notes.keep(examples, lambda example: example.label is not None, NO_LABEL)
        names = self.column_names("label", *_ANSWER_COLUMNS)
        # Answers that are letters, keys or texts cannot have been counted from 1.
        never_zero = all(
            x.label and whole_number(x.record.get(*names)) == x.label for x in examples
        )
        if never_zero and len(examples) >= 10:
            doubt = "No answer is the first option, and an answer's index counts from 0."
            if len(examples) >= _TOO_MANY_FOR_CHANCE and not self.legacy:
                raise InputError(
                    f"{examples[0].record.where}: the answers may count from 1. {doubt} Give each "
                    "as a letter from A, or as its option's text."
                )
            self.notes.warn(doubt)
        return examples

    def describe(self, examples: Sequence[ChoiceExample]) -> list[dict[str, Any]]:
        return [{"text": x.texts[0], "options": x.texts[1:], "label": x.label} for x in examples]

    def labels_in(self, examples: Sequence[ChoiceExample]) -> Iterable[int]:
        return (example.label or 0 for example in examples)

    def parts(self, sources: Sequence[Source]) -> dict[str, list[Source]]:
        """RACE has a file for each passage, and a folder for each level."""
        parts: dict[str, list[Source]] = {}
        for source in sources:
            path = source.path
            name = str(path.parent) if path and path.suffix == ".txt" else source.name
            parts.setdefault(name, []).append(source)
        return parts

    def split_keys(self, examples: Sequence[ChoiceExample]) -> list[list[Hashable]]:
        """Keeps the questions about one passage together."""
        return [[x.texts[0] if self.legacy else input_key(x.texts[0])] for x in examples]

"""The grades of pairs that an embedding learns from: in lists, or under an unknown name."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from clozejax.errors import InputError, flag_or_key
from clozejax.io.cells import is_blank, parse_cell
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, all_fields, column_key
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.settings import Columns

NO_GRADES = "none"
"""As the label's column, it says that every pair is a positive one."""

_JUDGING_NAME = re.compile(r"label|relevan|judg|grade|entail|verdict")
_GRADE_NAME = re.compile(r"scor|rating|related|similar|match|gold|target|(?<![a-z])(rel|sim|y)\b")
_ID_NAME = re.compile(r"(.*_)?([a-z]|doc)?ids?|(.*_)?(idx|index)|(unnamed:|column)_[0-9]+")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+(e-?[0-9]+)?")
_VERDICT = re.compile(
    r"true|false|yes|no|[yntf]|good|bad|pos|neg|positive|negative|contradiction|entailment|neutral"
    r"|(ir|in|un|dis|mis|no ?|non ?|not )?(relevant|related|correct|similar|match|duplicate)"
    r"|same|different|(no ?|non ?|not )?paraphrase"
)
_HIGHEST_GRADE, _HIGHEST_PERCENT = 10, 100


def one_pair_each(records: Sequence[Record], columns: Columns) -> Iterator[Record]:
    """Turns a record with a list of documents and a list of their grades into one for each."""
    for record in records:
        grades = parse_cell(record.optional(columns.label))
        if not isinstance(grades, list):
            yield record
            continue
        texts = parse_cell(record.get(columns.pair))
        if not isinstance(texts, list) or len(texts) != len(grades):
            raise InputError(
                f"{record.where}: {columns.label!r} has {len(grades)} grade(s), so "
                f"{columns.pair!r} must be a list of as many texts."
            )
        label = record.find(columns.label)
        for text, grade in zip(texts, grades, strict=True):
            yield record.with_fields({columns.pair: text, label: grade})


def _is_named_as_grades(name: str) -> bool:
    words = column_key(name).replace("_", " ")
    return bool(_JUDGING_NAME.search(words) or _GRADE_NAME.search(words))


def _looks_like_grades(name: str, cells: list[Any]) -> bool:
    """Tells whether a column's name or values may say that some pairs do not belong together."""
    lists = (cell if isinstance(cell, list) else [cell] for cell in map(parse_cell, cells))
    values = [spelling_key(value) for row in lists for value in row if not is_blank(value)]
    distinct = set(values)
    if len(distinct) < 2 or _ID_NAME.fullmatch(column_key(name)):
        return False
    if _JUDGING_NAME.search(column_key(name)) or all(map(_VERDICT.fullmatch, distinct)):
        return True
    are_repeated = len(values) >= 4 * len(distinct)
    if not all(map(_NUMBER.fullmatch, distinct)):
        return are_repeated and len(distinct) == 2
    numbers = [float(value.replace(",", ".")) for value in distinct]
    are_row_numbers = len(distinct) == len(values) > 2 and all(map(float.is_integer, numbers))
    highest = _HIGHEST_PERCENT if are_repeated else _HIGHEST_GRADE
    return (max(map(abs, numbers)) <= highest and not are_row_numbers) or _is_named_as_grades(name)


def check_ungraded(records: Sequence[Record], columns: Columns, options: ReadOptions) -> None:
    """Refuses to take all pairs as positive while a column that is not read may grade them."""
    if options.legacy or options.label_column or "," in columns.pair or not records:
        return
    says_positive = column_key(columns.pair) in ("positive", "pos")
    for name in all_fields(records).fields:
        cells = [record.fields.get(name) for record in records]
        if name in (columns.text, columns.pair):
            continue
        # Beside a positive, a list holds a teacher's scores, and only a name casts doubt on it.
        if says_positive and (
            isinstance(parse_cell(cells[0]), list) or not _is_named_as_grades(name)
        ):
            continue
        if _looks_like_grades(name, cells):
            raise InputError(
                f"{records[0].where}: the column {name!r} may grade the pairs. If it does, write "
                f"it as numbers and name it with {flag_or_key('label_column')}. If every pair "
                f"belongs together, give {NO_GRADES} as that name."
            )

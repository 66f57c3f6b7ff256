"""What an embedding learns from: a pair with any negatives, a graded pair, or a text in a class."""

import dataclasses
from collections.abc import Sequence

from clozejax.errors import InputError
from clozejax.io.record import column_key
from clozejax.tasks.classify.example import ClassExample

QUERY_COLUMNS = ("query", "question")
_KINDS = {"pairs": "a pair", "grades": "a graded pair", "classes": "a text with a class"}


@dataclasses.dataclass(frozen=True)
class EmbedExample(ClassExample):
    """It has one text and a `label`, two and a `grade`, or an anchor, a positive and negatives.

    `columns.pair` lists the positive's column and then the negatives', with commas.
    """

    grade: float | None = None

    @property
    def kind(self) -> str:
        if len(self.texts) == 1:
            return "classes"
        return "pairs" if self.grade is None else "grades"

    @property
    def has_query(self) -> bool:
        """Whether its first text is a query, and the others are documents."""
        columns = self.columns
        return bool(columns.pair) and (
            not columns.label or column_key(columns.text) in QUERY_COLUMNS
        )


def kind_of(examples: Sequence[EmbedExample]) -> str:
    """Returns `pairs`, `grades` or `classes`, and refuses a mixture."""
    first = examples[0]
    for example in examples:
        if example.kind != first.kind:
            raise InputError(
                f"{example.record.where}: is {_KINDS[example.kind]}, but {first.record.where} is "
                f"{_KINDS[first.kind]}. Use one kind at a time."
            )
    return first.kind


def text_key(text: str) -> str:
    """Returns what the duplicates of a text share."""
    return " ".join(text.casefold().split())

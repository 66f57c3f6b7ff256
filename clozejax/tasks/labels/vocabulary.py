"""What a label is, when two labels are one, and a task's list of labels."""

import math
import re
from collections.abc import Iterable, Sequence

from clozejax.errors import InputError
from clozejax.io.record import check_text
from clozejax.tasks.settings import Label

_LABELS_IN_A_MESSAGE = 30


def as_label(value: object, where: str) -> Label:
    if isinstance(value, str) and value.strip():
        return check_text(value.strip(), where)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"{where}: expected a label, found {value!r:.40}.")


def label_key(label: object) -> str:
    """Returns a label's identity: labels with one key are one class, in checks and in training.

    `1`, `"1"` and `"1.0"` have one key, which is how a label fares in a spreadsheet.
    """
    text = str(label).lower() if isinstance(label, bool) else str(label).strip()
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text)


def distinct(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sorts the labels, each as it was first written. Whole numbers come first, by value."""
    first: dict[str, Label] = {}
    for label in dict.fromkeys(labels):
        first.setdefault(label_key(label), label)

    def rank(key: str) -> tuple[float, str, str]:
        return float(key) if re.fullmatch(r"-?[0-9]{1,15}", key) else math.inf, key.casefold(), key

    return tuple(first[key] for key in sorted(first, key=rank))


class LabelVocabulary:
    """Finds a label's index. If the labels are `numbered`, the index itself names a label too."""

    def __init__(self, labels: Sequence[Label], numbered: bool = False) -> None:
        self._labels, keys = labels, list(map(label_key, labels))
        self._indices = {str(index): index for index in range(len(keys))} if numbered else {}
        self._indices |= {key.casefold(): index for index, key in enumerate(keys)}
        self._indices |= {key: index for index, key in enumerate(keys)}

    def find(self, label: Label) -> int | None:
        key = label if isinstance(label, str) and label in self._indices else label_key(label)
        return self._indices.get(key, self._indices.get(key.casefold()))

    def index(self, label: Label, where: str) -> int:
        if (index := self.find(label)) is None:
            known = ", ".join(map(str, self._labels[:_LABELS_IN_A_MESSAGE]))
            if len(self._labels) > _LABELS_IN_A_MESSAGE:
                known += ", …"
            raise InputError(
                f"{where}: has the label {label!r}, which is not among those that the model is "
                f"trained on: {known}."
            )
        return index

"""A task's list of labels: its order, finding a label in it, and weights for its classes."""

import collections
import math
import re
from collections.abc import Iterable, Sequence

from clozejax.errors import InputError
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.reader import Label


def distinct(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Each label as it was first written. Whole numbers come first, by value."""
    first: dict[str, Label] = {}
    for label in dict.fromkeys(labels):
        first.setdefault(label_key(label), label)

    def rank(key: str) -> tuple[float, str, str]:
        return float(key) if re.fullmatch(r"-?[0-9]{1,15}", key) else math.inf, key.casefold(), key

    return tuple(first[key] for key in sorted(first, key=rank))


class LabelList:
    def __init__(self, labels: Sequence[Label], numbered: bool = False) -> None:
        self._labels, keys = labels, list(map(label_key, labels))
        self._indices = {str(index): index for index in range(len(keys) * numbered)}
        self._indices |= {key.casefold(): index for index, key in enumerate(keys)}
        self._indices |= {key: index for index, key in enumerate(keys)}

    def find(self, label: Label) -> int | None:
        key = label if isinstance(label, str) and label in self._indices else label_key(label)
        return self._indices.get(key, self._indices.get(key.casefold()))

    def index(self, label: Label, where: str) -> int:
        if (index := self.find(label)) is None:
            known = ", ".join(map(str, self._labels[:30])) + ", …" * (len(self._labels) > 30)
            raise InputError(
                f"{where}: has the label {label!r}, which is not among those that the model is "
                f"trained on: {known}."
            )
        return index


def class_weights(setting: str, labels: LabelList, counts: Sequence[int]) -> tuple[float, ...]:
    """From `balanced`, or from `label=weight,...`, in which a missing label weighs 1."""
    if setting == "balanced":
        return tuple(sum(counts) / len(counts) / max(count, 1) for count in counts)
    weights: dict[int, float] = collections.defaultdict(lambda: 1.0)
    for part in setting.split(","):
        label, _, weight = part.rpartition("=")
        if not label or not re.fullmatch(r"[0-9]*\.?[0-9]+", weight.strip()):
            raise InputError(
                f"task.class_weights must be balanced, or like spam=3,ham=1; not {setting!r}."
            )
        weights[labels.index(label.strip(), "task.class_weights")] = float(weight)
    return tuple(weights[index] for index in range(len(counts)))

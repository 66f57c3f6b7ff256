"""A text or a pair of texts with its class or classes."""

import dataclasses
from typing import Any, Self, TypeVar

from clozejax.tasks.settings import Label
from clozejax.tasks.text_reader import TextExample


@dataclasses.dataclass(frozen=True)
class ClassExample(TextExample):
    label: Label | list[Label] | None = None
    label_names: tuple[str, ...] = ()
    """All the labels in order, where they were given by number or as flags."""

    @property
    def labels(self) -> list[Label]:
        """Its labels as a list, whether it has none, one or several."""
        if self.label is None:
            return []
        return self.label if isinstance(self.label, list) else [self.label]

    def with_label(self, label: Label | list[Label], **changes: Any) -> Self:
        return dataclasses.replace(self, label=label, **changes)


C = TypeVar("C", bound=ClassExample)

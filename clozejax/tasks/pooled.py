"""What classification and regression share: one text or a pair as input, and GLUE's format."""

import abc
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from clozejax.errors import InputError
from clozejax.tasks.heads import Head, PooledHead
from clozejax.tasks.reader import Columns, Item, input_key
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Instance, Prediction, Task, Writer, pieces_of
from clozejax.text.template import Row, TokenSequence
from clozejax.text.tokenizer import Tokenizer

_UNSAFE_CELL = re.compile(r"[\t\r\n]|^[=@]|^[-+](?![0-9.]+$)")


def write_glue(
    settings: TaskSettings, results: Iterable[tuple[Item, Prediction]], first: int = 0
) -> Iterator[str]:
    """Writes GLUE's table, or the part of it that follows `first` earlier examples."""
    if settings.multi_label:
        raise InputError("GLUE's format has one label to an example, and this model has several.")
    if not first:
        yield "index\tprediction"
    for number, (item, prediction) in enumerate(results, first):
        index, label = item.record.find(["index", "idx", "id"]), prediction["label"]
        if settings.name == "regress":
            # GLUE refuses a score outside the scale.
            label = f"{np.clip(label, *settings.bounds or (None, np.inf)):.3f}"
        cells = [str(item.record.fields[index] if index else number).strip(), str(label)]
        if unsafe := next(filter(_UNSAFE_CELL.search, cells), None):
            raise InputError(
                f"{item.record.where}: {unsafe!r} would not stay text in a spreadsheet. "
                "Leave out --format to get JSON."
            )
        yield "\t".join(cells)


class PooledTask(Task):
    heads: ClassVar[dict[str, type[Head]]] = {"linear": PooledHead}
    writers: ClassVar[dict[str, Writer]] = {"glue": write_glue}

    @classmethod
    def columns_of(cls, items: Sequence[Item]) -> Columns:
        for item in items:
            if len(item.texts) != len(items[0].texts):
                raise InputError(
                    f"{item.record.where}: has {len(item.texts)} text(s), but "
                    f"{items[0].record.where} has {len(items[0].texts)}."
                )
        return items[0].detail

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Keeps the copies of a text together, and those of a pair in either order."""
        return [[frozenset(map(input_key, item.texts))] for item in items]

    @abc.abstractmethod
    def targets(self, items: Sequence[Item]) -> Any:
        """One for each item, also for one that has no gold label."""

    def target(self, own: Any) -> np.ndarray:
        """One of the `targets` as its row of `batch["target"]`."""
        return own

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        targets = self.targets(items)
        fitting = self.truncated([[ids] for ids in pieces_of(tokenizer, items)])
        return [
            Instance(index, self.template.length(ids), (ids, targets[index]))
            for index, (ids,) in enumerate(fitting)
        ]

    def row(self, parts: Any, length: int) -> Row:
        row = self.template.pad(self.template.lay_out(parts[0]), length)
        return row | {"target": self.target(parts[1])}

    def packable(self, parts: Any) -> tuple[TokenSequence, np.ndarray]:
        return self.template.lay_out(parts[0]), np.zeros(0, int)

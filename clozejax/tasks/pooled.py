"""What classification and regression share: a pooled head over one text or a pair."""

import abc
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from clozejax.errors import InputError, flag
from clozejax.tasks.heads import Head, MeanHead, NormalizedMeanHead, PooledHead
from clozejax.tasks.reader import E, Example
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Instance, Prediction, Task, Writer, token_ids, truncate
from clozejax.text.template import Row, TokenSequence
from clozejax.text.tokenizer import Tokenizer

_UNSAFE_CELL = re.compile(r"[\t\r\n]|^[=@]|^[-+](?![0-9.]+$)")

PooledInputs = tuple[list[np.ndarray], ArrayLike]
"""The token ids of each of an example's texts, and its target."""


def write_glue(
    settings: TaskSettings, results: Iterable[tuple[Example, Prediction]], first: int = 0
) -> Iterator[str]:
    """Writes GLUE's table, or the part of it that follows `first` earlier examples."""
    if settings.multi_label:
        raise InputError("GLUE's format has one label to an example, and this model has several.")
    if not first:
        yield "index\tprediction"
    for number, (example, prediction) in enumerate(results, first):
        record, label = example.record, prediction["label"]
        if not settings.labels:  # It is a score, which GLUE refuses outside the scale.
            label = f"{np.clip(label, *settings.bounds or (None, np.inf)):.3f}"
        elif label is None:
            label = ""
        index = record.find("index", "idx", "id")
        cells = [str(record.fields[index] if index else number).strip(), str(label)]
        if unsafe := next(filter(_UNSAFE_CELL.search, cells), None):
            raise InputError(
                f"{record.where}: {unsafe!r} would not stay text in a spreadsheet. "
                f"Leave out {flag('format')} to get JSON."
            )
        yield "\t".join(cells)


class PooledTask(Task[E]):
    """A task with one sequence for each example, whose label is in `batch["target"]`."""

    heads: ClassVar[Mapping[str, type[Head]]] = {
        "linear": PooledHead,
        "mean": MeanHead,
        "normalized": NormalizedMeanHead,
    }
    writers: ClassVar[Mapping[str, Writer]] = {"glue": Writer(write_glue)}

    @abc.abstractmethod
    def targets(self, examples: Sequence[E]) -> Sequence[ArrayLike] | np.ndarray:
        """Returns a target for each example, also for one that has no label."""

    def target_array(self, target: ArrayLike) -> np.ndarray:
        """Returns one of the `targets` as its row of `batch["target"]`."""
        return np.asarray(target)

    def encode(self, tokenizer: Tokenizer, examples: Sequence[E]) -> list[Instance]:
        targets, whole = self.targets(examples), [[ids] for ids in token_ids(tokenizer, examples)]
        return [
            Instance(index, self.template.length(ids), (ids, targets[index]))
            for index, (ids,) in enumerate(truncate(self.template, whole, self.settings.max_length))
        ]

    def row(self, inputs: PooledInputs, length: int) -> Row:
        ids, target = inputs
        row = self.template.pad(self.template.lay_out(ids), length)
        return row | {"target": self.target_array(target)}

    def packable(self, inputs: PooledInputs) -> tuple[TokenSequence, np.ndarray]:
        return self.template.lay_out(inputs[0]), np.zeros(0, int)

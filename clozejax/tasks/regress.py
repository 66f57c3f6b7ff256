"""Regression: a number for a text or a pair of texts."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.io.formats import Format
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import keep_labelled
from clozejax.tasks.labels.numbers import as_number, check_decimal_marks, number_in
from clozejax.tasks.metrics import Metrics, Report, correlations
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Outputs, Prediction, is_example
from clozejax.tasks.text_reader import LABEL_COLUMNS, TextExample, TextReader, describe_texts


@dataclasses.dataclass(frozen=True)
class RegressExample(TextExample):
    label: float = 0.0


class RegressReader(TextReader[RegressExample]):
    def records(self, source: Source) -> Iterable[Record]:
        format, rows = self.rows(source)
        if not self.labelled:
            return rows
        records = list(rows)
        check_one_label_column(records, LABEL_COLUMNS, self, number_in)
        records = keep_labelled(records, self, *LABEL_COLUMNS)
        cells = ((x.where, self.label_cell(x, self.texts_in(x)[1])) for x in records)
        check_decimal_marks(cells, is_spreadsheet=format == Format.SPREADSHEET)
        return records

    def example(self, record: Record) -> RegressExample:
        texts, columns = self.texts_in(record)
        label = as_number(self.label_cell(record, columns), record.where) if self.labelled else 0.0
        return RegressExample(record, texts, columns, label)

    def describe(self, examples: Sequence[RegressExample]) -> list[dict[str, Any]]:
        return [describe_texts(example, example.label) for example in examples]


class RegressMetrics(Metrics["Regress", RegressExample]):
    names = ("pearson", "spearman")

    def compute(
        self, examples: Sequence[RegressExample], predictions: Sequence[Prediction]
    ) -> Report:
        labels = [example.label for example in examples]
        predicted = [prediction["label"] for prediction in predictions]
        rmse = float(np.sqrt(np.mean(np.subtract(labels, predicted) ** 2)))
        return correlations(labels, predicted) | {"rmse": rmse}


class Regress(PooledTask[RegressExample]):
    """Targets are standardised, so that one learning rate suits prices and probabilities alike."""

    reader, metrics = RegressReader, RegressMetrics
    takes_one_output = True
    num_outputs = 1

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[RegressExample]) -> TaskSettings:
        values = np.array([example.label for example in examples])
        return dataclasses.replace(
            settings,
            centre=float(values.mean()),
            spread=float(values.std()) or 1.0,
            bounds=(float(values.min()), float(values.max())),
        )

    def targets(self, examples: Sequence[RegressExample]) -> np.ndarray:
        values = np.array([example.label for example in examples])
        return ((values - self.settings.centre) / self.settings.spread).astype(np.float32)

    def loss_term(self, logits: jax.Array, batch: Batch) -> Term:
        chex.assert_equal_shape([logits[:, 0], batch["target"]])
        errors_B = jnp.where(is_example(batch), logits[:, 0] - batch["target"], 0)
        return Term((errors_B**2).sum(), is_example(batch).sum())

    def decode(self, example: RegressExample, outputs: Outputs) -> Prediction:
        value = float(outputs[0][1][0]) * self.settings.spread + self.settings.centre
        return {"label": self.settings.activate(value)}

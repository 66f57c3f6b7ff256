"""Measuring a task on its validation examples, while it trains."""

import dataclasses
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax.sharding import Mesh

from clozejax.devices.replicas import Program
from clozejax.errors import require
from clozejax.layers.architecture import Batch, Params
from clozejax.model.predicting import by_example, compute_metrics, padded_batches, split_rows
from clozejax.model.runner import MeshRunner
from clozejax.problem import Term
from clozejax.tasks.metrics import MOST_LOGITS, Report
from clozejax.tasks.reader import Example
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import AnyTask, Outputs
from clozejax.text.tokenizer import Tokenizer

_MOST_LENGTHS = 2


class TaskValidation(NamedTuple):
    metrics: dict[str, float]
    settings: TaskSettings
    """The task's settings, with what these examples decide."""
    error_analysis: Report


def _loss_and_outputs(task: AnyTask, params: Params, batch: Batch) -> tuple[Term, Any]:
    logits = task.logits(params, batch)
    return task.loss_term(logits, batch), task.outputs(logits, batch)


def _short_names(files: Collection[str]) -> list[str]:
    """Returns the files' stems or, where two are alike, as much more as tells them apart."""
    stems = [Path(file).stem for file in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = list(map(os.path.abspath, files))
    return [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]


class TaskValidator:
    def __init__(
        self,
        task: AnyTask,
        tokenizer: Tokenizer,
        parts: Mapping[str, Sequence[Example]],
        batch_size: int,
    ) -> None:
        """`task` has neither dropout nor class weights. `batch_size` is that over all devices."""
        self._task, self._parts = task, parts
        self._examples = [example for part in parts.values() for example in part]
        self._metric_names = task.metrics(task).names_for(self._examples)
        self._instances = task.encode(tokenizer, self._examples)
        require(self._instances, "data.valid has no example with words.")
        self._batches = padded_batches(task, self._instances, batch_size, _MOST_LENGTHS)

    def __call__(
        self, mesh: Mesh, params: Params, settings: TaskSettings | None = None
    ) -> TaskValidation:
        """Measures the model. Unless its `settings` are given, they are tuned to these examples."""
        task, examples, terms = self._task, self._examples, list[Term]()
        runner = MeshRunner(task.template, task.settings.max_length, 0, params, mesh)

        def rows() -> Iterator[tuple[int, Any]]:
            program = Program(_loss_and_outputs, (self._task,))
            for indices, (term, outputs) in runner.run_padded(program, self._batches):
                terms.append(term)
                if math.isfinite(term.total):
                    yield from split_rows(indices, outputs)

        task = dataclasses.replace(task, settings=settings or task.settings)
        metrics = task.metrics(task)
        tunes = not settings and len(examples) * task.num_outputs <= MOST_LOGITS

        def keep(index: int, outputs: Outputs) -> Any:
            return outputs if tunes else metrics.decode(examples[index], outputs)

        predictions = by_example(self._instances, len(examples), rows(), keep)
        total, count = map(math.fsum, zip(*terms, strict=True))
        if not math.isfinite(total):
            return TaskValidation({"loss": total}, task.settings, {})
        if tunes:
            task = dataclasses.replace(task, settings=metrics.tune(examples, predictions))
            metrics = task.metrics(task)
            predictions = list(map(metrics.decode, examples, predictions))
        report, names = compute_metrics(task, self._parts, predictions), self._metric_names
        values = {"loss": total / max(count, 1)} | {name: report[name] for name in names}
        by_file = report.get("by_file", {})
        for file, file_report in zip(_short_names(by_file), by_file.values(), strict=True):
            values[f"{file}/{names[0]}"] = file_report[names[0]]
        return TaskValidation(values, task.settings, metrics.error_analysis(examples, predictions))

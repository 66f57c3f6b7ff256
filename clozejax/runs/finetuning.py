"""A run's material when that is a task's examples."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.devices.mesh import local_rows, put_batch
from clozejax.errors import InputError
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Batch, Params
from clozejax.model.predicting import batches_of, gather_answers, measure_parts, widths_of
from clozejax.runs.job import Job, TrainingData
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import head_of
from clozejax.store.saved import SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.data import read_task_data
from clozejax.tasks.reader import Item
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Instance, Task
from clozejax.text.pooling_config import PoolingConfig
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# A run compiles its step for this many row lengths at most, and its validation for that many.
_TRAINING_WIDTHS, _VALIDATION_WIDTHS = 5, 2


def _batches(
    task: Task, instances: Sequence[Instance], most: int, size: int, seed: int | None
) -> BucketedBatches:
    if not instances:
        raise InputError(f"data.{'valid' if seed is None else 'train'} has no example with words.")
    return batches_of(task, instances, widths_of(task, instances, most), size, seed)


@functools.lru_cache(1)
def _judge(task: Task, mesh: Any) -> Any:
    def judge(params: Params, batch: Batch) -> Any:
        scores = task.logits(params, batch)
        return task.loss_term(scores, batch), task.answers(scores, batch)

    return jax.jit(judge, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _short_names(files: Collection[str]) -> list[str]:
    """Their stems or, where two are alike, as much more as tells them apart."""
    stems = [Path(file).stem for file in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = list(map(os.path.abspath, files))
    return [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]


class _Validator:
    def __init__(
        self, task: Task, model: SavedModel, parts: dict[str, list[Item]], size: int
    ) -> None:
        self._task = dataclasses.replace(task, class_weights=(), dropout=0.0)
        self._description, self._parts = model.config, parts
        self._items = [item for items in parts.values() for item in items]
        self._instances = task.instances(model.tokenizer, self._items)
        self._batches = _batches(task, self._instances, _VALIDATION_WIDTHS, size, None)

    def __call__(self, trainer: Trainer, params: Params) -> Validation:
        task, items, mesh, terms = self._task, self._items, trainer.mesh, []
        rows = local_rows(mesh, trainer.batch_size)

        def run(step: int) -> Any:
            term, answers = _judge(task, mesh)(
                params, put_batch(mesh, self._batches.at(step, rows))
            )
            terms.append(jax.device_get(term))
            return answers

        answered = gather_answers(self._batches, self._instances, len(items), run, task.gist)
        total, count = map(math.fsum, zip(*terms, strict=True))
        if not math.isfinite(total):
            return Validation({"loss": total})
        task = dataclasses.replace(task, settings=task.tuned(items, answered))
        verdicts = list(map(task.verdict, items, answered))
        measured = measure_parts(task, self._parts, verdicts)
        names = task.metrics_of(items)
        metrics = {"loss": total / max(count, 1)} | {name: measured[name] for name in names}
        by_file = measured.get("by_file", {})
        for name, own in zip(_short_names(by_file), by_file.values(), strict=True):
            metrics[f"{name}/{names[0]}"] = own[names[0]]
        description = dataclasses.replace(self._description, task=task.settings)
        return Validation(metrics, (description, task.review(items, verdicts)))


class Examples(TrainingData):
    def __init__(self, spec: RunSpec, reader_version: int) -> None:
        self._kind, self.reader_version = TASKS[spec.task.name], reader_version
        if legacy := reader_version == 1:
            log.info("This began under an earlier release, and keeps its examples and their split.")
        self._data = read_task_data(self._kind, spec.data, spec.task.multi_label, legacy)
        self.fingerprints, self.files = self._data.fingerprints, self._data.files

    def adapted(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        kind, labelled = self._kind, self._data.labelled
        settings = TaskSettings(
            name=spec.task.name,
            max_length=spec.length,
            multi_label=spec.task.multi_label,
            columns=self._data.columns,
            head=head_of(spec)[0],
            frozen=spec.task.frozen,
        )
        settings, params, old = kind.fit(settings, labelled), start.params, start.config.task
        if old and kind.head_fits(old, settings):
            settings = dataclasses.replace(settings, labels=old.labels, tags=old.tags)
        else:
            params = family_of(start.config.architecture).for_new_head(params)
            params = {name: part for name, part in params.items() if name != "head"}
        description = dataclasses.replace(start.config, task=settings, objective=None)
        prompts = {"query": spec.task.query_prompt, "document": spec.task.document_prompt}
        asked = PoolingConfig(spec.length, prompts=prompts)
        if pooling := kind.pooling_of(description.pooling, asked, labelled[0]):
            description = dataclasses.replace(
                description,
                sentence_pooling=dataclasses.asdict(pooling),
                max_length=max(description.max_length, spec.length),
            )
        return SavedModel(description, start.tokenizer, params)

    def texts(self) -> Iterator[str]:
        return (text for item in self._data.train for text in item.texts)

    def rates(self, model: SavedModel) -> tuple[float, float]:
        assert model.config.task is not None
        task = model.config.task
        return self._kind.pace_of(task), self._kind.head_rate_of(task)

    def job(self, spec: RunSpec, model: SavedModel, encoder: Encoder) -> Job:
        assert model.config.task is not None
        data, size = self._data, spec.train.batch_size
        settings, pooling = model.config.task, model.config.pooling
        task = self._kind(encoder, model.template, settings, spec["task.dropout"], pooling=pooling)
        task = task.weighted(spec.task.class_weights, data.train)
        held = [item for items in data.valid.values() for item in items]
        metrics = task.metrics_of(held)
        if (metric := spec.task.metric or metrics[0]) not in metrics:
            raise InputError(f"task.metric must be one of {', '.join(metrics)}, not {metric!r}.")
        log.info(
            "%s examples to train on, %s to validate.", f"{len(data.train):,}", f"{len(held):,}"
        )
        instances = task.instances(model.tokenizer, data.train)
        batches = _batches(task, instances, _TRAINING_WIDTHS, size, spec.seed)
        validate = _Validator(task, model, data.valid, size)
        epochs, weighted = task.epochs(batches.steps_per_epoch), bool(task.class_weights)
        return Job(task, batches, validate, None, epochs, metric, has_class_weights=weighted)

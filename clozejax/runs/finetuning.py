"""Setting up a fine-tuning job from a config."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from clozejax.data.buckets import Buckets, choose_widths
from clozejax.data.labelled.items import Item
from clozejax.devices.mesh import local_rows, put_batch
from clozejax.errors import InputError
from clozejax.families import build_encoder
from clozejax.inference.predicting import batches_of, gather_answers, measure_parts
from clozejax.layers.architecture import Architecture, Batch, Params
from clozejax.problems.task_settings import TaskSettings
from clozejax.problems.tasks import TASKS
from clozejax.problems.tasks.classify import Classify
from clozejax.problems.tasks.labels import LabelList, class_weights
from clozejax.problems.tasks.task import Instance, Task
from clozejax.runs.job import (
    Job,
    Validation,
    adopt_architecture,
    execution_of,
    settle_rate,
    suited_rate,
)
from clozejax.runs.task_data import TaskData, named_columns, read_task_data
from clozejax.runs.workdir import Workdir
from clozejax.spec.checks import check_length
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import Description, SavedModel
from clozejax.text.tokenizer import Tokenizer
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# Without a length in the config: enough epochs for so many updates, within these bounds.
_UPDATES, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 3, 30
# A run compiles its step for this many row lengths at most, and its validation for that many.
_TRAINING_WIDTHS, _VALIDATION_WIDTHS = 5, 2


def settle(config: Any, description: Description) -> Description:
    """Fills in the keys that depend on the task and the model."""
    kind, architecture = (
        TASKS[config.task.name],
        adopt_architecture(config, description.architecture),
    )
    limit = architecture.max_positions if architecture.positions == "learned" else kind.longest
    config.data.max_length = config.data.max_length or min(kind.longest, limit)
    check_length(config)
    if architecture.spelt:
        # There is no word table to update.
        config.optimizer.sparse = False
    if config.task.dropout is None:
        config.task.dropout = 0.3 if config.task.head == "crf" else 0.1
    return dataclasses.replace(description, architecture=architecture)


def _head_name(task: Any) -> str:
    return next(iter(TASKS[task.name].heads)) if task.head == "auto" else task.head


def with_pooler(shape: Architecture, task: Any) -> Architecture:
    """Only where the head reads it. A new one could learn nothing in a frozen encoder."""
    return shape.for_task(TASKS[task.name].heads[_head_name(task)].pooled, task.frozen)


def _head_fits(old: TaskSettings | None, new: TaskSettings) -> bool:
    """Whether a fine-tuned model's own head can go on learning, because it knows the labels."""
    if old is None or (old.columns.texts or new.columns.texts) != new.columns.texts:
        return False
    same = ("name", "head", "frozen", "multi_label")
    known = LabelList(old.labels)
    return (
        all(getattr(old, name) == getattr(new, name) for name in same)
        and (new.name != "classify" or len(new.labels) == len(old.labels))
        and (new.centre, new.spread) == (old.centre, old.spread)
        and all(known.find(label) is not None for label in new.labels)
        and set(new.tags) <= set(old.tags)
    )


def _adapt(config: Any, kind: type[Task], start: SavedModel, data: TaskData) -> SavedModel:
    """The model to train: described with its task, and with the weights that it keeps."""
    description, task = settle(config, start.description), config.task
    settings = TaskSettings(
        name=task.name,
        max_length=config.data.max_length,
        multi_label=task.multi_label,
        columns=kind.columns_of(data.labelled) or named_columns(config.data),
        head=_head_name(task),
        frozen=task.frozen,
    )
    settings, params, old = kind.fit(settings, data.labelled), start.params, description.task
    if _head_fits(old, settings):
        assert old is not None
        settings = dataclasses.replace(settings, labels=old.labels, tags=old.tags)
    else:
        params = {name: part for name, part in params.items() if name != "head"}

    shape = with_pooler(description.architecture, task)
    description = dataclasses.replace(
        description, architecture=shape, task=settings, objective=None, sentence_pooling=None
    )
    return SavedModel(description, start.tokenizer, params)


def _batches(
    task: Task, instances: Sequence[Instance], most: int, size: int, seed: int | None
) -> Buckets:
    if not instances:
        raise InputError(f"data.{'valid' if seed is None else 'train'} has no example with words.")
    lengths = [instance.length for instance in instances]
    widths = choose_widths(lengths, task.settings.max_length, most)
    return batches_of(
        task, instances, np.take(widths, np.searchsorted(widths, lengths)).tolist(), size, seed
    )


@functools.lru_cache(1)
def _judge(task: Task, mesh: Any) -> Any:
    def judge(params: Params, batch: Batch) -> Any:
        scores = task.scores(params, batch)
        return task.term(scores, batch), task.answers(scores, batch)

    return jax.jit(judge, out_shardings=NamedSharding(mesh, PartitionSpec()))


class _Validator:
    def __init__(
        self,
        task: Task,
        description: Description,
        tokenizer: Tokenizer,
        parts: dict[str, list[Item]],
        size: int,
    ) -> None:
        self._task = dataclasses.replace(task, class_weights=(), dropout=0.0)
        self._description, self._parts = description, parts
        self._items = [item for items in parts.values() for item in items]
        self._instances = task.instances(tokenizer, self._items)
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

        answered = gather_answers(self._batches, self._instances, len(items), run)
        total, count = map(math.fsum, zip(*terms, strict=True))
        if not math.isfinite(total):
            return Validation({"loss": total})
        task = dataclasses.replace(task, settings=task.tuned(items, answered))
        measured = measure_parts(task, self._parts, list(map(task.decode, items, answered)))
        names = task.metrics
        metrics = {"loss": total / max(count, 1)} | {name: measured[name] for name in names}
        for part, own in measured.get("by_file", {}).items():
            metrics[f"{Path(part).stem}/{names[0]}"] = own[names[0]]
        return Validation(metrics, dataclasses.replace(self._description, task=task.settings))


def set_up_finetuning(config: Any, workdir: Workdir, earlier: RunRecord | None) -> Job:
    kind, pretrained = TASKS[config.task.name], None
    data = read_task_data(kind, config.data)
    if earlier:
        tokenizer, description = earlier.tokenizer(workdir.path), earlier.description
        settle(config, description)
        settle_rate(config, workdir.config().optimizer.learning_rate)
        workdir.check_restart(config, data.fingerprints, earlier)
        if workdir.starts_over(earlier):
            pretrained = _adapt(config, kind, open_model(config.init_from), data).params
    else:
        start = _adapt(config, kind, open_model(config.init_from), data)
        tokenizer, description, pretrained = start.tokenizer, start.description, start.params
        settle_rate(config, kind.pace * suited_rate(start))

    assert description.task is not None
    encoder = build_encoder(description.architecture, execution_of(config))
    layout = tokenizer.layout(description.layout)
    task = kind(encoder, layout, description.task, config.task.dropout)
    if config.task.class_weights and isinstance(task, Classify):
        counts = task.class_counts(data.train)
        weights = class_weights(config.task.class_weights, task.label_list, counts)
        task = dataclasses.replace(task, class_weights=weights)
    metric = config.task.metric or task.metrics[0]
    if metric not in task.metrics:
        raise InputError(f"task.metric must be one of {', '.join(task.metrics)}, not {metric!r}.")

    size, held = config.train.batch_size, sum(map(len, data.valid.values()))
    log.info("%s examples to train on, %s to validate.", f"{len(data.train):,}", f"{held:,}")
    instances = task.instances(tokenizer, data.train)
    batches = _batches(task, instances, _TRAINING_WIDTHS, size, config.seed)
    if config.train.eval_every is None:
        config.train.eval_every = batches.steps_per_epoch
    epochs = math.ceil(_UPDATES / batches.steps_per_epoch)
    return Job(
        problem=task,
        description=description,
        tokenizer=tokenizer,
        batches=batches,
        validate=_Validator(task, description, tokenizer, data.valid, size),
        data=data.fingerprints,
        pretrained=pretrained,
        epochs=min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        metric=metric,
    )

"""A run's training data when that is a task's labelled examples."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from clozejax.corpus.balanced_batches import Packing
from clozejax.corpus.batches import Batches
from clozejax.errors import InputError, require
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.io.notes import Notes
from clozejax.layers.architecture import Params
from clozejax.model.validation import TaskValidator
from clozejax.problem import Problem
from clozejax.runs import small_sheets
from clozejax.runs.cross_validation import Sheet
from clozejax.runs.task_batches import choose_packing, task_batches
from clozejax.runs.training_data import TrainingData, Validator
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import head_of
from clozejax.store.runs import RunRecord
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.classify.task import Classify
from clozejax.tasks.data import TaskData, read_task_data
from clozejax.tasks.hold_out import can_cross_validate, hold_out
from clozejax.tasks.reader import Example
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import AnyTask, Instance
from clozejax.text.pooling_config import PoolingConfig
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# Without a length in the config, a run has enough epochs for so many updates, within these bounds.
_UPDATES, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 3, 30


def task_data_of(
    spec: RunSpec, notes: Notes | None = None, legacy: bool = False
) -> TaskData[Example]:
    options, data = spec.data.read_options(notes, legacy), spec.data
    reader = TASKS[spec.task.name].reader(options, multi_label=spec.task.multi_label)
    return read_task_data(reader, data.train, data.valid)


def default_epochs(difficulty: float, steps_per_epoch: float) -> int:
    enough = max(math.ceil(difficulty * _UPDATES / steps_per_epoch), _FEWEST_EPOCHS)
    return min(enough, round(difficulty * _MOST_EPOCHS))


@dataclasses.dataclass(frozen=True)
class FineTuningValidator:
    metric: str
    held_out: TaskValidator | None
    """None if the run is measured by cross-validation."""
    sheet: Sheet | None
    """None unless it is a classifier's."""

    def __call__(self, trainer: Trainer, params: Params) -> Validation:
        assert self.held_out
        # A temperature would undo the tilt that class weights are for.
        fixed = self.sheet.task.settings if self.sheet and self.sheet.task.class_weights else None
        return Validation(*self.held_out(trainer.mesh, params, fixed))


class FineTuningData(TrainingData):
    def __init__(self, spec: RunSpec, reader_version: int, resumed: RunRecord | None) -> None:
        self._resumed = resumed
        self._task_class, self.reader_version = TASKS[spec.task.name], reader_version
        if legacy := reader_version == 1:
            log.info("This began under an earlier release, and keeps its examples and their split.")
        self._data = data = task_data_of(spec, legacy=legacy)
        data.log_summary()
        self.train, self.valid = data.train, data.valid
        if not data.valid and spec.data.hold_out:
            self.train, held_out = hold_out(data.reader, data.train, spec.data.hold_out)
            self.valid = {"held out": held_out}
        self._fingerprints = data.fingerprints()
        self.files = [source.path for sources in data.sources.values() for source in sources]

    def fingerprints(self) -> dict[str, str]:
        return self._fingerprints

    def with_method(self, spec: RunSpec, start: ModelConfig) -> RunSpec:
        return small_sheets.with_method(spec, start, self._data)

    def cross_validates(self, spec: RunSpec) -> bool:
        return not self._data.valid and 0 in (spec.data.hold_out, spec.train.epochs)

    def with_problem(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        task_class, examples = self._task_class, self._data.train
        settings = TaskSettings(
            name=spec.task.name,
            max_length=spec.length,
            multi_label=spec.task.multi_label,
            columns=self._data.columns,
            head=head_of(spec)[0],
            frozen=bool(spec.task.frozen),
            options=spec.plugin_options(spec.task.name),
        )
        settings = task_class.configure(settings, examples)
        if self.reader_version == 1:
            # It joins an earlier release's sweep, and must train as the other runs did.
            settings = dataclasses.replace(settings, windows=False)
        params, old = start.params, start.config.task
        if old and task_class.can_reuse_head(old, settings):
            settings = dataclasses.replace(settings, labels=old.labels, tags=old.tags)
        else:
            params = family_of(start.config.architecture).for_new_head(params)
            params = {name: part for name, part in params.items() if name != "head"}
        config = dataclasses.replace(
            start.config, task=settings, objective=None, objective_options={}, whole_words=False
        )
        prompts = {"query": spec.task.query_prompt, "document": spec.task.document_prompt}
        asked = PoolingConfig(spec.length, prompts=prompts)
        if pooling := task_class.configure_pooling(config.pooling, asked, examples[0]):
            config = dataclasses.replace(
                config,
                sentence_pooling=dataclasses.asdict(pooling),
                max_length=max(config.max_length, spec.length),
            )
        return SavedModel(config, start.tokenizer, params)

    def texts(self) -> Iterator[str]:
        return (text for example in self.train for text in example.texts)

    def _packing(
        self, spec: RunSpec, model: SavedModel, task: AnyTask, instances: Sequence[Instance]
    ) -> Packing | None:
        if self._resumed:
            return self._resumed.packing
        # A run that joins an earlier release's sweep must train as the others did.
        if self.reader_version == 1 or spec.train.epochs == 0:
            return None
        epoch = math.ceil(len(instances) / spec.train.batch_size)
        epochs = spec.train.epochs or self.default_epochs(model, epoch)
        return choose_packing(spec, task, instances, spec.train.steps or epochs * epoch)

    def build(
        self, spec: RunSpec, model: SavedModel, encoder: Encoder
    ) -> tuple[Problem, Batches, Validator]:
        assert model.config.task is not None
        config, batch_size = model.config, spec.train.batch_size
        plain = self._task_class(encoder, model.template, model.config.task, pooling=config.pooling)
        task = dataclasses.replace(plain, dropout=spec["task.dropout"])
        train, held_out, sheet = self.train, None, None
        if self.cross_validates(spec):
            train = valid = self._data.train
            require(
                can_cross_validate(self._data.reader, train),
                "No label has two different texts, so nothing can be measured. Add examples, or "
                "set data.valid.",
            )
            log.info("%s examples to train on, measured by cross-validation.", f"{len(train):,}")
        else:
            valid = [example for part in self.valid.values() for example in part]
            log.info(
                "%s examples to train on, %s to validate.", f"{len(train):,}", f"{len(valid):,}"
            )
        if spec.task.class_weights:
            task = task.with_class_weights(spec.task.class_weights, train)
        instances = task.encode(model.tokenizer, train)
        require(instances, "data.train has no example with words.")
        batches = task_batches(spec, task, instances, self._packing(spec, model, task, instances))
        if not self.cross_validates(spec):
            held_out = TaskValidator(plain, model.tokenizer, self.valid, batch_size)
        if isinstance(task, Classify) and self.reader_version > 1:
            examples: Any = self._data.train
            owners = np.array([instance.example for instance in instances])
            sheet = Sheet(task, model, self._data.reader, examples, batches, owners)
        names = task.metrics(task).names_for(valid)
        if (metric := spec.task.metric or names[0]) not in names:
            raise InputError(f"task.metric must be one of {', '.join(names)}, not {metric!r}.")
        return task, batches, FineTuningValidator(metric, held_out, sheet)

    def default_epochs(self, model: SavedModel, steps_per_epoch: float) -> int:
        assert model.config.task is not None
        return default_epochs(self._task_class.difficulty(model.config.task), steps_per_epoch)

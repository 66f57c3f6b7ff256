"""A run's training data when that is a task's examples."""

import dataclasses
import logging
import math
from collections.abc import Iterator

from clozejax.disk.cache import Cache
from clozejax.errors import InputError, require
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.io.notes import Notes
from clozejax.layers.architecture import Params
from clozejax.model.predicting import padded_batches
from clozejax.model.validation import TaskValidator
from clozejax.runs.job import Job, TrainingData
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import head_of
from clozejax.store.saved import SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.data import TaskData, read_task_data
from clozejax.tasks.hold_out import hold_out
from clozejax.tasks.reader import Example
from clozejax.tasks.settings import TaskSettings
from clozejax.text.pooling_config import PoolingConfig
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# A run compiles its step for at most this many sequence lengths.
_MOST_LENGTHS = 5
# Without a length in the config, a run has enough epochs for so many updates, within these bounds.
_UPDATES, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 3, 30
_HEAD_LEARNING_RATE = 1e-3


def task_data_of(
    spec: RunSpec, notes: Notes | None = None, legacy: bool = False
) -> TaskData[Example]:
    options, data = spec.data.read_options(notes, legacy), spec.data
    reader = TASKS[spec.task.name].reader(options, multi_label=spec.task.multi_label)
    return read_task_data(reader, data.train, data.valid)


def default_epochs(difficulty: float, steps_per_epoch: int) -> int:
    enough = max(math.ceil(difficulty * _UPDATES / steps_per_epoch), _FEWEST_EPOCHS)
    return min(enough, round(difficulty * _MOST_EPOCHS))


class Examples(TrainingData):
    def __init__(self, spec: RunSpec, reader_version: int) -> None:
        self._kind, self.reader_version = TASKS[spec.task.name], reader_version
        if legacy := reader_version == 1:
            log.info("This began under an earlier release, and keeps its examples and their split.")
        self._data = data = task_data_of(spec, legacy=legacy)
        data.log_summary()
        self._train, self._valid = data.train, data.valid
        if not data.valid:
            self._train, held_out = hold_out(data.reader, data.train, spec.data.hold_out)
            self._valid = {"held out": held_out}
        self.fingerprints = data.fingerprints(Cache.at(spec.data.cache))
        self.files = [source.path for sources in data.sources.values() for source in sources]

    def adapted(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        kind, examples = self._kind, self._data.train
        settings = TaskSettings(
            name=spec.task.name,
            max_length=spec.length,
            multi_label=spec.task.multi_label,
            columns=self._data.columns,
            head=head_of(spec)[0],
            frozen=spec.task.frozen,
        )
        settings, params, old = kind.configure(settings, examples), start.params, start.config.task
        if old and kind.can_reuse_head(old, settings):
            settings = dataclasses.replace(settings, labels=old.labels, tags=old.tags)
        else:
            params = family_of(start.config.architecture).for_new_head(params)
            params = {name: part for name, part in params.items() if name != "head"}
        config = dataclasses.replace(start.config, task=settings, objective=None)
        prompts = {"query": spec.task.query_prompt, "document": spec.task.document_prompt}
        asked = PoolingConfig(spec.length, prompts=prompts)
        if pooling := kind.configure_pooling(config.pooling, asked, examples[0]):
            config = dataclasses.replace(
                config,
                sentence_pooling=dataclasses.asdict(pooling),
                max_length=max(config.max_length, spec.length),
            )
        return SavedModel(config, start.tokenizer, params)

    def texts(self) -> Iterator[str]:
        return (text for example in self._train for text in example.texts)

    def rates(self, model: SavedModel) -> tuple[float, float]:
        assert model.config.task is not None
        difficulty = self._kind.difficulty(model.config.task)
        multiplier = self._kind.defaults.lr_multiplier * math.sqrt(difficulty)
        return multiplier, float(f"{_HEAD_LEARNING_RATE * difficulty:.2g}")

    def job(self, spec: RunSpec, model: SavedModel, encoder: Encoder) -> Job:
        assert model.config.task is not None
        size, weights = spec.train.batch_size, spec.task.class_weights
        plain = self._kind(encoder, model.template, model.config.task, pooling=model.config.pooling)
        task = dataclasses.replace(plain, dropout=spec["task.dropout"])
        if weights:
            task = task.with_class_weights(weights, self._train)
        counts = len(self._train), sum(map(len, self._valid.values()))
        log.info("%s examples to train on, %s to validate.", *(f"{n:,}" for n in counts))
        instances = task.encode(model.tokenizer, self._train)
        require(instances, "data.train has no example with words.")
        batches = padded_batches(task, instances, size, _MOST_LENGTHS, seed=spec.seed)
        validator = TaskValidator(plain, model.tokenizer, self._valid, size)
        names = validator.metric_names
        if (metric := spec.task.metric or names[0]) not in names:
            raise InputError(f"task.metric must be one of {', '.join(names)}, not {metric!r}.")

        def validate(trainer: Trainer, params: Params) -> Validation:
            metrics, settings, errors = validator(trainer.mesh, params)
            return Validation(metrics, (dataclasses.replace(model.config, task=settings), errors))

        epochs = default_epochs(task.difficulty(task.settings), batches.steps_per_epoch)
        return Job(task, batches, validate, None, epochs, metric, has_class_weights=bool(weights))

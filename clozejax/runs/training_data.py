"""The interface of a run's data. It is all that differs between pretraining and fine-tuning."""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from clozejax.corpus.batches import Batches
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Params
from clozejax.problem import Problem
from clozejax.runs.corpora import PART_BYTES
from clozejax.spec.keys import RunSpec
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer


class Validator(Protocol):
    """Measures a model on the validation data."""

    @property
    def metric(self) -> str | None:
        """The metric that picks the best model. With None, a run keeps its last model."""

    def __call__(self, trainer: Trainer, params: Params) -> Validation: ...


class TrainingData(abc.ABC):
    """A corpus, or a task's labelled examples."""

    files: Sequence[Path | None]
    """The files that the data was read from, and None for a source that is no file."""
    reader_version: int
    """The `READER_VERSION` that the data was read with."""
    part_bytes: int = PART_BYTES
    """The size of the parts that a corpus is tokenised in."""

    @abc.abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """Returns a fingerprint of the contents behind each data key."""

    def with_method(self, spec: RunSpec, start: ModelConfig) -> RunSpec:
        """Returns a new run's spec, with what the amount of data decides about how to train."""
        return spec

    def cross_validates(self, spec: RunSpec) -> bool:
        """Says whether the run trains on everything, and is measured once, by other models."""
        return False

    @abc.abstractmethod
    def with_problem(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        """Returns the model with its new objective or task, and with the weights that it keeps."""

    @abc.abstractmethod
    def texts(self) -> Iterator[str]:
        """Yields the training texts, or a sample of them."""

    @abc.abstractmethod
    def build(
        self, spec: RunSpec, model: SavedModel, encoder: Encoder
    ) -> tuple[Problem, Batches, Validator]:
        """Tokenises the data. Returns the problem, its training batches and its validator."""

    def default_epochs(self, model: SavedModel, steps_per_epoch: float) -> int:
        """Returns the length of a run whose config has none."""
        return 1

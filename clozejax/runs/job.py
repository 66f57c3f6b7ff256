"""What the data decides about a run: the second value that it is built from, after its spec."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from clozejax.corpus.batches import Batches
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Params
from clozejax.problem import Problem
from clozejax.spec.keys import RunSpec
from clozejax.store.saved import SavedModel
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer
from clozejax.training.tuning.masking import MaskingTuner


@dataclasses.dataclass(frozen=True)
class Job:
    problem: Problem
    batches: Batches
    validate: Callable[[Trainer, Params], Validation]
    tuner: MaskingTuner | None = None
    epochs: float = 1
    """The run's length, if the spec has none."""
    metric: str | None = None
    """If set, the model that is kept is the one with the most of this, and not the last."""
    compare: Callable[[SavedModel, SavedModel], None] | None = None
    """Tells how the finished model does beside the one that the run started from."""
    has_class_weights: bool = False
    """If so, training lowers another loss than the one that validation reports."""


class TrainingData(abc.ABC):
    """A corpus or a task's examples: all in which setting up one run differs from another."""

    fingerprints: dict[str, str]
    """Of the contents behind each data key."""
    files: Sequence[Path | None]
    """The files that the data was read from, and None for a source that is no file."""
    reader_version: int
    """The `READER_VERSION` that the data was read with."""

    @abc.abstractmethod
    def adapted(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        """The model to train: described with its problem, and with the weights that it keeps."""

    @abc.abstractmethod
    def texts(self) -> Iterator[str]:
        """Those to train on, or a sample of them."""

    @abc.abstractmethod
    def rates(self, model: SavedModel) -> tuple[float, float | None]:
        """What multiplies the rate that suits the model's weights, and any rate for its head."""

    @abc.abstractmethod
    def job(self, spec: RunSpec, model: SavedModel, encoder: Encoder) -> Job: ...

"""Connects the training loop to a workdir's metrics, checkpoints and model."""

import dataclasses
from pathlib import Path

from clozejax.layers.architecture import Params
from clozejax.runs.best_model import BestModel
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.metrics_writer import MetricsWriter
from clozejax.training.loop import Progress, Validation
from clozejax.training.step import TrainState


class RunCallbacks(MetricsWriter):
    """The loop's `Callbacks` for a run on disk."""

    def __init__(self, workdir: Path, checkpoints: Checkpoints, best: BestModel) -> None:
        super().__init__(workdir)
        self._checkpoints, self._best = checkpoints, best

    def save(self, state: TrainState, progress: Progress) -> None:
        self._best.save_step_zero()
        # A restart never logs the steps before its checkpoint again.
        self.upload("metrics.jsonl")
        self._checkpoints.save(progress.step, state, dataclasses.asdict(progress))

    def on_validation(self, params: Params, progress: Progress, validation: Validation) -> None:
        self._best.on_validation(params, progress, validation)

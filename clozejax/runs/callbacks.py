"""Connects the training loop to a workdir's metrics, checkpoints and model."""

import dataclasses
from pathlib import Path

import jax

from clozejax.layers.architecture import Params
from clozejax.runs.best_model import BestModel
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.metrics_writer import MetricsWriter
from clozejax.store.runs import sum_of_bits
from clozejax.training.loop import Progress, Validation
from clozejax.training.step import TrainState

_sum_of_bits = jax.jit(sum_of_bits)


class RunCallbacks(MetricsWriter):
    """The loop's `Callbacks` for a run on disk."""

    def __init__(self, workdir: Path, checkpoints: Checkpoints, best: BestModel) -> None:
        super().__init__(workdir)
        self._checkpoints, self._best = checkpoints, best

    def save(self, state: TrainState, progress: Progress) -> None:
        self._best.flush()
        # A restart never logs the steps before its checkpoint again.
        self.upload("metrics.jsonl")
        fields = dataclasses.asdict(progress) | {"weights": int(_sum_of_bits(state.params))}
        self._checkpoints.save(progress.step, state, fields)

    def offer(self, params: Params, progress: Progress, validation: Validation) -> None:
        self._best.offer(params, progress, validation)

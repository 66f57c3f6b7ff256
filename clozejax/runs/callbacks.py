"""Connects the training loop to a workdir's metrics, checkpoints and model."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clozejax.layers.architecture import Params
from clozejax.runs.best_model import BestModel
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.metrics_writer import MetricsWriter
from clozejax.training.loop import Progress, Validation
from clozejax.training.step import TrainState

Callback = Callable[[int, dict[str, float]], object]
"""Takes the step and the metrics of each logged line."""


class RunCallbacks(MetricsWriter):
    """The loop's `Callbacks` for a run on disk."""

    def __init__(
        self,
        workdir: Path,
        checkpoints: Checkpoints,
        best: BestModel,
        listeners: Sequence[Callback],
    ) -> None:
        super().__init__(workdir)
        self._checkpoints, self._best = checkpoints, best
        self.listeners = list(listeners)

    def write(self, line: dict[str, Any], step_seconds: float) -> None:
        super().write(line, step_seconds)
        for listener in self.listeners:
            listener(line["step"], dict(line))

    def save(self, state: TrainState, progress: Progress) -> None:
        self._best.save_step_zero()
        # A restart never logs the steps before its checkpoint again.
        self.upload("metrics.jsonl")
        self._checkpoints.save(progress.step, state, dataclasses.asdict(progress))

    def on_validation(self, params: Params, progress: Progress, validation: Validation) -> None:
        self._best.on_validation(params, progress, validation)

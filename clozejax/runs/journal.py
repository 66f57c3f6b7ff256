"""What the loop leaves in a workdir: metrics, checkpoints and the model."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from clozejax.devices import hosts
from clozejax.layers.architecture import Params
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.job import Job
from clozejax.runs.tracker import Tracker
from clozejax.store.runs import (
    checkpoint_steps,
    lost_best_error,
    read_metrics,
    read_run,
    sum_of_bits,
)
from clozejax.store.saved import SavedModel, has_model, read_best, read_model, write_run_model
from clozejax.training.loop import Progress, Validation, is_better
from clozejax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)

_sum_of_bits = jax.jit(sum_of_bits)


def validations(workdir: Path) -> list[dict[str, Any]]:
    """Each logged one whose loss was finite: its `step` and its metrics."""
    return [
        {"step": line["step"]}
        | {name.removeprefix("valid_"): x for name, x in line.items() if name.startswith("valid_")}
        for line in read_metrics(workdir)
        if line.get("valid_loss") is not None
    ]


def _logged_best(workdir: Path, metric: str) -> dict[str, Any] | None:
    best = None
    for valid in validations(workdir):
        best = valid if is_better(metric, valid, best) else best
    return best


class RunJournal(Tracker):
    def __init__(
        self, workdir: Path, job: Job, model: SavedModel, checkpoints: Checkpoints, new_head: bool
    ) -> None:
        super().__init__(workdir)
        self._job, self._model, self._checkpoints = job, model, checkpoints
        self._new_head = new_head
        self._review: dict[str, Any] | None = None
        self._unsaved: Params | None = None
        """The weights of step 0, while they are the best. They wait for the first checkpoint, so
        that a run which fails at once leaves nothing that stops a restart with other settings."""
        self.best: dict[str, Any] | None = None
        """The step and the metrics of the model in `model/`. After a kill, that may be a later
        one than any that the checkpoint knows of."""

    def recall_best(
        self, trainer: Trainer, finished: bool, recorded: dict[str, Any] | None
    ) -> None:
        """Call this before `begin` cuts the metrics back. It makes a lost `model/` again.

        `recorded` is the best that the run had when it finished, which may be the unlogged step 0.
        """
        workdir, metric = self._workdir, self._job.metric
        if not metric:
            return

        def look() -> tuple[bool, Any, list[int]]:
            # Up to version 2, a model did not hold its own record.
            best = read_best(workdir / "model") or recorded or _logged_best(workdir, metric)
            return has_model(workdir / "model"), best, checkpoint_steps(workdir)

        is_there, best, steps = hosts.from_leader(look)
        if is_there or not best:
            self.best = best
        elif (step := best["step"]) in steps:
            params = trainer.init(read_run(workdir, step).params).params
            self.offer(params, step, self._job.validate(trainer, params))
        elif step < max(steps, default=0):
            # The run will not pass that step again.
            if finished:
                raise lost_best_error(workdir, step)
            log.warning("The best model so far, from step %d, is gone from model/.", step)

    def save(self, state: TrainState, progress: Progress) -> None:
        if self._unsaved is not None:
            self._write(self._unsaved)
        # A restart never logs the steps before its checkpoint again.
        self.upload("metrics.jsonl")
        fields = dataclasses.asdict(progress) | {"weights": int(_sum_of_bits(state.params))}
        self._checkpoints.save(progress.step, state, fields)

    def offer(self, params: Params, step: int, validation: Validation) -> None:
        if not self._is_best(validation.metrics):
            return
        self.best = {"step": step} | validation.metrics
        description, self._review = validation.found
        self._model = dataclasses.replace(self._model, config=description)
        if step:
            self.keep(params)
        else:
            # A copy, since the first update reuses the arrays' memory.
            self._unsaved = jax.tree.map(np.array, hosts.on_leader(self._job.problem.kept(params)))

    def _is_best(self, metrics: dict[str, float]) -> bool:
        """Tells whether a model beats the best so far.

        An untrained head gives every input one answer, which scores well if one class is common.
        So a lower loss is enough to beat it. Class weights give up some of both figures on
        purpose, so with them any trained model beats it.
        """
        best = self.best
        untrained = best if self._new_head and best and not best["step"] else None
        if untrained and (self._job.has_class_weights or metrics["loss"] < untrained["loss"]):
            return True
        return is_better(str(self._job.metric), metrics, best)

    def review(self, trainer: Trainer) -> dict[str, Any] | None:
        """What the report shows of the best model, which may be from before a restart."""
        if self.best and self._review is None:
            params = trainer.init(read_model(self._workdir / "model").params).params
            _, self._review = self._job.validate(trainer, params).found
        return self._review

    def keep(self, params: Params) -> None:
        self._write(hosts.on_leader(self._job.problem.kept(params)))

    def _write(self, whole: Params) -> None:
        model, self._unsaved = dataclasses.replace(self._model, params=whole), None
        hosts.from_leader(lambda: write_run_model(self._workdir, model, self.best))

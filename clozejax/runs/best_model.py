"""Decides which of a run's models is the best, and keeps that one in `model/`."""

import dataclasses
import logging
from pathlib import Path

import jax
import numpy as np

from clozejax.devices import hosts
from clozejax.disk.json_text import JsonObject
from clozejax.disk.nfs import wait_for
from clozejax.layers.architecture import Params
from clozejax.runs.setup import TrainSetup
from clozejax.store.runs import checkpoint_steps, lost_best_error, read_run, read_validations
from clozejax.store.saved import has_model, read_best, read_model, write_run_model
from clozejax.training.loop import Progress, Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

Scores = dict[str, float]
"""One validation's metrics, with its `step` once it is recorded."""


def is_better(metric: str, scores: Scores, best: Scores | None) -> bool:
    """Says whether a validation improves on the best one. A tie goes to the lower loss."""
    return best is None or (scores[metric], -scores["loss"]) > (best[metric], -best["loss"])


def _best_logged(workdir: Path, metric: str) -> Scores | None:
    best = None
    for scores in read_validations(workdir):
        if is_better(metric, scores, best):
            best = scores
    return best


class BestModel:
    """A task keeps the model with the best validation metric. Pretraining keeps its last one."""

    def __init__(self, workdir: Path, setup: TrainSetup, trainer: Trainer, new_head: bool) -> None:
        self._workdir, self._setup, self._trainer = workdir, setup, trainer
        self._metric, self._new_head = setup.validator.metric, new_head
        self._config = setup.model.config
        self._error_analysis: JsonObject | None = None
        self._unsaved: Params | None = None
        """The weights of step 0, while they are the best. They wait for the first checkpoint, so
        that a run which fails at once leaves nothing that stops a restart with other settings."""
        self.scores: Scores | None = None
        """Those of the model in `model/`. After a kill, that may be a later model than any that
        the checkpoint knows of."""

    def restore(self, recorded: Scores | None, finished: bool) -> None:
        """Finds the best model of a run that is being restarted, and makes a lost `model/` again.

        `recorded` is the best that the run had when it finished, which may be the unlogged step 0.
        Call this before the logged metrics are cut back to the checkpoint.
        """
        workdir, metric = self._workdir, self._metric
        if not metric:
            return

        def look() -> tuple[bool, Scores | None, list[int]]:
            # Up to version 2, a model did not hold its own scores.
            best = read_best(workdir / "model") or recorded or _best_logged(workdir, metric)
            return has_model(workdir / "model"), best, checkpoint_steps(workdir)

        is_there, best, steps = hosts.from_leader(look)
        if is_there or not best:
            self.scores = best
        elif (step := int(best["step"])) in steps:
            wait_for(workdir / "checkpoints" / str(step))
            params = self._trainer.init(read_run(workdir, step).params).params
            self._keep_if_best(params, step, self._setup.validator(self._trainer, params))
        elif step < max(steps, default=0):
            # The run will not pass that step again.
            if finished:
                raise lost_best_error(workdir, step)
            log.warning("The best model so far, from step %d, is gone from model/.", step)

    def on_validation(self, params: Params, progress: Progress, validation: Validation) -> None:
        """Keeps the model if it is the best, and counts validations for early stopping."""
        if not self._metric:
            return
        # Hosts might round a metric differently, and must all decide alike.
        validation = validation._replace(metrics=hosts.from_leader(lambda: validation.metrics))
        self._keep_if_best(params, progress.step, validation)
        if progress.step:
            progress.stale += 1
            if is_better(self._metric, validation.metrics, progress.best):
                progress.best, progress.stale = {"step": progress.step} | validation.metrics, 0

    def _beats_the_best(self, scores: Scores) -> bool:
        # An untrained head gives every input one answer, which scores well if one class is common.
        # So a lower loss is enough to beat it. Class weights can worsen both the metric and the
        # unweighted loss, so with them any trained model beats it.
        best = self.scores
        untrained = best if self._new_head and best and not best["step"] else None
        if untrained and (
            self._setup.spec.task.class_weights or scores["loss"] < untrained["loss"]
        ):
            return True
        return is_better(str(self._metric), scores, best)

    def _keep_if_best(self, params: Params, step: int, validation: Validation) -> None:
        if not self._beats_the_best(validation.metrics):
            return
        self.scores = {"step": step} | validation.metrics
        self._config = dataclasses.replace(self._config, task=validation.settings)
        self._error_analysis = validation.error_analysis
        if step:
            self._write(self._on_host(params))
        else:
            # A copy, since the first update reuses the arrays' memory.
            self._unsaved = jax.tree.map(np.array, self._on_host(params))

    def save_step_zero(self) -> None:
        """Writes the model of step 0, if it is still the best. Call this with each checkpoint."""
        if self._unsaved is not None:
            self._write(self._unsaved)

    def finish(self, params: Params, progress: Progress) -> None:
        """Makes sure, after the last step, that `model/` holds the run's result."""
        self.save_step_zero()
        if not self._metric:
            self._write(self._on_host(params))
        elif not self.scores:
            raise lost_best_error(self._workdir, int((progress.best or {})["step"]))

    def error_analysis(self) -> JsonObject | None:
        """Returns the best model's mistakes. That model may be from before a restart."""
        if self.scores and self._error_analysis is None:
            wait_for(self._workdir / "model")
            params = self._trainer.init(read_model(self._workdir / "model").params).params
            self._error_analysis = self._setup.validator(self._trainer, params).error_analysis
        return self._error_analysis

    def _on_host(self, params: Params) -> Params:
        return hosts.on_leader(self._setup.problem.kept(params))

    def _write(self, params: Params) -> None:
        model = dataclasses.replace(self._setup.model, config=self._config, params=params)
        self._unsaved = None
        hosts.from_leader(lambda: write_run_model(self._workdir, model, self.scores))

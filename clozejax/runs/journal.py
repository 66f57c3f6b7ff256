"""What the loop leaves in a workdir: metrics, checkpoints and the model."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax

from clozejax.devices import hosts
from clozejax.layers.architecture import Params
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.job import Job
from clozejax.runs.tracker import Tracker
from clozejax.store.runs import checkpoint_steps, lost_best, read_metrics, read_run, sum_of_bits
from clozejax.store.saved import SavedModel, has_model, keep_model, read_best, read_model
from clozejax.training.loop import Progress, Validation, gains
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
        best = valid if gains(metric, valid, best) else best
    return best


class RunJournal(Tracker):
    def __init__(
        self, workdir: Path, job: Job, model: SavedModel, checkpoints: Checkpoints
    ) -> None:
        super().__init__(workdir)
        self._job, self._model, self._checkpoints = job, model, checkpoints
        self._review: dict[str, Any] | None = None
        self.best: dict[str, Any] | None = None
        """The step and the metrics of the model in `model/`. After a kill, that may be a later
        one than any that the checkpoint knows of."""

    def recall_best(self, trainer: Trainer, finished: bool) -> None:
        """Call this before `begin` cuts the metrics back. It makes a lost `model/` again."""
        workdir, metric = self._workdir, self._job.metric
        if not metric:
            return

        def look() -> tuple[bool, Any, list[int]]:
            # Up to version 2, a model did not hold its own record.
            best = read_best(workdir / "model") or _logged_best(workdir, metric)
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
                raise lost_best(workdir, step)
            log.warning("The best model so far, from step %d, is gone from model/.", step)

    def save(self, state: TrainState, progress: Progress) -> None:
        # A restart never logs the steps before its checkpoint again.
        self.upload("metrics.jsonl")
        fields = dataclasses.asdict(progress) | {"weights": int(_sum_of_bits(state.params))}
        self._checkpoints.save(progress.step, state, fields)

    def offer(self, params: Params, step: int, validation: Validation) -> None:
        if gains(str(self._job.metric), validation.metrics, self.best):
            self.best = {"step": step} | validation.metrics
            description, self._review = validation.found
            self._model = dataclasses.replace(self._model, description=description)
            self.keep(params)

    def review(self, trainer: Trainer) -> dict[str, Any] | None:
        """What the report shows of the best model, which may be from before a restart."""
        if self.best and self._review is None:
            params = trainer.init(read_model(self._workdir / "model").params).params
            _, self._review = self._job.validate(trainer, params).found
        return self._review

    def keep(self, params: Params) -> None:
        whole = hosts.on_leader(self._job.problem.kept(params))
        model = dataclasses.replace(self._model, params=whole)
        hosts.from_leader(lambda: keep_model(self._workdir, model, self.best))

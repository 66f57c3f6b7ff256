"""The one loop that trains any problem."""

import collections
import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np

from clozejax.data.rows import Batches
from clozejax.devices import hosts
from clozejax.devices.mesh import local_rows, put_batch
from clozejax.devices.signals import stop_requests
from clozejax.errors import RunError, Stopped
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.job import Job, match_pretrained
from clozejax.runs.tracker import Tracker
from clozejax.store.saved import Description, SavedModel, write_model
from clozejax.text.layout import Row
from clozejax.training.step import Metrics, Trainer, TrainState

log = logging.getLogger(__name__)

# More than a float16 loss scale needs to fall from its start to 1.
_MOST_BAD_STEPS = 20


class Diverged(RunError):
    """The loss stayed NaN or infinite."""


@dataclasses.dataclass
class Progress:
    """The host's part of a run's state. It is checkpointed with the devices' part."""

    knobs: dict[str, float]
    controller: Any = None
    """The tuner's state."""
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    bad_steps: int = 0
    """How many updates in a row were skipped because they were not finite."""
    best: dict[str, float] | None = None
    """The step of the model in `model/`, and its validation metrics."""
    stale: int = 0
    """Validations since then."""


@dataclasses.dataclass
class _Window:
    """Training since the last logged line, without validation and saving."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    waited: float = 0.0


@contextlib.contextmanager
def _prefetch(batches: Batches, steps: range, rows: Sequence[int]) -> Iterator[Iterator[Row]]:
    dataset = grain.MapDataset.range(steps.start, steps.stop).map(lambda s: batches.at(s, rows))
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
    with contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
        yield iterator


class Loop:
    def __init__(
        self, job: Job, trainer: Trainer, settings: Any, steps: int, workdir: Path
    ) -> None:
        """`settings` is the config's `train` section."""
        self._job, self._trainer, self._settings = job, trainer, settings
        self._steps, self._workdir = steps, workdir
        self._checkpoints = Checkpoints(workdir, settings.keep_every)
        self._progress, self._window = Progress(job.problem.knobs), _Window()
        self._clock = 0.0

    def run(self) -> Progress:
        """Trains from the newest checkpoint to the end, and writes `model/`."""
        with stop_requests(self._trainer.mesh) as stop, contextlib.closing(self._checkpoints):
            state = self._start()
            with Tracker(self._workdir, self._progress.step, self._steps) as tracker:
                if not self._ended:
                    state = self._train(state, tracker, stop)
            if not self._job.metric:
                self._write_model(state, self._job.description)
        return self._progress

    @property
    def _ended(self) -> bool:
        progress = self._progress
        return progress.step >= self._steps or 0 < self._settings.patience <= progress.stale

    def _write_model(self, state: TrainState, description: Description) -> None:
        model = SavedModel(
            description, self._job.tokenizer, hosts.on_leader(self._job.problem.kept(state.params))
        )
        hosts.from_leader(lambda: write_model(self._workdir / "model", model))

    def _start(self) -> TrainState:
        abstract = self._trainer.abstract_state
        if restored := self._checkpoints.restore(abstract):
            self._progress = Progress(**restored[1])
            log.info("Resuming from the checkpoint at step %d.", self._progress.step)
            return restored[0].replace(loss_scale=restored[0].loss_scale.resumed())
        count = sum(array.size for array in jax.tree.leaves(abstract.params))
        log.info("Training %s parameters for %s steps.", f"{count:,}", f"{self._steps:,}")
        pretrained = self._job.pretrained and self._job.problem.starting_from(self._job.pretrained)
        return self._trainer.init(pretrained and match_pretrained(abstract.params, pretrained))

    def _train(self, state: TrainState, tracker: Tracker, stop: Callable[[], bool]) -> TrainState:
        trainer, settings, progress = self._trainer, self._settings, self._progress
        steps = range(progress.step, self._steps)
        running: collections.deque[Metrics] = collections.deque()
        if self._job.tuner and progress.controller is None:
            self._tune(self._validate(state)["loss"])
        self._clock = time.perf_counter()
        with _prefetch(
            self._job.batches, steps, local_rows(trainer.mesh, trainer.batch_size)
        ) as data:
            for done in steps:
                tracker.trace(done + 1, settings.profile_at)
                asked = time.perf_counter()
                batch = put_batch(trainer.mesh, next(data))
                self._window.waited += time.perf_counter() - asked
                rate, seed = trainer.schedule(done), np.uint32(trainer.seed)
                state, metrics = trainer.update(state, batch, progress.knobs, seed, rate)
                running.append(metrics)

                step, stopping = done + 1, stop()
                validating = self._due(step, settings.eval_every) or self._ends_interaction(step)
                saving = stopping or self._due(step, settings.checkpoint_every, settings.keep_every)
                # Metrics are read one step late, so that the devices always have work queued.
                while len(running) > (0 if validating or saving else 1):
                    self._finish_step(running.popleft(), tracker, state, validating and not running)
                if (saving or self._ended) and self._healthy(state):
                    # A restart never logs the steps before its checkpoint again.
                    tracker.upload("metrics.jsonl")
                    self._checkpoints.save(step, state, dataclasses.asdict(progress))
                    self._clock = time.perf_counter()
                if self._ended:
                    break
                if stopping:
                    raise Stopped(f"Stopped at step {step}. Run the same command to resume.")
        return state

    def _due(self, step: int, *intervals: int) -> bool:
        return step == self._steps or any(every and step % every == 0 for every in intervals)

    def _ends_interaction(self, step: int) -> bool:
        return self._job.tuner is not None and step % self._job.tuner.every == 0

    def _tune(self, loss: float) -> dict[str, float]:
        """Sets the knobs for the next interaction, and gives what to log about the last."""
        progress, tuner = self._progress, self._job.tuner
        if tuner is None or not math.isfinite(loss):
            return {}
        # Hosts might round differently, and must all play the same arm.
        decided = hosts.from_leader(lambda: tuner.decide(progress.controller, loss))
        progress.controller, knobs, logged = decided
        progress.knobs = progress.knobs | knobs
        return logged

    def _healthy(self, state: TrainState) -> bool:
        """False while updates fail for another reason than a loss scale that is too high."""
        scale = state.loss_scale
        return not self._progress.bad_steps or (scale.dynamic and float(scale.value) > 1)

    def _finish_step(
        self, metrics: Metrics, tracker: Tracker, state: TrainState, validating: bool
    ) -> None:
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        progress, window, now = self._progress, self._window, time.perf_counter()
        finite = math.isfinite(values["loss"]) and math.isfinite(values["grad_norm"])
        progress.bad_steps = 0 if finite else progress.bad_steps + 1
        progress.step += 1
        window.steps += 1
        for tally in (progress, window):
            tally.tokens += values["tokens"]
            tally.seconds += now - self._clock
        self._clock = now
        speed, step_seconds = window.tokens / window.seconds, window.seconds / window.steps
        tracker.advance(progress.step, values["loss"], speed, step_seconds)

        valid, tuned = {}, dict(progress.knobs) if self._job.tuner else {}
        if validating:
            valid = self._validate(state)
            tuned |= self._tune(valid["loss"]) if self._ends_interaction(progress.step) else {}
            self._clock = time.perf_counter()
        if validating or self._due(progress.step, self._settings.log_every):
            line = {"step": progress.step, **values}
            line |= {
                "learning_rate": float(self._trainer.schedule(progress.step - 1)),
                "tokens": progress.tokens,
                "tokens_per_second": speed,
                "seconds": progress.seconds,
                "data_wait": window.waited / window.seconds,
            }
            line |= {f"valid_{name}": value for name, value in valid.items()}
            tracker.write(line | tuned, step_seconds)
            self._window = _Window()
        self._check_finite(state, valid.get("loss", 0.0))

    def _validate(self, state: TrainState) -> dict[str, float]:
        """Also keeps a task's best model. The loss decides between equals."""
        valid, description = self._job.validate(self._trainer, state.params)
        progress, name = self._progress, self._job.metric
        if name and math.isfinite(valid["loss"]):
            best = progress.best
            if best is None or (valid[name], -valid["loss"]) > (best[name], -best["loss"]):
                self._write_model(state, description or self._job.description)
                progress.best, progress.stale = {"step": progress.step} | valid, 0
            else:
                progress.stale += 1
        return valid

    def _check_finite(self, state: TrainState, valid_loss: float) -> None:
        progress = self._progress
        ended_badly = progress.step == self._steps and not self._healthy(state)
        if progress.bad_steps >= _MOST_BAD_STEPS or ended_badly or not math.isfinite(valid_loss):
            first = progress.step - max(progress.bad_steps - 1, 0)
            raise Diverged(
                f"The loss or its gradient has been NaN or infinite since step {first}. Earlier "
                "checkpoints are kept. Try a lower optimizer.learning_rate."
            )

"""The one loop that trains any problem."""

import collections
import contextlib
import dataclasses
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import grain
import jax
import numpy as np

from clozejax.corpus.batches import Batches
from clozejax.devices import hosts
from clozejax.devices.mesh import local_rows, put_batch
from clozejax.errors import Diverged, Stopped
from clozejax.layers.architecture import Params
from clozejax.text.template import Row
from clozejax.training.step import Metrics, Trainer, TrainState
from clozejax.training.tuning.masking import MaskingTuner

log = logging.getLogger(__name__)

# More than a float16 loss scale needs to fall from its start to 1.
_MOST_BAD_STEPS = 20


class Validation(NamedTuple):
    metrics: dict[str, float]
    """`loss`, and any others."""
    found: Any = None
    """Whatever else goes with the model, if this one is kept."""


@dataclasses.dataclass(frozen=True)
class LoopConfig:
    """An interval of 0 means the last step only."""

    steps: int
    log_every: int = 0
    eval_every: int = 0
    save_every: tuple[int, ...] = ()
    metric: str | None = None
    """What a validation must gain in, for a run with `patience` to go on."""
    patience: int = 0
    validate_first: bool = False


def gains(metric: str, valid: dict[str, float], best: dict[str, float] | None) -> bool:
    """The loss decides between equals."""
    return best is None or (valid[metric], -valid["loss"]) > (best[metric], -best["loss"])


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
    """The step of the best validation after the start, and its metrics."""
    stale: int = 0
    """Validations since then."""
    start: dict[str, float] | None = None
    """The validation before the first step."""


class Journal(Protocol):
    """Where a run's numbers and states go."""

    def trace(self, step: int) -> None:
        """Comes before each step."""

    def advance(self, step: int, loss: float, speed: float, step_seconds: float) -> None:
        """Comes after each."""

    def write(self, line: dict[str, Any], step_seconds: float) -> None: ...

    def save(self, state: TrainState, progress: Progress) -> None: ...

    def offer(self, params: Params, step: int, validation: Validation) -> None:
        """Keeps the model if it is the best so far."""


@dataclasses.dataclass
class _Window:
    """Training since the last logged line, without validation and saving."""

    tokens: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    flops: int = 0


def usual_seconds(steps: Sequence[float]) -> float:
    """The mean time of steps, without those that compiled: each new row length makes one."""
    most = 16 * statistics.median_low(steps)
    return statistics.fmean(seconds for seconds in steps if seconds <= most)


@contextlib.contextmanager
def _prefetch(batches: Batches, steps: range, rows: Sequence[int]) -> Iterator[Iterator[Row]]:
    dataset = grain.MapDataset.range(steps.start, steps.stop).map(lambda s: batches.at(s, rows))
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
    with contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
        yield iterator


def fit(
    trainer: Trainer,
    batches: Batches,
    validate: Callable[[Trainer, Params], Validation],
    schedule: LoopConfig,
    journal: Journal,
    state: TrainState,
    progress: Progress,
    *,
    tuner: MaskingTuner | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> TrainState:
    """Trains from `state` to the end, and keeps `progress` up to date.

    Once `stop` is true, it saves and raises `Stopped`.
    """
    loop = _Loop(trainer, validate, schedule, journal, progress, tuner)
    return state if loop.ended else loop.train(state, batches, stop)


@dataclasses.dataclass
class _Loop:
    _trainer: Trainer
    _validator: Callable[[Trainer, Params], Validation]
    _schedule: LoopConfig
    _journal: Journal
    _progress: Progress
    _tuner: MaskingTuner | None
    _window: _Window = dataclasses.field(default_factory=_Window)
    _clock: float = 0.0
    _recent: list[float] = dataclasses.field(default_factory=list)
    """The seconds of the last few steps."""

    @property
    def ended(self) -> bool:
        progress, schedule = self._progress, self._schedule
        return progress.step >= schedule.steps or 0 < schedule.patience <= progress.stale

    def _begin(self, state: TrainState) -> None:
        validation = self._validator(self._trainer, state.params)
        valid = validation.metrics
        self._tune(valid["loss"])
        if self._schedule.validate_first and all(map(math.isfinite, valid.values())):
            self._progress.start = valid
            if self._schedule.metric:
                self._journal.offer(state.params, 0, validation)
            log.info("  ".join(["step 0", *(f"valid_{k} {x:.4f}" for k, x in valid.items())]))

    def train(self, state: TrainState, batches: Batches, stop: Callable[[], bool]) -> TrainState:
        trainer, schedule, progress = self._trainer, self._schedule, self._progress
        steps = range(progress.step, schedule.steps)
        running: collections.deque[tuple[Metrics, int]] = collections.deque()
        if not progress.step and (self._tuner or schedule.validate_first):
            self._begin(state)
        self._clock = time.perf_counter()
        with _prefetch(batches, steps, local_rows(trainer.mesh, trainer.batch_size)) as data:
            for done in steps:
                self._journal.trace(done + 1)
                asked = time.perf_counter()
                batch = put_batch(trainer.mesh, next(data))
                self._window.waited += time.perf_counter() - asked
                rate, seed = trainer.schedule(done), np.uint32(trainer.seed)
                state, metrics = trainer.update(state, batch, progress.knobs, seed, rate)
                running.append((metrics, batch["tokens"].shape[-1]))

                step, stopping = done + 1, stop()
                validating = self._due(step, schedule.eval_every) or self._ends_interaction(step)
                saving = stopping or self._due(step, *schedule.save_every)
                # Metrics are read one step late, so that the devices always have work queued.
                while len(running) > (0 if validating or saving else 1):
                    self._finish_step(*running.popleft(), state, validating and not running)
                if (saving or self.ended) and self._healthy(state):
                    self._journal.save(state, progress)
                    self._clock = time.perf_counter()
                if self.ended:
                    break
                if stopping:
                    raise Stopped(f"Stopped at step {step}. Run it again to resume.")
        return state

    def _due(self, step: int, *intervals: int) -> bool:
        last = step == self._schedule.steps
        return last or any(every and step % every == 0 for every in intervals)

    def _ends_interaction(self, step: int) -> bool:
        return self._tuner is not None and step % self._tuner.every == 0

    def _tune(self, loss: float) -> dict[str, float]:
        """Sets the knobs for the next interaction, and gives what to log about the last."""
        progress, tuner = self._progress, self._tuner
        if tuner is None or not math.isfinite(loss):
            return {}
        # Hosts might round differently, and must all play the same arm.
        decided = hosts.from_leader(lambda: tuner.decide(progress.controller, loss))
        progress.controller, hparams, logged = decided
        progress.knobs = progress.knobs | hparams
        return logged

    def _healthy(self, state: TrainState) -> bool:
        """False while updates fail for another reason than a loss scale that is too high."""
        scale = state.loss_scale
        return not self._progress.bad_steps or (scale.dynamic and float(scale.value) > 1)

    def _finish_step(
        self, metrics: Metrics, length: int, state: TrainState, validating: bool
    ) -> None:
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        progress, window, now = self._progress, self._window, time.perf_counter()
        finite = math.isfinite(values["loss"]) and math.isfinite(values["grad_norm"])
        progress.bad_steps = 0 if finite else progress.bad_steps + 1
        progress.step += 1
        for tally in (progress, window):
            tally.tokens += values["tokens"]
            tally.seconds += now - self._clock
        window.flops += values["tokens"] * self._trainer.problem.flops_per_token(length)
        self._recent, self._clock = [*self._recent[-49:], now - self._clock], now
        speed, step_seconds = window.tokens / window.seconds, usual_seconds(self._recent)
        self._journal.advance(progress.step, values["loss"], speed, step_seconds)

        valid, tuned = {}, dict(progress.knobs) if self._tuner else {}
        if validating:
            valid = self._validate(state)
            tuned |= self._tune(valid["loss"]) if self._ends_interaction(progress.step) else {}
            self._clock = time.perf_counter()
        if validating or self._due(progress.step, self._schedule.log_every):
            line = {"step": progress.step, **values}
            line |= {
                "learning_rate": float(self._trainer.schedule(progress.step - 1)),
                "tokens": progress.tokens,
                "tokens_per_second": speed,
                "seconds": progress.seconds,
                "data_wait": window.waited / window.seconds,
            }
            if peak := self._trainer.peak_flops:
                line["mfu"] = window.flops / window.seconds / peak
            line |= {f"valid_{name}": value for name, value in valid.items()}
            self._journal.write(line | tuned, step_seconds)
            self._window = _Window()
        self._check_finite(state, valid.get("loss", 0.0))

    def _validate(self, state: TrainState) -> dict[str, float]:
        validation = self._validator(self._trainer, state.params)
        valid, progress, name = validation.metrics, self._progress, self._schedule.metric
        if name and math.isfinite(valid["loss"]):
            self._journal.offer(state.params, progress.step, validation)
            progress.stale += 1
            if gains(name, valid, progress.best):
                progress.best, progress.stale = {"step": progress.step} | valid, 0
        return valid

    def _check_finite(self, state: TrainState, valid_loss: float) -> None:
        progress = self._progress
        ended_badly = progress.step == self._schedule.steps and not self._healthy(state)
        if progress.bad_steps >= _MOST_BAD_STEPS or ended_badly or not math.isfinite(valid_loss):
            first = progress.step - max(progress.bad_steps - 1, 0)
            raise Diverged(
                f"The loss or its gradient has been NaN or infinite since step {first}. Earlier "
                "checkpoints are kept. Try a lower optimizer.learning_rate."
            )

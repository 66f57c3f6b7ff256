"""The training loop, which trains any problem and knows no config file and no path."""

import collections
import contextlib
import dataclasses
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import grain
import jax
import numpy as np

from clozejax.corpus.batches import Batches
from clozejax.devices import hosts
from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.errors import Diverged, Stopped
from clozejax.layers.architecture import Params
from clozejax.text.template import Row
from clozejax.training.step import Metrics, Trainer, TrainState
from clozejax.training.tuning.masking import MaskingTuner

if TYPE_CHECKING:
    from clozejax.tasks.settings import TaskSettings

log = logging.getLogger(__name__)

# More than a float16 loss scale needs to fall from its start to 1.
_MAX_BAD_STEPS = 20
# If a new schedule would multiply the learning rate by more than this at once, it warms up again.
_LARGEST_JUMP = 1.1


class Validation(NamedTuple):
    """The result of one pass over the validation data."""

    metrics: dict[str, float]
    """`loss`, and any others."""
    settings: "TaskSettings | None" = None
    """A task's settings, with what the validation data decides, such as a threshold."""
    error_analysis: dict[str, Any] | None = None
    """What the report shows of a task's mistakes."""
    evaluations: Mapping[str, float] = {}
    """Figures that are only logged, by name."""


@dataclasses.dataclass(frozen=True)
class LoopConfig:
    """How long to train, and how often to log, validate and save. 0 means the last step only."""

    steps: int
    log_every: int = 0
    eval_every: int = 0
    save_every: tuple[int, ...] = ()
    patience: int = 0
    """The number of validations without improvement that stops the run. 0 never stops it."""
    validate_first: bool = False
    warmup_steps: int = 0
    """How long the learning rate takes to rise again, if it has to."""


@dataclasses.dataclass
class Progress:
    """The host's part of a run's state. It is checkpointed with the devices' part."""

    knobs: dict[str, float]
    """The problem's current hyperparameters, which a tuner may change."""
    controller: dict[str, Any] | None = None
    """The tuner's state."""
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    bad_steps: int = 0
    """The number of consecutive updates that were skipped because they were not finite."""
    best: dict[str, float] | None = None
    """The step and the metrics of the best validation after step 0, for early stopping.
    `Callbacks.on_validation` sets this and `stale`."""
    stale: int = 0
    """The number of validations since the best one."""
    start: dict[str, float] | None = None
    """The validation before the first step."""
    skipped_updates: int = 0
    """The number of updates so far that were skipped because they were not finite."""
    loss_sum: float = 0.0
    loss_count: int = 0
    max_loss: float | None = None
    """These three are of the finite losses since the last logged line."""
    next_learning_rate: float | None = None
    """The learning rate that the schedule had for the next step, when this was saved."""
    rewarming: list[float] | None = None
    """For a second warm-up: its first step, its number of steps, and the rate that it starts at."""


class Callbacks(Protocol):
    """What the loop calls to report its metrics and to save its state."""

    def trace(self, step: int) -> None:
        """Is called before each step, and may start or stop the profiler."""

    def advance(self, step: int, loss: float, speed: float, step_seconds: float) -> None:
        """Is called after each step, to show progress. `speed` is in tokens per second."""

    def write(self, line: dict[str, Any], step_seconds: float) -> None:
        """Logs one line of metrics."""

    def save(self, state: TrainState, progress: Progress) -> None:
        """Saves a checkpoint."""

    def on_validation(self, params: Params, progress: Progress, validation: Validation) -> None:
        """Is called after each validation with a finite loss, and may keep the model."""


@dataclasses.dataclass
class _SinceLastLog:
    """Totals since the last logged line, without the time for validation and saving."""

    tokens: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    flops: int = 0


def _logged(validation: Validation) -> dict[str, float]:
    """Returns a validation's figures under their names in `metrics.jsonl`."""
    metrics = {f"valid_{name}": value for name, value in validation.metrics.items()}
    return metrics | {f"eval/{name}": value for name, value in validation.evaluations.items()}


def usual_seconds(steps: Sequence[float]) -> float:
    """Returns the mean time of a step, leaving out the slow steps that compiled a new shape."""
    limit = 16 * statistics.median_low(steps)
    return statistics.fmean(seconds for seconds in steps if seconds <= limit)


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
    config: LoopConfig,
    callbacks: Callbacks,
    state: TrainState,
    progress: Progress,
    *,
    tuner: MaskingTuner | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> TrainState:
    """Trains from `state` to the end, and keeps `progress` up to date.

    Once `stop` is true, it saves and raises `Stopped`.
    """
    loop = _Loop(trainer, validate, config, callbacks, progress, tuner)
    return state if loop.ended else loop.train(state, batches, stop)


@dataclasses.dataclass
class _Loop:
    _trainer: Trainer
    _validate_fn: Callable[[Trainer, Params], Validation]
    _config: LoopConfig
    _callbacks: Callbacks
    _progress: Progress
    _tuner: MaskingTuner | None
    _since_log: _SinceLastLog = dataclasses.field(default_factory=_SinceLastLog)
    _clock: float = 0.0
    _recent: list[float] = dataclasses.field(default_factory=list)
    """The durations of the last 50 steps, in seconds."""

    @property
    def ended(self) -> bool:
        progress, config = self._progress, self._config
        return progress.step >= config.steps or 0 < config.patience <= progress.stale

    def _validate_start(self, state: TrainState) -> None:
        validation = self._validate_fn(self._trainer, state.model_params)
        valid = validation.metrics
        self._tune(valid["loss"])
        if self._config.validate_first and all(map(math.isfinite, valid.values())):
            self._progress.start = valid
            self._callbacks.on_validation(state.model_params, self._progress, validation)
            log.info(
                "  ".join(["step 0", *(f"{k} {x:.4f}" for k, x in _logged(validation).items())])
            )

    def train(self, state: TrainState, batches: Batches, stop: Callable[[], bool]) -> TrainState:
        trainer, config, progress = self._trainer, self._config, self._progress
        steps = range(progress.step, config.steps)
        in_flight: collections.deque[tuple[Metrics, int]] = collections.deque()
        if not progress.step and (self._tuner or config.validate_first):
            self._validate_start(state)
        self._warm_up_again_if_needed()
        self._clock = time.perf_counter()
        with _prefetch(
            batches, steps, local_batch_indices(trainer.mesh, trainer.batch_size)
        ) as data:
            for done in steps:
                self._callbacks.trace(done + 1)
                wait_start = time.perf_counter()
                batch = put_batch(trainer.mesh, next(data))
                self._since_log.waited += time.perf_counter() - wait_start
                learning_rate, seed = self._learning_rate(done), np.uint32(trainer.seed)
                state, metrics = trainer.update(state, batch, progress.knobs, seed, learning_rate)
                step, stopping = done + 1, stop()
                validating = self._is_due(step, config.eval_every) or self._ends_interaction(step)
                if validating or self._is_due(step, config.log_every):
                    metrics["param_norm"] = trainer.param_norm(state.params)
                in_flight.append((metrics, batch["tokens"].shape[-1]))
                saving = stopping or self._is_due(step, *config.save_every)
                # Metrics are read one step late, so that the devices always have work queued.
                while len(in_flight) > (0 if validating or saving else 1):
                    self._finish_step(*in_flight.popleft(), state, validating and not in_flight)
                if (saving or self.ended) and self._is_healthy(state):
                    progress.next_learning_rate = float(self._learning_rate(step))
                    self._callbacks.save(state, progress)
                    self._clock = time.perf_counter()
                if self.ended:
                    break
                if stopping:
                    raise Stopped(f"Stopped at step {step}. Run it again to resume.")
        return state

    def _learning_rate(self, done: int) -> np.float32:
        """Returns the learning rate of the update that follows `done` steps."""
        scheduled = self._trainer.schedule(done)
        first, steps, start_rate = self._progress.rewarming or (0, 0, 0)
        if done + 1 >= first + steps:
            return scheduled
        return np.float32(start_rate + (scheduled - start_rate) * (done + 1 - first) / steps)

    def _warm_up_again_if_needed(self) -> None:
        """Keeps the learning rate from jumping when a run is made longer, or is branched."""
        progress, before = self._progress, self._progress.next_learning_rate
        if before is None or (now := self._learning_rate(progress.step)) <= _LARGEST_JUMP * before:
            return
        left = self._config.steps - progress.step
        steps = max(min(self._config.warmup_steps or left // 10, left // 2), 1)
        progress.rewarming = [progress.step, steps, before]
        log.info(
            "The learning rate would jump from %.3g to %.3g, so it warms up again over %d steps.",
            before,
            now,
            steps,
        )

    def _is_due(self, step: int, *intervals: int) -> bool:
        last = step == self._config.steps
        return last or any(every and step % every == 0 for every in intervals)

    def _ends_interaction(self, step: int) -> bool:
        """Says whether the tuner makes a decision after this step."""
        return self._tuner is not None and step % self._tuner.every == 0

    def _tune(self, loss: float) -> dict[str, float]:
        """Lets the tuner choose the next hyperparameters, and returns the metrics to log."""
        progress, tuner = self._progress, self._tuner
        if tuner is None or not math.isfinite(loss):
            return {}
        # Hosts might round differently, and must all play the same arm.
        decision = hosts.from_leader(lambda: tuner.decide(progress.controller, loss))
        progress.controller, hparams, logged = decision
        progress.knobs = progress.knobs | hparams
        return logged

    def _is_healthy(self, state: TrainState) -> bool:
        """Is false while updates are not finite, unless a high loss scale may be the cause."""
        scale = state.loss_scale
        return not self._progress.bad_steps or (scale.dynamic and float(scale.value) > 1)

    def _finish_step(
        self, metrics: Metrics, length: int, state: TrainState, validating: bool
    ) -> None:
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        progress, since_log, now = self._progress, self._since_log, time.perf_counter()
        finite = math.isfinite(values["loss"]) and math.isfinite(values["grad_norm"])
        progress.bad_steps = 0 if finite else progress.bad_steps + 1
        progress.step += 1
        if not finite:
            progress.skipped_updates += 1
        if math.isfinite(loss := values["loss"]):
            progress.loss_sum, progress.loss_count = (
                progress.loss_sum + loss,
                progress.loss_count + 1,
            )
            progress.max_loss = loss if progress.max_loss is None else max(progress.max_loss, loss)
        for counter in (progress, since_log):
            counter.tokens += values["tokens"]
            counter.seconds += now - self._clock
        since_log.flops += values["tokens"] * self._trainer.problem.flops_per_token(length)
        self._recent, self._clock = [*self._recent[-49:], now - self._clock], now
        speed, step_seconds = since_log.tokens / since_log.seconds, usual_seconds(self._recent)
        self._callbacks.advance(progress.step, values["loss"], speed, step_seconds)

        validation = Validation({})
        tuned = dict(progress.knobs) if self._tuner else {}
        if validating:
            validation = self._validate(state)
            if self._ends_interaction(progress.step):
                tuned |= self._tune(validation.metrics["loss"])
            self._clock = time.perf_counter()
        if validating or self._is_due(progress.step, self._config.log_every):
            line = {"step": progress.step, **values}
            line |= {
                "mean_loss": progress.loss_sum / (progress.loss_count or math.nan),
                "max_loss": math.nan if progress.max_loss is None else progress.max_loss,
                "skipped_updates": progress.skipped_updates,
                "learning_rate": float(self._learning_rate(progress.step - 1)),
                "tokens": progress.tokens,
                "tokens_per_second": speed,
                "seconds": progress.seconds,
                "data_wait": since_log.waited / since_log.seconds,
            }
            if peak := self._trainer.peak_flops:
                line["mfu"] = since_log.flops / since_log.seconds / peak
            self._callbacks.write(line | _logged(validation) | tuned, step_seconds)
            self._since_log = _SinceLastLog()
            progress.loss_sum, progress.loss_count, progress.max_loss = 0.0, 0, None
        self._check_finite(state, validation.metrics.get("loss", 0.0))

    def _validate(self, state: TrainState) -> Validation:
        validation = self._validate_fn(self._trainer, state.model_params)
        if math.isfinite(validation.metrics["loss"]):
            self._callbacks.on_validation(state.model_params, self._progress, validation)
        return validation

    def _check_finite(self, state: TrainState, valid_loss: float) -> None:
        progress = self._progress
        ended_badly = progress.step == self._config.steps and not self._is_healthy(state)
        if progress.bad_steps >= _MAX_BAD_STEPS or ended_badly or not math.isfinite(valid_loss):
            first = progress.step - max(progress.bad_steps - 1, 0)
            raise Diverged(
                f"The loss or its gradient has been NaN or infinite since step {first}. Earlier "
                "checkpoints are kept. Try a lower optimizer.learning_rate."
            )

"""Measures a classifier on all its examples, each by a model that was trained without it."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
import threadpoolctl

from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.errors import Diverged, Stopped
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.dropout import Seeds
from clozejax.model.predicting import Predictor, by_example
from clozejax.model.runner import MeshRunner
from clozejax.runs.starting_model import match_pretrained
from clozejax.runs.task_batches import TaskBatches
from clozejax.store.saved import SavedModel
from clozejax.tasks.classify.calibration import calibrate
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.classify.logistic import LinearFit, fit_linear_head
from clozejax.tasks.classify.metrics import ClassifyMetrics
from clozejax.tasks.classify.task import Classify
from clozejax.tasks.hold_out import folds
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.task import Outputs
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# More folds train on more of the rows, and so understate the final model less. They take longer.
_LINEAR_FOLDS, _FINE_TUNED_FOLDS = 10, 4


class _Features(Classify):
    """Gives what the head would read, in place of its logits."""

    def logits(self, params: Params, batch: Batch, seeds_B: Seeds = None) -> jax.Array:
        return self.features(params, batch, None).pooled.astype("float32")


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A classifier's training examples, with the model that it starts from."""

    task: Classify
    start: SavedModel
    reader: AnyReader
    examples: Sequence[ClassExample]
    batches: TaskBatches
    example_of_instance: np.ndarray
    """These two are of the run's training data, which is all the examples if it cross-validates."""

    def starting_params(self, trainer: Trainer) -> Params:
        """Returns the pretrained weights, as `Trainer.init` takes them."""
        return match_pretrained(trainer.abstract_state.params, self.start.params)

    def _outputs(
        self, task: Classify, trainer: Trainer, params: Params, rows: Sequence[int] | np.ndarray
    ) -> list[Outputs]:
        per_device = max(self.batches.batch_size // (trainer.accumulate * trainer.mesh.size), 1)
        fused = task.encoder.execution.kernel is not None
        runner = MeshRunner(
            task.template, task.settings.max_length, per_device, params, trainer.mesh, fused
        )
        return Predictor(task, self.start.tokenizer, runner).outputs(
            [self.examples[row] for row in rows]
        )

    def fit_linear(
        self, trainer: Trainer, params: Params, head: str
    ) -> tuple[LinearFit, Validation]:
        """Computes the features of `head` once, fits them, and cross-validates that."""
        task, rows = self.task, range(len(self.examples))
        settings = dataclasses.replace(task.settings, head=head, frozen=True)
        outputs = self._outputs(
            _Features(task.encoder, task.template, settings), trainer, params, rows
        )
        instances, features = zip(*(pair for pairs in outputs for pair in pairs), strict=True)
        owners = np.array([instance.example for instance in instances])
        fold_of = folds(self.reader, self.examples, _LINEAR_FOLDS)
        flags = task.flags(self.examples)[owners]
        # NumPy and SciPy each have BLAS threads, which spin while the other's work.
        with threadpoolctl.threadpool_limits(1, "blas"):
            fit = fit_linear_head(
                np.array(features), flags, fold_of[owners], settings.multi_label, task.class_weights
            )
        outputs = by_example(instances, len(rows), enumerate(fit.held_out_logits_NC))
        logits = {row: task.join_windows(outputs[row]) for row in rows if fold_of[row] >= 0}
        return fit, self._measure(logits, _LINEAR_FOLDS) if logits else Validation({})

    def _fine_tune(
        self, trainer: Trainer, batches: TaskBatches, stop: Callable[[], bool]
    ) -> Params:
        """Repeats the run on other batches, for as many epochs, and writes nothing."""
        state, seed = trainer.init(self.starting_params(trainer)), np.uint32(trainer.seed)
        rows = local_batch_indices(trainer.mesh, trainer.batch_size)
        steps = math.ceil(trainer.steps * batches.steps_per_epoch / self.batches.steps_per_epoch)
        for step in range(steps):
            batch = put_batch(trainer.mesh, batches.at(step, rows))
            learning_rate = trainer.schedule(step * trainer.steps // steps)
            state, metrics = trainer.update(state, batch, {}, seed, learning_rate)
            loss = float(metrics["loss"])
            if stop():
                raise Stopped("Stopped during cross-validation. Run it again to resume.")
        if not math.isfinite(loss):
            raise Diverged(
                "The loss became NaN or infinite in cross-validation. Try a lower "
                "optimizer.learning_rate."
            )
        return state.model_params

    def cross_validate(self, trainer: Trainer, stop: Callable[[], bool]) -> Validation:
        """Measures each row by a model that was fine-tuned without its fold."""
        fold_of = folds(self.reader, self.examples, _FINE_TUNED_FOLDS)
        logits: dict[int, np.ndarray] = {}
        for fold in range(count := fold_of.max() + 1):
            log.info("Cross-validating: fold %d of %d.", fold + 1, count)
            others = np.flatnonzero(fold_of[self.example_of_instance] != fold).tolist()
            held_out = np.flatnonzero(fold_of == fold).tolist()
            params = self._fine_tune(trainer, self.batches.subset(others), stop)
            outputs = self._outputs(self.task, trainer, params, held_out)
            logits |= dict(zip(held_out, map(self.task.join_windows, outputs), strict=True))
        return self._measure(logits, _FINE_TUNED_FOLDS)

    def _measure(self, held_out_logits: dict[int, np.ndarray], fold_count: int) -> Validation:
        """Returns the figures of these rows, with the temperature that calibrates them."""
        examples = [self.examples[row] for row in held_out_logits]
        logits_NC, settings = np.array(list(held_out_logits.values())), self.task.settings
        temperature, loss = calibrate(logits_NC, self.task.flags(examples), settings.multi_label)
        if not self.task.class_weights:
            settings = dataclasses.replace(settings, temperature=temperature)
        task = dataclasses.replace(self.task, settings=settings)
        metrics = ClassifyMetrics(task, fold_count)
        predictions = list(map(metrics.of_logits, logits_NC))
        report = metrics.compute(examples, predictions)
        analysis = metrics.error_analysis(examples, predictions) | {
            "cross_validated": True,
            "doubtful_labels": metrics.doubtful_labels(examples, logits_NC),
        }
        figures = {name: report[name] for name in metrics.names_for(examples)}
        return Validation({"loss": loss} | figures, settings, analysis)

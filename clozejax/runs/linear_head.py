"""The two uses of a linear head on frozen features: as a run's whole model, and to check labels."""

import logging
import time

import jax

from clozejax.devices.mesh import to_global_array
from clozejax.disk.json_text import JsonObject
from clozejax.runs.callbacks import RunCallbacks
from clozejax.runs.finetuning import FineTuningValidator
from clozejax.runs.setup import TrainSetup
from clozejax.tasks.hold_out import can_cross_validate
from clozejax.tasks.metrics import MOST_LOGITS
from clozejax.training.loop import Progress, Validation
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# Checking the labels takes about a third of an epoch, which must be a small part of the run.
_FEWEST_EPOCHS_TO_CHECK, _MOST_EXAMPLES_TO_CHECK = 3, 20_000


def fit_linear_head(setup: TrainSetup, trainer: Trainer, callbacks: RunCallbacks) -> None:
    """Does the whole work of a run that has no steps, and logs its result as step 0."""
    validator, sheet, began = setup.validator, setup.sheet, time.perf_counter()
    assert isinstance(validator, FineTuningValidator) and sheet
    log.info("Computing each example's features once, and fitting a linear head to them.")
    params = trainer.init(sheet.starting_params(trainer)).params
    fit, validation = sheet.fit_linear(trainer, params, sheet.task.settings.head)
    head = {"classifier": {"kernel": fit.kernel_DC, "bias": fit.bias_C}}
    params["head"] = jax.tree.map(
        lambda x, old: to_global_array(x, old.sharding), head, params["head"]
    )
    if validator.held_out:
        doubts = (validation.error_analysis or {}).get("doubtful_labels", [])
        metrics, settings, analysis = validator.held_out(trainer.mesh, params, validation.settings)
        validation = Validation(metrics, settings, analysis | {"doubtful_labels": doubts})
    callbacks.on_validation(params, Progress({}), validation)
    line = {
        "step": 0,
        "loss": fit.loss,
        "learning_rate": 0.0,
        "seconds": time.perf_counter() - began,
    }
    callbacks.write(line | {f"valid_{name}": x for name, x in validation.metrics.items()}, 0.0)


def with_doubtful_labels(
    review: JsonObject | None, setup: TrainSetup, trainer: Trainer
) -> JsonObject | None:
    """Adds to a fine-tuned classifier's review the rows whose label is probably wrong.

    That model has learnt its rows by heart, so they are judged on the starting model's features.
    """
    sheet = setup.sheet
    if not (review and sheet and sheet.start.params) or "doubtful_labels" in review:
        return review
    examples = sheet.examples
    if (
        setup.steps < _FEWEST_EPOCHS_TO_CHECK * setup.batches.steps_per_epoch
        or len(examples) > _MOST_EXAMPLES_TO_CHECK
        or len(examples) * sheet.task.num_outputs > MOST_LOGITS
        # Frozen features say little about how two texts relate.
        or sheet.task.num_texts > 1
        or not can_cross_validate(sheet.reader, examples)
    ):
        return review
    log.info("Looking for labels that may be wrong.")
    params = trainer.init(sheet.starting_params(trainer)).params
    analysis = sheet.fit_linear(trainer, params, "normalized")[1].error_analysis or {}
    return review | {"doubtful_labels": analysis["doubtful_labels"]}

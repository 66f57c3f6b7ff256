"""Decides whether a classifier is fine-tuned at all, and whether it can spare rows to hold out."""

import logging
import statistics

from clozejax.errors import config_key, require
from clozejax.spec.keys import LENGTH_KEYS, RunSpec
from clozejax.store.saved import ModelConfig
from clozejax.tasks.data import TaskData
from clozejax.tasks.hold_out import can_cross_validate
from clozejax.tasks.metrics import MOST_LOGITS
from clozejax.tasks.reader import Example

log = logging.getLogger(__name__)

# With fewer examples of each label, fine-tuning gains little on a sentence model's own vectors.
_EXAMPLES_TO_FINE_TUNE = 50
# A figure from fewer rows has an interval of over ±0.1.
_FEWEST_HELD_OUT = 30
_STEP_KEYS = LENGTH_KEYS | {
    f"train.{name}" for name in ("patience", "eval_every", "checkpoint_every", "keep_every")
}


def _asks_for_steps(spec: RunSpec) -> bool:
    """Says whether the config has a setting that only an ordinary run of steps can follow."""
    chosen = spec.set_by_user | spec.set_by_preset
    return bool(chosen & _STEP_KEYS) or any(name.startswith("optimizer.") for name in chosen)


def _is_enough_frozen(spec: RunSpec, start: ModelConfig, data: TaskData[Example]) -> bool:
    """Says whether fine-tuning is unlikely to gain on a linear head.

    That needs a model which was trained to give a vector for a text. Others often gain from
    fine-tuning even on eight examples of each label, and a pair has no such vector.
    """
    return (
        start.pooling is not None
        and not (start.task and start.task.name == spec.task.name and not start.task.frozen)
        and spec.task.head in ("auto", "mean", "normalized")
        and len(data.train[0].texts) == 1
        and statistics.mean(data.reader.label_counts(data.train).values()) < _EXAMPLES_TO_FINE_TUNE
    )


def with_method(spec: RunSpec, start: ModelConfig, data: TaskData[Example]) -> RunSpec:
    """Returns a new run's spec with `task.frozen` decided.

    If only a linear head is to be fitted, `train.epochs` becomes 0. If the run is to be measured by
    cross-validation, `data.hold_out` does.
    """
    frozen, examples, reader = spec.task.frozen, data.train, data.reader
    if spec.task.name != "classify":
        return spec.changed({"task.frozen": bool(frozen)})
    labels = len(reader.label_counts(examples))
    is_ours_to_choose = not _asks_for_steps(spec) and can_cross_validate(reader, examples)
    fits_linear_head = spec.train.epochs == 0 or (
        is_ours_to_choose
        and len(examples) * labels <= MOST_LOGITS
        and (_is_enough_frozen(spec, start, data) if frozen is None else frozen)
    )
    if fits_linear_head:
        require(frozen is not False, "train.epochs=0 fits only the head, and task.frozen is false.")
        if frozen is None and is_ours_to_choose:
            log.info(
                "There are few examples of each label, so only the head is trained, by logistic "
                f"regression. To train the whole model, set {config_key('task.frozen')}=false."
            )
        head = "normalized" if spec.task.head == "auto" else spec.task.head
        changes = {"task.frozen": True, "task.head": head, "train.epochs": 0}
        return spec.changed(dict.fromkeys(LENGTH_KEYS) | changes)
    spec = spec.changed({"task.frozen": bool(frozen)})
    cross_validates = (
        is_ours_to_choose
        and not data.valid
        and "data.hold_out" not in spec.set_by_user
        and spec.data.hold_out * len(examples) < _FEWEST_HELD_OUT
    )
    return spec.changed({"data.hold_out": 0}) if cross_validates else spec

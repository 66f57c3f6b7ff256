"""Decides a run's peak learning rate, and that of its head."""

import logging
import math
import re
from typing import NamedTuple

import jax
import numpy as np

from clozejax.devices.mesh import path_name
from clozejax.layers.architecture import Params
from clozejax.objectives import OBJECTIVES
from clozejax.spec.keys import RunSpec
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings

log = logging.getLogger(__name__)

NEW_WEIGHTS_LEARNING_RATE = 1e-3
"""The default for weights that start untrained: a new model, or a task's head."""
# The relative change of a trained layer's output that one step should make.
_RELATIVE_STEP = 0.02


class LearningRates(NamedTuple):
    peak: float
    head: float | None = None


def _rounded(learning_rate: float) -> float:
    return float(f"{learning_rate:.2g}")


def choose_learning_rates(spec: RunSpec, suggested: LearningRates | None = None) -> RunSpec:
    """Returns the spec with its learning rates. The peak is the first of these that exists:

    1. With `init_from`, `adapt_rate`. The user's `learning_rate` overrides a preset's `adapt_rate`.
    2. `learning_rate`.
    3. With a frozen encoder, `head_rate`, since only the head learns.
    4. If all the weights that learn are new, `NEW_WEIGHTS_LEARNING_RATE`.
    5. The `suggested` one, whose `head` then replaces a preset's `head_rate`.

    Only the last needs the starting model. `resolve` calls this without it, and the set-up with it.
    """
    optimizer, set_by_user = spec.optimizer, spec.set_by_user
    peak, head, adapt = optimizer.learning_rate, optimizer.head_rate, optimizer.adapt_rate
    user_set_peak = peak is not None and "optimizer.learning_rate" in set_by_user
    if user_set_peak and "optimizer.adapt_rate" not in set_by_user:
        adapt = None
    if spec.init_from and adapt is not None:
        if adapt != peak:
            log.info("With init_from, the peak rate is optimizer.adapt_rate: %g.", adapt)
        peak, adapt = adapt, None
    if peak is None:
        if spec.task.frozen:
            peak = head or NEW_WEIGHTS_LEARNING_RATE
        elif spec.pretrains and not spec.starts_from:
            peak = NEW_WEIGHTS_LEARNING_RATE
        elif suggested:
            peak = suggested.peak
            message = f"optimizer.learning_rate is {peak:g}"
            is_presets = head and "optimizer.head_rate" not in set_by_user
            if is_presets and suggested.head and suggested.head != head:
                head = suggested.head
                message += f", and optimizer.head_rate is {head:g}"
            log.info("%s.", message)
    return spec.changed(
        {
            "optimizer.learning_rate": peak,
            "optimizer.head_rate": None if spec.task.frozen else head,
            "optimizer.adapt_rate": adapt,
        }
    )


def user_chose_learning_rate(spec: RunSpec) -> bool:
    """Says whether the user set a key that the peak learning rate may come from."""
    keys = {"optimizer.learning_rate"}
    if spec.init_from:
        keys.add("optimizer.adapt_rate")
    if not spec.pretrains:
        keys.add("optimizer.head_rate")
    return bool(keys & spec.set_by_user)


def suggest_learning_rates(
    spec: RunSpec, params: Params, task: TaskSettings | None
) -> LearningRates:
    """Suggests learning rates for trained weights: higher for large weights and narrow layers.

    An Adam step moves each weight by about the learning rate, and so a layer's output by about
    learning rate × √width ÷ (the weights' size) of itself.
    """
    leaves = jax.tree.leaves_with_path(params)
    kernels = [x for path, x in leaves if re.fullmatch(r"\w+/blocks?/.*kernel", path_name(path))]
    # A plug-in's family may name its layers otherwise.
    kernels = kernels or [x for _, x in leaves if x.ndim > 1]
    size = np.sqrt(sum(np.square(x).sum() for x in kernels) / sum(x.size for x in kernels))
    peak = float(_RELATIVE_STEP * size / spec.model.width**0.5)
    if task is None:
        return LearningRates(_rounded(OBJECTIVES[spec.objective.name].lr_multiplier * peak))
    difficulty = TASKS[task.name].difficulty(task)
    multiplier = TASKS[task.name].defaults.lr_multiplier * math.sqrt(difficulty)
    return LearningRates(
        _rounded(multiplier * peak), _rounded(NEW_WEIGHTS_LEARNING_RATE * difficulty)
    )


def sweep_around(learning_rate: float) -> list[float]:
    """Returns the learning rates that a sweep tries by default."""
    return [_rounded(learning_rate * factor) for factor in (0.5, 1, 2)]

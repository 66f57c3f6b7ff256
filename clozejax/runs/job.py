"""What the loop is given to train, and the model it starts from."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from clozejax.config import DROPOUTS
from clozejax.data.rows import Batches
from clozejax.devices.mesh import (
    axis_sizes,
    build_mesh,
    by_rows,
    path_name,
    per_device,
    whole_rows,
)
from clozejax.devices.precision import compute_dtype
from clozejax.layers.architecture import Architecture, Execution, Params
from clozejax.layers.fused import kernel_for
from clozejax.problems.problem import Problem
from clozejax.store.saved import Description, SavedModel
from clozejax.text.tokenizer import Tokenizer
from clozejax.training.step import Trainer
from clozejax.training.tuning.masking import MaskingTuner

log = logging.getLogger(__name__)

_RELATIVE_STEP = 0.02


class Validation(NamedTuple):
    metrics: dict[str, float]
    """`loss`, and any others."""
    description: Description | None = None
    """The model's, if validation has tuned something in it."""


@dataclasses.dataclass(frozen=True)
class Job:
    problem: Problem
    description: Description
    tokenizer: Tokenizer
    batches: Batches
    validate: Callable[[Trainer, Params], Validation]
    data: dict[str, str]
    """A fingerprint of the contents behind each data key."""
    pretrained: Params | None = None
    tuner: MaskingTuner | None = None
    epochs: float = 1
    """The run's length, if the config has none."""
    metric: str | None = None
    """If set, the model that is kept is the one with the most of this, and not the last."""


def execution_of(config: Any, devices: int = 0) -> Execution:
    """For the devices here or, in a plan, for so many that are not."""
    train, sizes = config.train, axis_sizes(**config.mesh, devices=devices)
    unroll = config.model.layers <= 2 if train.unroll is None else train.unroll
    dtype, shards = compute_dtype(train.precision), sizes["data"] * sizes["fsdp"]
    kernel = kernel_for(dtype) if train.fused_attention else None
    execution = Execution(dtype, train.remat, unroll, train.loss_chunks, shards, kernel=kernel)
    if jax.device_count() == 1 or devices not in (0, jax.device_count()):
        return execution
    mesh = build_mesh(**config.mesh)
    kernel = kernel and dataclasses.replace(kernel, per_device=functools.partial(per_device, mesh))
    return dataclasses.replace(
        execution,
        by_rows=functools.partial(by_rows, mesh),
        whole_rows=functools.partial(whole_rows, mesh),
        kernel=kernel,
    )


def adopt_architecture(config: Any, architecture: Architecture) -> Architecture:
    """Writes an existing model's shape into the config. Only dropout goes the other way."""
    chosen = {name: config.model[name] for name in DROPOUTS if config.model[name] is not None}
    architecture = dataclasses.replace(architecture, **chosen)
    for name in config.model:
        config.model[name] = getattr(architecture, name, config.model[name])
    return architecture


def suited_rate(start: SavedModel) -> float:
    """A peak rate for going on from trained weights: larger for larger weights and narrower layers.

    An Adam step moves each weight by about the rate, and so a layer's output by about
    rate × √width ÷ (the weights' size) of itself.
    """
    leaves = jax.tree.leaves_with_path(start.params)
    kernels = [x for path, x in leaves if re.fullmatch(r"\w+/blocks/.*kernel", path_name(path))]
    size = np.sqrt(sum(np.square(x).sum() for x in kernels) / sum(x.size for x in kernels))
    return float(_RELATIVE_STEP * size / start.description.architecture.width**0.5)


def settle_rate(config: Any, rate: float) -> None:
    if config.optimizer.learning_rate is None:
        config.optimizer.learning_rate = float(f"{rate:.2g}")
        log.info("optimizer.learning_rate is %g.", config.optimizer.learning_rate)


def match_pretrained(wanted: Params, pretrained: Params) -> Params:
    """A tree like `wanted`, with the pretrained arrays where they fit and None elsewhere."""
    known = {path_name(path): array for path, array in jax.tree.leaves_with_path(pretrained)}
    new = []

    def match(path: Any, shape: Any) -> Any:
        array = known.get(path_name(path))
        if array is None or array.shape != shape.shape:
            new.append(path_name(path))
            return None
        return array

    matched = jax.tree.map_with_path(match, wanted)
    log.info("Newly initialised weights: %s.", ", ".join(new) or "none")
    return matched

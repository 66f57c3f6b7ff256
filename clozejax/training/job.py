"""What the loop is given to train, and the model it starts from."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax

from clozejax.config import DROPOUTS
from clozejax.data.rows import Batches
from clozejax.models.architecture import Architecture, Execution, Params
from clozejax.models.precision import compute_dtype
from clozejax.problem import Problem
from clozejax.store.saved import Description
from clozejax.text.tokenizer import Tokenizer
from clozejax.training.mesh import path_name
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

Controller = Callable[[Any, dict[str, float]], tuple[dict[str, float], Any]]
"""`(state, line of metrics) -> (knobs, state)`, called after each validation. Its state starts as
None, and is checkpointed as JSON."""


@dataclasses.dataclass(frozen=True)
class Job:
    problem: Problem
    description: Description
    tokenizer: Tokenizer
    batches: Batches
    validate: Callable[[Trainer, Params], dict[str, float]]
    """Gives `loss`, and any other metrics."""
    data: dict[str, str]
    """A fingerprint of the contents behind each data key."""
    pretrained: Params | None = None
    controller: Controller | None = None


def execution_of(config: Any) -> Execution:
    train = config.train
    return Execution(compute_dtype(train.precision), train.remat, train.unroll, train.loss_chunks)


def adopt_architecture(config: Any, architecture: Architecture) -> Architecture:
    """Writes an existing model's shape into the config. Only dropout goes the other way."""
    chosen = {name: config.model[name] for name in DROPOUTS if config.model[name] is not None}
    architecture = dataclasses.replace(architecture, **chosen)
    for name in config.model:
        config.model[name] = getattr(architecture, name)
    return architecture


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

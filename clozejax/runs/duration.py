"""Tells how long a run will take, before it starts."""

import datetime
import logging
import time

import jax
import numpy as np

from clozejax.corpus.batches import Batches
from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.layers.architecture import Params
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)

# The first compiles, and the second touches fresh memory.
_TRIAL_STEPS = 3


def log_duration(trainer: Trainer, batches: Batches, steps: int, params: Params | None) -> None:
    """Times a step on a state that is thrown away. The run then uses the same compiled program."""
    mesh, state, durations = trainer.mesh, trainer.init(params), []
    batch = put_batch(mesh, batches.at(0, local_batch_indices(mesh, trainer.batch_size)))
    hparams, seed, learning_rate = trainer.problem.hparams, np.uint32(trainer.seed), np.float32(0)
    for _ in range(_TRIAL_STEPS):
        start = time.perf_counter()
        state, _ = jax.block_until_ready(trainer.update(state, batch, hparams, seed, learning_rate))
        durations.append(time.perf_counter() - start)
    duration = datetime.timedelta(seconds=round(steps * min(durations)))
    log.info("At %.2g s each, the steps will take about %s.", min(durations), duration)

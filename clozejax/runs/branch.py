"""Starts a branch from its parent's checkpoint: the weights, the optimiser and the counters."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

from clozejax.devices import hosts
from clozejax.disk.nfs import wait_for
from clozejax.errors import InputError
from clozejax.runs.checkpoint import Checkpoints
from clozejax.spec.branch import parse_resume_from
from clozejax.spec.keys import RunSpec
from clozejax.spec.reading import stored_spec
from clozejax.store.runs import RunRecord, check_has_checkpoint, checkpoint_steps
from clozejax.training.loop import Progress
from clozejax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)


class Parent(NamedTuple):
    """The run that `resume_from` names."""

    path: Path
    step: int
    spec: RunSpec
    record: RunRecord

    def has_data_of(self, spec: RunSpec) -> bool:
        """Says whether a branch reads the same text in the same way."""
        keys = ("data.train", "data.examples", "data.weights")
        return all(spec[name] == self.spec[name] for name in keys)


def find_parent(spec: RunSpec) -> Parent:
    """Returns the parent of a branch. Without a step, it is at its newest checkpoint."""
    path, step = parse_resume_from(spec.resume_from)
    steps = hosts.from_leader(lambda: checkpoint_steps(path))
    check_has_checkpoint(path, step, steps)
    step = steps[-1] if step is None else step
    wait_for(path / "checkpoints" / str(step))
    return Parent(path, step, stored_spec(path), RunRecord.read(path))


def state_from_parent(
    parent: Parent, spec: RunSpec, trainer: Trainer
) -> tuple[TrainState, Progress]:
    """Returns a branch's first state. What its parent lacks, such as an average, starts anew."""
    stored = Checkpoints(parent.path, 0).read(parent.step, trainer.abstract_state)
    if not stored:
        raise InputError(f"{parent.path} has no whole checkpoint at step {parent.step}.")
    log.info("Going on from step %d of %s.", parent.step, parent.path)
    state = stored.state(trainer.abstract_state, trainer.fresh_parts(stored.params))
    progress = dataclasses.replace(Progress(**stored.progress), start=None)
    if (spec.tuner, spec.objective) != (parent.spec.tuner, parent.spec.objective):
        progress.knobs, progress.controller = trainer.problem.hparams, None
    elif spec.tuner.name == "none":
        progress.knobs = trainer.problem.hparams
    return state, progress

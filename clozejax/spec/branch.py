"""Completes the config of a branch: a new run that goes on from a step of its parent."""

import dataclasses
import logging
from pathlib import Path

from clozejax.disk.ownership import is_run, run_at_step
from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, config_key, require
from clozejax.io.find import entries_of, names_of
from clozejax.spec.keys import LENGTH_KEYS, RunSpec, is_of_the_model
from clozejax.spec.reading import stored_spec
from clozejax.spec.restart import MACHINE_KEYS

log = logging.getLogger(__name__)

# The weights and the optimiser's state have their form from these, as from the model's keys.
_FIXED_KEYS = (
    "objective.name",
    "objective.next_sentence",
    "objective.teacher",
    "optimizer.name",
    "optimizer.head_rate",
    "optimizer.layer_decay",
)
_NOT_INHERITED = {"preset", "resume_from", "init_from", "tokenizer.add_words", *MACHINE_KEYS}


def parse_resume_from(name: str) -> tuple[Path, int | None]:
    """Returns the workdir that `RUN@STEP` or `RUN` names, and the step if it has one."""
    if is_run(as_path(name)):
        return as_path(name), None
    if at_step := run_at_step(name):
        return at_step
    raise InputError(
        f"resume_from={name} is neither a run's workdir nor WORKDIR@STEP. Check the path, and that "
        "the run has started. To start from the weights of any other model, use "
        f"{config_key('init_from')}."
    )


def with_parent_values(spec: RunSpec) -> RunSpec:
    """Returns the spec with the parent's value of each key that nobody has set.

    The user sets keys, and so does a stage's preset, unless it is the parent's own.
    """
    parent = stored_spec(parse_resume_from(spec.resume_from)[0])
    require(
        spec.pretrains and parent.pretrains,
        f"resume_from is for pretraining. To fine-tune, use {config_key('init_from')}.",
    )
    for name in ("init_from", "tokenizer.add_words"):
        # The parent's own config.json may be the branch's config.
        require(spec[name] in ("", parent[name]), f"{name} cannot be set with resume_from.")
    chosen = spec.set_by_user | (spec.set_by_preset if spec.preset != parent.preset else set())
    if chosen & LENGTH_KEYS:
        chosen |= LENGTH_KEYS
    if parent.data.weights and "data.train" in chosen and "data.weights" not in chosen:
        before, now = (names_of(entries_of(x.data.train)) for x in (parent, spec))
        if before != now:
            log.info("These are other sources, so the parent's data.weights no longer apply.")
            chosen |= {"data.weights"}

    values = {"init_from": "", "tokenizer.add_words": ""}
    for name, value in parent.flat().items():
        if name in _FIXED_KEYS or is_of_the_model(name):
            if name in spec.set_by_user and spec[name] not in (value, "auto"):
                raise InputError(
                    f"A branch keeps {name}={value!r}, and cannot change it to {spec[name]!r}. To "
                    f"go on from the weights alone, use {config_key('init_from')}."
                )
            values[name] = value
        elif name not in chosen | _NOT_INHERITED and not str(value).startswith("<"):
            values[name] = value
    if is_remote(parent.data.cache) and not spec.data.cache:
        values["data.cache"] = parent.data.cache
    spec = spec.changed(values)
    require(
        not parent.optimizer.head_rate
        or spec.optimizer.learning_rate == parent.optimizer.learning_rate,
        "With optimizer.head_rate, a branch cannot change optimizer.learning_rate.",
    )
    if (spec.data.max_length or 0) <= parent.length:
        # Or the default for long sequences would replace it.
        return dataclasses.replace(spec, from_stored_run=frozenset({"data.examples"}))
    return spec

"""Completes a config with the defaults that depend on other keys, or on `init_from`."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from clozejax.errors import InputError, config_key, require
from clozejax.families import FAMILIES, architecture_of, family_of
from clozejax.families.family import Recipe
from clozejax.io.source import Data
from clozejax.layers.architecture import Architecture
from clozejax.objectives import OBJECTIVES
from clozejax.plugins import PLUGIN_KEYS
from clozejax.spec import checks
from clozejax.spec.branch import with_parent_values
from clozejax.spec.keys import DROPOUTS, KEYS, LENGTH_KEYS, RunSpec, is_of_the_model
from clozejax.spec.learning_rate import choose_learning_rates
from clozejax.spec.reading import Config, flatten, read_config
from clozejax.spec.restart import with_stored_values
from clozejax.tasks import TASKS
from clozejax.tasks.heads import Head

if TYPE_CHECKING:
    from clozejax.store.saved import ModelConfig

log = logging.getLogger(__name__)

# Few paragraphs come near this many tokens.
_LONG_SEQUENCE = 2048
_PRETRAINING_DEFAULTS = {"data.max_length": 128, "train.eval_every": 500}


def _with_defaults(spec: RunSpec, defaults: Mapping[str, Any]) -> RunSpec:
    return spec.changed({k: x for k, x in defaults.items() if spec[k] in (None, "auto")})


def _with_plugin_keys(spec: RunSpec, start_options: Mapping[str, Any]) -> RunSpec:
    """Returns the spec with every key of the plug-ins that the run uses, and with no others.

    `start_options` are the starting model's values, which replace the keys' defaults.
    """
    used = {spec.objective.name if spec.pretrains else spec.task.name}
    if not spec.starts_from:
        used.add(spec.model.encoder)
    values = {}
    for name, key in PLUGIN_KEYS.items():
        section, _, leaf = name.partition(".")
        if section in used:
            values[name] = spec.plugin_values.get(name, start_options.get(leaf, key.default))
        elif spec[name] != key.default and name in spec.set_by_user:
            raise InputError(f"{name} is for {section}, which this run does not set up.")
    return dataclasses.replace(spec, plugin_values=values)


def _with_documents_if_long(spec: RunSpec) -> RunSpec:
    is_default = (
        spec.data.examples == "paragraph"
        and "data.examples" not in spec.set_by_user | spec.from_stored_run
    )
    if not (is_default and spec.length >= _LONG_SEQUENCE):
        return spec
    log.info("data.examples is document, since paragraphs would not fill such long sequences.")
    return spec.changed({"data.examples": "document"})


def with_family_recipe(spec: RunSpec, start: "ModelConfig") -> RunSpec:
    """Returns a new run's spec with the fine-tuning settings that its model's family has for it.

    They replace a preset's values, but not the user's. A fine-tuned model keeps its kind of head.
    """
    fixed, recipe = spec.set_by_user, family_recipe(spec, start.architecture)
    if fixed & LENGTH_KEYS:
        fixed |= LENGTH_KEYS
    if spec.optimizer.learning_rate is not None:
        fixed |= {"optimizer.learning_rate"}
    fixed = fixed - {"task.head"} if spec.task.head == "auto" else fixed | {"task.head"}
    changes = {name: value for name, value in recipe.keys.items() if name not in fixed}
    if "task.head" in changes and start.task and start.task.name == spec.task.name:
        changes["task.head"] = start.task.head
    elif changes:
        log.info("Fine-tuning with %s.", recipe.description)
    return spec.changed(changes)


def family_recipe(spec: RunSpec, architecture: Architecture) -> Recipe:
    # A run that joins a sweep has the values of the sweep's other runs.
    if spec.pretrains or spec.task.frozen or spec.from_stored_run:
        return Recipe()
    return family_of(architecture).recipe(architecture, spec.task.name, head_of(spec)[0])


def head_of(spec: RunSpec) -> tuple[str, type[Head]]:
    """Returns the name and the class of the task's head."""
    heads = TASKS[spec.task.name].heads
    name = next(iter(heads)) if spec.task.head == "auto" else spec.task.head
    return name, heads[name]


def resolve(
    config: Config,
    overrides: Mapping[str, Any] | None = None,
    *,
    sources: Mapping[str, Data] | None = None,
    stored: Mapping[str, Any] | None = None,
    needs_data: bool = True,
    needs_model: bool = True,
) -> RunSpec:
    """Reads, completes and checks a config.

    `sources` stand for `data.train` and `data.valid`. `stored` has the keys of the run that is
    being restarted. What depends on the starting model stays unset until `inherit_from_model`.
    """
    spec = read_config(config, overrides or {}).changed(sources or {})
    spec = dataclasses.replace(spec, set_by_user=spec.set_by_user | set(sources or ()))
    if stored:
        spec = with_stored_values(spec, stored)
    elif spec.resume_from:
        spec = with_parent_values(spec)
    require(
        spec.pretrains or spec.init_from or not needs_model,
        f"Fine-tuning starts from a pretrained model. Add {config_key('init_from')}=MODEL.",
    )
    checks.check_task(spec)
    if spec.pretrains:
        spec = _with_defaults(spec, _PRETRAINING_DEFAULTS)
        spec = _with_documents_if_long(spec)
    elif head_of(spec)[1].frozen:
        spec = spec.changed({"task.frozen": True})
    if spec.init_from:
        for name, _ in flatten(overrides or {}):
            if is_of_the_model(name):
                raise InputError(f"{name} cannot be set with init_from, which brings its own.")
    elif spec.pretrains and needs_model and not spec.resume_from:
        objective = FAMILIES[spec.model.encoder].objectives[0]
        spec = _with_defaults(spec, {"objective.name": objective, "objective.whole_words": False})
        spec = _with_plugin_keys(spec, {})
        architecture = new_architecture(spec, spec.tokenizer.vocab_size)
        checks.check_new_model(spec, architecture)
        checks.check_compatible(spec, architecture)
    spec = choose_learning_rates(spec)
    require(
        spec.data.train or not needs_data,
        f"data.train is not set. Add {config_key('data.train')}=PATH.",
    )
    checks.check_run(spec)
    return spec


def inherit_from_model(spec: RunSpec, start: "ModelConfig") -> RunSpec:
    """Returns the spec with what its starting model decides. Only dropout may differ from that."""
    architecture = start.architecture
    fields = {name: x for name, x in vars(architecture).items() if f"model.{name}" in KEYS}
    fields |= {name: x for name in DROPOUTS if (x := getattr(spec.model, name)) is not None}
    spec = spec.changed({f"model.{name}": x for name, x in fields.items()})
    start_options: Mapping[str, Any] = {}
    if spec.pretrains:
        objective = start.objective or FAMILIES[architecture.encoder].objectives[0]
        spec = _with_defaults(spec, {"objective.name": objective})
        whole_words = start.whole_words and OBJECTIVES[spec.objective.name].can_hide_words
        spec = _with_defaults(spec, {"objective.whole_words": whole_words})
        if spec.objective.name == start.objective:
            start_options = start.objective_options
    else:
        longest = TASKS[spec.task.name].defaults.max_length
        length, dropout = min(longest, architecture.limit or longest), head_of(spec)[1].dropout_rate
        spec = _with_defaults(spec, {"data.max_length": length, "task.dropout": dropout})
        if architecture.reads_bytes:
            spec = spec.changed({"optimizer.sparse": False})
        if start.task and start.task.name == spec.task.name:
            start_options = start.task.options
    checks.check_compatible(spec, architecture)
    return _with_plugin_keys(spec, start_options)


def architecture_for_run(spec: RunSpec, architecture: Architecture) -> Architecture:
    """Adds the spec's dropout, and the parts that its objective or its task reads."""
    dropouts: Any = {name: getattr(spec.model, name) or 0.0 for name in DROPOUTS}
    architecture = dataclasses.replace(architecture, **dropouts)
    if spec.pretrains:
        return architecture.for_objective(spec.objective.name, spec.objective.next_sentence)
    head = head_of(spec)[1]
    if head.pooled is None:
        return architecture
    return architecture.for_task(head.pooled and not head.pools_by_mean, bool(spec.task.frozen))


def new_architecture(spec: RunSpec, vocab_size: int) -> Architecture:
    """Builds the architecture of a run that has no `init_from`."""
    fields = vars(spec.model) | spec.plugin_options(spec.model.encoder)
    fields["ffn_width"] = spec.model.ffn_width or 4 * spec.model.width
    return architecture_for_run(spec, architecture_of(**fields, vocab_size=vocab_size))

"""From a config to a `RunSpec`: the defaults that depend on other keys, or on `init_from`."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from clozejax.errors import InputError, require
from clozejax.families import FAMILIES, architecture_of
from clozejax.io.source import Data
from clozejax.layers.architecture import Architecture
from clozejax.spec import checks
from clozejax.spec.keys import KEYS, RunSpec
from clozejax.spec.reading import ConfigValues, PresetRate, flatten, read_config
from clozejax.spec.restart import with_stored_values
from clozejax.tasks import TASKS
from clozejax.tasks.heads import Head

log = logging.getLogger(__name__)

_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
_PRETRAINING = {"data.max_length": 128, "train.eval_every": 500}


def is_brought(name: str) -> bool:
    """Whether `init_from` decides this key."""
    section, _, leaf = name.partition(".")
    return section in ("model", "tokenizer") and leaf not in (*_DROPOUTS, "add_words")


def _defaulted(spec: RunSpec, defaults: Mapping[str, Any]) -> RunSpec:
    return spec.changed({k: x for k, x in defaults.items() if spec[k] in (None, "auto")})


def head_of(spec: RunSpec) -> tuple[str, type[Head]]:
    heads = TASKS[spec.task.name].heads
    name = next(iter(heads)) if spec.task.head == "auto" else spec.task.head
    return name, heads[name]


def resolve(
    config: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    sources: Mapping[str, Data] | None = None,
    stored: Mapping[str, Any] | None = None,
    needs_data: bool = True,
    needs_model: bool = True,
) -> RunSpec:
    """`config` is any CONFIG or a `ConfigDict`. `sources` stand for `data.train` and `data.valid`.

    `stored` has the keys of the run that is being restarted. What depends on the model of
    `init_from` stays unset until `adopt`.
    """
    if not isinstance(config, ConfigValues):
        config = read_config(config, overrides or {})
    spec = RunSpec.of(with_stored_values(config, stored or {}) | dict(sources or {}))
    require(
        spec.pretrains or spec.init_from or not needs_model,
        "Fine-tuning starts from a pretrained model. Add --config.init_from=MODEL.",
    )
    checks.check_task(spec)
    optimizer = spec.optimizer
    if spec.pretrains:
        spec = _defaulted(spec, _PRETRAINING)
    elif spec.task.frozen or head_of(spec)[1].frozen:
        # Only the head learns, so there is only one rate.
        spec = _defaulted(spec, {"optimizer.learning_rate": optimizer.head_rate or 1e-3})
        spec = spec.changed({"task.frozen": True, "optimizer.head_rate": None})
    if spec.init_from:
        for name in filter(is_brought, filter(KEYS.__contains__, dict(flatten(overrides or {})))):
            raise InputError(f"{name} cannot be set with init_from, which brings its own.")
        if (rate := optimizer.adapt_rate) is not None:
            if rate != optimizer.learning_rate:
                log.info("With init_from, the peak rate is optimizer.adapt_rate: %g.", rate)
            spec = spec.changed({"optimizer.learning_rate": rate, "optimizer.adapt_rate": None})
    elif spec.pretrains and needs_model:
        own = FAMILIES[spec.model.encoder].objectives[0]
        spec = _defaulted(spec, {"optimizer.learning_rate": 1e-3, "objective.name": own})
        shape = new_architecture(spec, spec.tokenizer.vocab_size)
        checks.check_new_model(spec, shape)
        checks.check_fit(spec, shape)
    require(
        spec.data.train or not needs_data, "data.train is not set. Add --config.data.train=PATH."
    )
    checks.check_run(spec)
    return spec


def adopt(spec: RunSpec, shape: Architecture, objective: str | None) -> RunSpec:
    """With the shape of the model that the run starts from. Only dropout may differ from that."""
    own = {name: x for name, x in vars(shape).items() if f"model.{name}" in KEYS}
    own |= {name: x for name in _DROPOUTS if (x := getattr(spec.model, name)) is not None}
    spec = spec.changed({f"model.{name}": x for name, x in own.items()})
    if spec.pretrains:
        defaults: Any = {"objective.name": objective or FAMILIES[shape.encoder].objectives[0]}
    else:
        longest = TASKS[spec.task.name].defaults.max_length
        defaults = {"data.max_length": min(longest, shape.limit or longest)}
        defaults["task.dropout"] = head_of(spec)[1].dropout_rate
        spec = spec.changed({"optimizer.sparse": spec.optimizer.sparse and not shape.reads_bytes})
    spec = _defaulted(spec, defaults)
    checks.check_fit(spec, shape)
    return spec


def with_rates(spec: RunSpec, rate: float, head_rate: float | None) -> RunSpec:
    """For a spec that has no rate of its own. A head's rate replaces only that of a preset."""
    if spec.optimizer.learning_rate is not None:
        return spec
    changes = {"optimizer.learning_rate": float(f"{rate:.2g}")}
    own = spec.optimizer.head_rate
    if isinstance(own, PresetRate) and head_rate and head_rate != own:
        changes["optimizer.head_rate"] = head_rate
    log.info("%s.", ", and ".join(f"{name} is {x:g}" for name, x in changes.items()))
    return spec.changed(changes)


def fitted(spec: RunSpec, shape: Architecture) -> Architecture:
    """With the spec's dropout, and the parts that its objective or its task reads."""
    rates: Any = {name: getattr(spec.model, name) or 0.0 for name in _DROPOUTS}
    shape = dataclasses.replace(shape, **rates)
    if spec.pretrains:
        return shape.for_objective(spec.objective.name, spec.objective.next_sentence)
    pooled = head_of(spec)[1].pooled
    return shape if pooled is None else shape.for_task(pooled, spec.task.frozen)


def new_architecture(spec: RunSpec, vocab_size: int) -> Architecture:
    fields: Any = vars(spec.model) | {"ffn_width": spec.model.ffn_width or 4 * spec.model.width}
    return fitted(spec, architecture_of(**fields, vocab_size=vocab_size))

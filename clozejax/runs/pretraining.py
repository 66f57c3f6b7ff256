"""Setting up a pretraining job from a config."""

import dataclasses
import functools
import logging
import math
import operator
from typing import Any, NamedTuple

import jax

from clozejax.config import DROPOUTS
from clozejax.data.lanes import Lanes
from clozejax.data.packs import Packs
from clozejax.data.rows import Batches
from clozejax.devices import hosts
from clozejax.devices.mesh import local_rows, put_batch
from clozejax.families import architecture_of, build_encoder, family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Architecture, Params
from clozejax.problems.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.runs.corpora import Corpora, part_bytes
from clozejax.runs.job import (
    Job,
    Validation,
    adopt_architecture,
    execution_of,
    settle_rate,
    suited_rate,
)
from clozejax.runs.workdir import Workdir
from clozejax.spec.checks import resolve_objective
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import Description
from clozejax.text.layout import Layout
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.tokenizer import Tokenizer
from clozejax.training.step import Trainer
from clozejax.training.tuning.bandit import GRID
from clozejax.training.tuning.masking import MaskingTuner

log = logging.getLogger(__name__)


def new_architecture(config: Any, vocab_size: int) -> Architecture:
    fields = config.model.to_dict()
    fields |= {name: fields[name] or 0.0 for name in DROPOUTS}
    fields["ffn_width"] = fields["ffn_width"] or 4 * fields["width"]
    return _for_objective(architecture_of(**fields, vocab_size=vocab_size), config.objective)


def _for_objective(shape: Architecture, objective: Any) -> Architecture:
    return shape.for_objective(objective.name, objective.next_sentence)


def objective_of(config: Any, encoder: Encoder, layout: Layout) -> Objective:
    most_share = 0.0 if config.tuner.name == "none" else max(GRID)
    settings = ObjectiveSettings(**config.objective, most_share=most_share)
    return build_objective(encoder, layout, settings)


def _describe_new(config: Any, tokenizer: Tokenizer) -> Description:
    architecture = new_architecture(config, tokenizer.vocab_size)
    return Description(
        architecture, family_of(architecture).template, tokenizer.roles, config.data.max_length
    )


def adopt(config: Any, description: Description) -> Description:
    """The description of a model that goes on from this one."""
    architecture = adopt_architecture(config, description.architecture)
    if config.objective.name == "auto":
        config.objective.name = description.objective or "auto"
    resolve_objective(config)
    return dataclasses.replace(
        description,
        architecture=_for_objective(architecture, config.objective),
        max_length=max(description.max_length, config.data.max_length),
        task=None,
    )


def _validate(batches: Batches, most: int, trainer: Trainer, params: Params) -> Validation:
    size = trainer.batch_size
    rows = local_rows(trainer.mesh, size)
    carry, parts = trainer.fresh_carry(), []
    for step in range(min(math.ceil(len(batches) / size), most or len(batches))):
        batch = put_batch(trainer.mesh, batches.at(step, rows))
        terms, carry = trainer.validate(params, carry, batch, step * size)
        parts.append(jax.device_get(terms))
    sums = jax.tree.map(lambda *values: math.fsum(values), *parts)
    means = {name: term.total / max(term.count, 1) for name, term in sums.items()}
    return Validation({"loss": sum(means.values())} | (means if len(means) > 1 else {}))


def _new_tokenizer(config: Any, corpora: Corpora) -> Tokenizer:
    """Training one is not always deterministic, so all hosts take the leader's."""
    stored = operator.attrgetter("definition", "roles")
    definition, roles = hosts.from_leader(lambda: stored(corpora.plain_tokenizer()))
    return (SpellingTokenizer if config.model.characters else Tokenizer)(definition, roles)


class _Start(NamedTuple):
    corpora: Corpora
    tokenizer: Tokenizer
    description: Description
    pretrained: Params | None


def starting_point(config: Any, workdir: Workdir, earlier: RunRecord | None) -> _Start:
    corpora, pretrained = Corpora(config, part_bytes(earlier)), None
    if earlier:
        # Another release might train another tokenizer, so a restart takes the one it began with.
        tokenizer, description = earlier.tokenizer(workdir.path), earlier.description
        if config.init_from:
            adopt(config, description)
            settle_rate(config, workdir.config().optimizer.learning_rate)
        workdir.check_restart(config, corpora.fingerprints, earlier)
        if config.init_from and workdir.starts_over(earlier):
            pretrained = open_model(config.init_from).params
    elif config.init_from:
        start = open_model(config.init_from)
        tokenizer, pretrained = start.tokenizer, start.params
        description = adopt(config, start.description)
        settle_rate(config, suited_rate(start))
    else:
        tokenizer = _new_tokenizer(config, corpora)
        description = _describe_new(config, tokenizer)
    description = dataclasses.replace(description, objective=config.objective.name)
    return _Start(corpora, tokenizer, description, pretrained)


def set_up_pretraining(config: Any, workdir: Workdir, earlier: RunRecord | None) -> Job:
    corpora, tokenizer, description, pretrained = starting_point(config, workdir, earlier)
    if jax.process_count() > 1:
        hosts.gather(corpora.tokenise(tokenizer, jax.process_index(), jax.process_count()))
    layout = tokenizer.layout(description.layout)
    encoder = build_encoder(description.architecture, execution_of(config))
    objective = objective_of(config, encoder, layout)
    train, valid = corpora.splits(tokenizer)
    log.info("%s tokens to train on, %s to validate.", f"{len(train):,}", f"{len(valid):,}")
    source = Lanes if objective.rows.advance else Packs
    plan = dataclasses.replace(objective.rows, blocks=config.data.examples == "block")
    shape = (layout, plan, config.data.max_length, config.train.batch_size)
    return Job(
        problem=objective,
        description=description,
        tokenizer=tokenizer,
        batches=source(train, *shape, config.seed),
        validate=functools.partial(
            _validate, source(valid, *shape, None), config.train.eval_batches
        ),
        data=corpora.fingerprints,
        pretrained=pretrained,
        tuner=None if config.tuner.name == "none" else MaskingTuner.of(config.tuner, config.seed),
    )

"""A run's material when that is a corpus."""

import dataclasses
import functools
import logging
import math
import operator
from collections.abc import Iterator

import jax

from clozejax.corpus.batches import Batches
from clozejax.corpus.packed_batches import PackedBatches
from clozejax.corpus.recurrent_batches import RecurrentBatches
from clozejax.devices import hosts
from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Params
from clozejax.objectives import OBJECTIVES, Objective, ObjectiveSettings, build_objective
from clozejax.runs.conversion import check_convertible, report_conversion
from clozejax.runs.corpora import Corpora, part_bytes
from clozejax.runs.job import Job, TrainingData
from clozejax.runs.new_words import with_vocabulary
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import new_architecture
from clozejax.store.runs import RunRecord
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.template import Template
from clozejax.text.tokenizer import Tokenizer
from clozejax.training.loop import Validation
from clozejax.training.step import Trainer
from clozejax.training.tuning.bandit import GRID
from clozejax.training.tuning.masking import MaskingTuner

log = logging.getLogger(__name__)


def objective_of(spec: RunSpec, encoder: Encoder, template: Template) -> Objective:
    max_mask_share = 0.0 if spec.tuner.name == "none" else max(GRID)
    settings = ObjectiveSettings(**vars(spec.objective), max_mask_share=max_mask_share)
    return build_objective(encoder, template, settings)


def _validate(batches: Batches, most: int, trainer: Trainer, params: Params) -> Validation:
    size = trainer.batch_size
    rows = local_batch_indices(trainer.mesh, size)
    carry, parts = trainer.fresh_carry(), []
    for step in range(min(math.ceil(len(batches) / size), most or len(batches))):
        batch = put_batch(trainer.mesh, batches.at(step, rows))
        terms, carry = trainer.validate(params, carry, batch, step * size)
        parts.append(jax.device_get(terms))
    sums = jax.tree.map(lambda *values: math.fsum(values), *parts)
    means = {name: term.total / max(term.count, 1) for name, term in sums.items()}
    return Validation({"loss": sum(means.values())} | (means if len(means) > 1 else {}))


class Text(TrainingData):
    def __init__(self, spec: RunSpec, earlier: RunRecord | None, reader_version: int) -> None:
        self.reader_version = reader_version
        self.corpora = Corpora(spec, part_bytes(earlier), legacy=reader_version == 1)
        self.fingerprints, self.files = self.corpora.fingerprints, self.corpora.files

    def new_model(self, spec: RunSpec) -> SavedModel:
        """Training a tokenizer is not always deterministic, so all hosts take the leader's."""
        stored = operator.attrgetter("definition", "roles")
        definition, roles = hosts.from_leader(lambda: stored(self.corpora.plain_tokenizer()))
        tokenizer = (SpellingTokenizer if spec.model.characters else Tokenizer)(definition, roles)
        shape = new_architecture(spec, tokenizer.vocab_size)
        description = ModelConfig(shape, family_of(shape).template, tokenizer.roles, spec.length)
        return self.adapted(spec, SavedModel(description, tokenizer, {}))

    def adapted(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        if spec.objective.name == "streams":
            check_convertible(start.config)
        length = max(start.config.max_length, spec.length)
        description = dataclasses.replace(
            start.config, max_length=length, objective=spec.objective.name, task=None
        )
        return dataclasses.replace(start, config=description)

    def texts(self) -> Iterator[str]:
        return self.corpora.sample()

    def rates(self, model: SavedModel) -> tuple[float, None]:
        return OBJECTIVES[str(model.config.objective)].lr_multiplier, None

    def job(self, spec: RunSpec, model: SavedModel, encoder: Encoder) -> Job:
        corpora, tokenizer, template = self.corpora, model.tokenizer, model.template
        if jax.process_count() > 1:
            hosts.gather(corpora.tokenise(tokenizer, jax.process_index(), jax.process_count()))
        objective = objective_of(spec, encoder, template)
        train, valid = corpora.splits(tokenizer)
        log.info("%s tokens to train on, %s to validate.", f"{len(train):,}", f"{len(valid):,}")
        source = RecurrentBatches if objective.rows.advance else PackedBatches
        plan = dataclasses.replace(objective.rows, blocks=spec.data.examples == "block")
        shape = (template, plan, spec.length, spec.train.batch_size)
        held_out, most = source(valid, *shape, None), spec.train.eval_batches

        def compare(original: SavedModel, converted: SavedModel) -> None:
            original = with_vocabulary(original, tokenizer)
            report_conversion(original, converted, held_out, most * spec.train.batch_size)

        tuned = spec.tuner.name != "none"
        return Job(
            objective,
            source(train, *shape, spec.seed),
            functools.partial(_validate, held_out, most),
            MaskingTuner.of(spec.tuner, spec.seed) if tuned else None,
            compare=compare if spec.objective.name == "streams" else None,
        )

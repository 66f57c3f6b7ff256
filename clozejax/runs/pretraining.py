"""A run's training data when that is a corpus."""

import dataclasses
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
from clozejax.errors import require
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Params
from clozejax.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.problem import Problem
from clozejax.runs.corpora import Corpora, part_bytes
from clozejax.runs.training_data import TrainingData, Validator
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

log = logging.getLogger(__name__)


def objective_of(spec: RunSpec, encoder: Encoder, template: Template) -> Objective:
    settings = ObjectiveSettings(
        **vars(spec.objective),
        max_mask_share=0.0 if spec.tuner.name == "none" else max(GRID),
        options=spec.plugin_options(spec.objective.name),
    )
    return build_objective(encoder, template, settings)


@dataclasses.dataclass(frozen=True)
class CorpusValidator:
    """Computes the loss of held-out text."""

    batches: Batches
    max_batches: int
    """0 means all of them."""
    metric: None = None

    def __call__(self, trainer: Trainer, params: Params) -> Validation:
        batches, batch_size = self.batches, trainer.batch_size
        local = local_batch_indices(trainer.mesh, batch_size)
        steps = min(math.ceil(len(batches) / batch_size), self.max_batches or len(batches))
        carry, terms_by_step = trainer.fresh_carry(), []
        for step in range(steps):
            batch = put_batch(trainer.mesh, batches.at(step, local))
            terms, carry = trainer.validate(params, carry, batch, step * batch_size)
            terms_by_step.append(jax.device_get(terms))
        sums = jax.tree.map(lambda *values: math.fsum(values), *terms_by_step)
        means = {name: term.total / max(term.count, 1) for name, term in sums.items()}
        return Validation({"loss": sum(means.values())} | (means if len(means) > 1 else {}))


class PretrainingData(TrainingData):
    def __init__(self, spec: RunSpec, resumed: RunRecord | None, reader_version: int) -> None:
        self.reader_version = reader_version
        self.corpora = Corpora(spec, part_bytes(resumed), legacy=reader_version == 1)
        self.fingerprints, self.files = self.corpora.fingerprints, self.corpora.files

    def new_model(self, spec: RunSpec) -> SavedModel:
        """Returns the model of a run without `init_from`, which has no weights yet."""
        # Training a tokenizer is not always deterministic, so all hosts take the leader's.
        stored = operator.attrgetter("definition", "roles")
        definition, roles = hosts.from_leader(lambda: stored(self.corpora.plain_tokenizer()))
        tokenizer = (SpellingTokenizer if spec.model.characters else Tokenizer)(definition, roles)
        architecture = new_architecture(spec, tokenizer.vocab_size)
        template = family_of(architecture).template
        config = ModelConfig(architecture, template, tokenizer.roles, spec.length)
        return self.with_problem(spec, SavedModel(config, tokenizer, {}))

    def with_problem(self, spec: RunSpec, start: SavedModel) -> SavedModel:
        require(
            start.config.objective or not spec.converts,
            "This model has no trained head that predicts words, so there is nothing to convert. "
            "Use the pretrained model that it came from.",
        )
        config = dataclasses.replace(
            start.config,
            max_length=max(start.config.max_length, spec.length),
            objective=spec.objective.name,
            objective_options=spec.plugin_options(spec.objective.name),
            task=None,
        )
        return dataclasses.replace(start, config=config)

    def texts(self) -> Iterator[str]:
        return self.corpora.sample()

    def build(
        self, spec: RunSpec, model: SavedModel, encoder: Encoder
    ) -> tuple[Problem, Batches, Validator]:
        corpora, tokenizer, template = self.corpora, model.tokenizer, model.template
        if jax.process_count() > 1:
            hosts.gather(corpora.tokenise(tokenizer, jax.process_index(), jax.process_count()))
        objective = objective_of(spec, encoder, template)
        train, valid = corpora.splits(tokenizer)
        log.info("%s tokens to train on, %s to validate.", f"{len(train):,}", f"{len(valid):,}")
        batches_of = RecurrentBatches if objective.sequences.advance else PackedBatches
        plan = dataclasses.replace(objective.sequences, blocks=spec.data.examples == "block")
        shared = (template, plan, spec.length, spec.train.batch_size)
        validator = CorpusValidator(batches_of(valid, *shared, None), spec.train.eval_batches)
        return objective, batches_of(train, *shared, spec.seed), validator

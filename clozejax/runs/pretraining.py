"""A run's training data when that is a corpus."""

import dataclasses
import logging
import math
import operator
from collections.abc import Iterator, Mapping, Sequence

import jax

from clozejax.corpus.batches import Batches
from clozejax.corpus.mixture import DataOrder, DataPosition, MixedBatches
from clozejax.corpus.packed_batches import PackedBatches
from clozejax.corpus.recurrent_batches import RecurrentBatches
from clozejax.corpus.split import Split
from clozejax.devices import hosts
from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.errors import require
from clozejax.families import family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Params
from clozejax.objectives import OBJECTIVES, Objective, ObjectiveSettings, build_objective
from clozejax.problem import Problem
from clozejax.runs.branch import Parent
from clozejax.runs.corpora import Corpora, Splits, part_bytes
from clozejax.runs.evaluations import Evaluations
from clozejax.runs.training_data import TrainingData, Validator
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import new_architecture
from clozejax.store.runs import RunRecord, legacy_source_key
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
    """Computes the loss of each source's held-out text, and their weighted mean."""

    sources: Mapping[str, Batches]
    texts: Sequence[Split]
    """What each source's batches are made from."""
    weights: Sequence[float]
    max_batches: int
    """For all the sources together, though each gets at least one. 0 means all of them."""
    evaluations: Evaluations | None
    metric: None = None

    def _losses(self, batches: Batches, trainer: Trainer, params: Params) -> dict[str, float]:
        """Returns the mean of each term of the loss."""
        batch_size, most = trainer.batch_size, math.ceil(self.max_batches / len(self.sources))
        local = local_batch_indices(trainer.mesh, batch_size)
        carry, terms_by_step = trainer.fresh_carry(), []
        for step in range(min(math.ceil(len(batches) / batch_size), most or len(batches))):
            batch = put_batch(trainer.mesh, batches.at(step, local))
            terms, carry = trainer.validate(params, carry, batch, step * batch_size)
            terms_by_step.append(jax.device_get(terms))
        sums = jax.tree.map(lambda *values: math.fsum(values), *terms_by_step)
        return {name: term.total / max(term.count, 1) for name, term in sums.items()}

    def __call__(self, trainer: Trainer, params: Params) -> Validation:
        by_source = {name: self._losses(x, trainer, params) for name, x in self.sources.items()}
        shares = [weight / sum(self.weights) for weight in self.weights]
        means = jax.tree.map(
            lambda *x: math.fsum(map(operator.mul, shares, x)), *by_source.values()
        )
        metrics = {"loss": sum(means.values())} | (means if len(means) > 1 else {})
        if len(by_source) > 1:
            metrics |= {f"loss/{name}": sum(terms.values()) for name, terms in by_source.items()}
        if self.evaluations and math.isfinite(metrics["loss"]):
            return Validation(metrics, evaluations=self.evaluations(trainer, params))
        return Validation(metrics)


def _validation_weights(spec: RunSpec, train: Splits, valid: Splits) -> Sequence[float]:
    """Weighs held-out text as its source counts in training, and any other text by its size."""
    if not spec.data.valid:
        in_training = dict(zip(train, spec.data.shares or map(len, train.values()), strict=True))
        if any(weights := [in_training[name] for name in valid]):
            return weights
    return list(map(len, valid.values()))


class PretrainingData(TrainingData):
    def __init__(
        self, spec: RunSpec, resumed: RunRecord | None, parent: Parent | None, reader_version: int
    ) -> None:
        self._order = resumed and resumed.data_order
        self._first_step = parent.step if parent else 0
        self.reader_version, self.part_bytes = reader_version, part_bytes(resumed)
        if parent and parent.has_data_of(spec):
            self.reader_version, self.part_bytes = (
                parent.record.reader_version,
                parent.record.part_bytes,
            )
        self.corpora = Corpora(spec, self.part_bytes, legacy=self.reader_version == 1)
        self.files = self.corpora.files

    def fingerprints(self) -> dict[str, str]:
        return self.corpora.fingerprints()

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
        kind = OBJECTIVES[spec.objective.name]
        config = dataclasses.replace(
            start.config,
            max_length=max(start.config.max_length, spec.length),
            objective=spec.objective.name,
            objective_options=spec.plugin_options(spec.objective.name),
            whole_words=bool(spec.objective.whole_words and kind.can_hide_words),
            task=None,
        )
        return dataclasses.replace(start, config=config)

    def texts(self) -> Iterator[str]:
        return self.corpora.sample()

    def _start(self, spec: RunSpec, model: SavedModel, keys: Sequence[str]) -> DataPosition:
        """Returns where a new run begins to read: where its starting model had got to."""
        start = model.position
        if not self._first_step:
            start = dataclasses.replace(start, tokens=0.0)
        if start.draws and len(keys) == 1:
            old_key = legacy_source_key(self.corpora.legacy_fingerprint(), spec.length, spec.seed)
            if old_key in start.draws_by_key:
                start = dataclasses.replace(
                    start, draws_by_key={keys[0]: start.draws_by_key[old_key], **start.draws_by_key}
                )
        return start

    def build(
        self, spec: RunSpec, model: SavedModel, encoder: Encoder
    ) -> tuple[Problem, Batches, Validator]:
        corpora, tokenizer, template = self.corpora, model.tokenizer, model.template
        evaluations = Evaluations(spec, model, encoder) if spec.train.evaluate else None
        if jax.process_count() > 1:
            corpora.tokenise(tokenizer, jax.process_index(), jax.process_count())
            hosts.gather(None)  # Waits for the other hosts' shares.
        objective, batch_size = objective_of(spec, encoder, template), spec.train.batch_size
        train, valid = corpora.splits(tokenizer)
        sizes = (f"{sum(map(len, splits.values())):,}" for splits in (train, valid))
        log.info("%s tokens to train on, %s to validate.", *sizes)
        plan = dataclasses.replace(objective.sequences, blocks=spec.data.examples == "block")

        def batches_of(split: Split, seed: int | None) -> PackedBatches | RecurrentBatches:
            shared = (
                split,
                template,
                plan,
                spec.length,
                batch_size,
                seed,
                spec.data.shuffle_shards,
            )
            if plan.advance:
                return RecurrentBatches(*shared, is_mixed=seed is not None and len(train) > 1)
            return PackedBatches(*shared)

        sources = [batches_of(split, spec.seed) for split in train.values()]
        order = self._order
        if not order:
            start = self._start(spec, model, [source.key for source in sources])
            order = DataOrder.of(sources, spec.data.shares, batch_size, self._first_step, start)
        weights = _validation_weights(spec, train, valid)
        held_out = {name: batches_of(split, None) for name, split in valid.items()}
        corpora.reserve_disk([x.disk_use() for x in (*sources, *held_out.values())])
        validator = CorpusValidator(
            held_out, list(valid.values()), weights, spec.train.eval_batches, evaluations
        )
        return objective, MixedBatches(sources, order), validator

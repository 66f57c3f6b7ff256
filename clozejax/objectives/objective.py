"""What the pretraining objectives share: settings, the word head, and predicting hidden tokens."""

import abc
import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.corpus.batches import RowPlan
from clozejax.families import family_of
from clozejax.families.family import Encoder, Work
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import Layer
from clozejax.problem import Problem, Term, Terms
from clozejax.text.template import Template, stack_rows


@dataclasses.dataclass(frozen=True)
class ObjectiveSettings:
    """The config's `objective` section, which explains each."""

    name: str
    mask_share: float = 0.15
    keep_share: float = 0.1
    random_share: float = 0.1
    whole_words: bool = False
    next_sentence: bool = False
    partial: int = 6
    max_span: int = 5
    memory: int = 0
    reuse: int = 0
    reverse: bool = False
    direction_weight: float = 0.15
    teacher: float = 0.0
    teacher_stride: int = 6
    most_share: float = 0.0
    """If a tuner turns `mask_share`: the largest that it may choose."""


@dataclasses.dataclass(frozen=True)
class Objective(Problem):
    encoder: Encoder
    template: Template
    settings: ObjectiveSettings

    one_pass: ClassVar[bool] = False
    """Whether one pass predicts every token from all the others, so that none need be hidden."""
    conditioning: ClassVar[str] = "bidirectional"
    lr_multiplier: ClassVar[float] = 1.0
    """Its peak rate, as a multiple of what suits trained weights."""

    @property
    def rows(self) -> RowPlan:
        """The rows that this objective trains on."""
        settings = self.settings
        return RowPlan(settings.next_sentence, settings.reuse, settings.reverse)

    @abc.abstractmethod
    def work(self, length: int) -> Work:
        """Describes what a sequence of this length asks of the encoder and the word head."""

    @abc.abstractmethod
    def states_at(
        self, params: Params, batch: Batch, hidden_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """[B, T, D]: states at the targets that know neither their own token nor a hidden one."""

    def init(self, key: jax.Array) -> Params:
        encoder_key, word_key, sentence_key = jax.random.split(key, 3)
        batch = stack_rows([self.template.pad(self.template.lay_out([[0]]), 4)])
        features, variables = self.encoder.init_with_output(encoder_key, batch)
        params = dict(variables["params"])
        head = self._word_head.init(word_key, features.tokens, params.get("embedding"))
        head = dict(head.get("params", {}))
        if self.settings.next_sentence:
            head["next_sentence"] = self._sentence_head.init(sentence_key, features.pooled)[
                "params"
            ]
        return (params | {"head": head}) if head else params

    @property
    def _word_head(self) -> Layer:
        shape = self.encoder.architecture
        return family_of(shape).word_head(shape, self.encoder.execution)

    @property
    def _sentence_head(self) -> nn.Dense:
        return nn.Dense(2, kernel_init=nn.initializers.normal(0.02), precision="highest")

    def read_out(self, params: Params, states_BTD: jax.Array) -> Any:
        """The states after the head, and the output layer that turns those into logits."""
        variables = {"params": params.get("head", {})}
        return self._word_head.apply(variables, states_BTD, params.get("embedding"))

    def sentence_logits(self, params: Params, pooled: jax.Array) -> Any:
        """[..., 2]. The first says that the second text follows the first."""
        return self._sentence_head.apply({"params": params["head"]["next_sentence"]}, pooled)

    def word_term(
        self, params: Params, states_BTD: jax.Array, labels_BT: jax.Array, counted_BT: jax.Array
    ) -> Terms:
        states_BTD, output = self.read_out(params, states_BTD)
        execution = self.encoder.execution
        total = output.loss(
            states_BTD, labels_BT, counted_BT, execution.loss_chunks, execution.local_shards
        )
        return {"words": Term(total, counted_BT.sum())}

    def sentence_term(self, params: Params, features: Features, batch: Batch) -> Terms:
        if not self.settings.next_sentence:
            return {}
        log_odds_BS2 = jax.nn.log_softmax(self.sentence_logits(params, features.pooled))
        picked_BS = jnp.where(batch["random_next"], log_odds_BS2[..., 1], log_odds_BS2[..., 0])
        paired_BS = batch["paired"]
        return {"next_sentence": Term(-jnp.where(paired_BS, picked_BS, 0).sum(), paired_BS.sum())}

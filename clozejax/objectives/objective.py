"""The base class of the pretraining objectives, with their settings and their heads."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from clozejax.corpus.batches import SequencePlan
from clozejax.errors import InputError
from clozejax.families import family_of
from clozejax.families.family import Encoder, Work
from clozejax.layers.adaptive_softmax import AdaptiveSoftmax
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.basic import Layer
from clozejax.layers.cross_entropy import OutputLayer
from clozejax.problem import Problem, Term, Terms
from clozejax.text.template import Template, stack_rows


@dataclasses.dataclass(frozen=True)
class ObjectiveSettings:
    """The config's `objective` section. `spec/keys.py` explains each field."""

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
    max_mask_share: float = 0.0
    """The largest `mask_share` that a tuner may choose, or 0 if there is no tuner."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """The values of the config keys that a plug-in's objective brings."""


@dataclasses.dataclass(frozen=True)
class Objective(Problem):
    """A problem that learns from text alone, by predicting its tokens."""

    encoder: Encoder
    template: Template
    settings: ObjectiveSettings

    families: ClassVar[tuple[str, ...]] = ()
    """The families that it can train, besides those that list it in `Family.objectives`."""
    one_pass: ClassVar[bool] = False
    """Whether one pass predicts every token without seeing it, so that none needs masking."""
    can_hide_words: ClassVar[bool] = False
    """Whether `whole_words` makes that one pass hide the rest of each token's word."""
    conditioning: ClassVar[str] = "bidirectional"
    """The context that a token's score depends on: `bidirectional` or `left`."""
    lr_multiplier: ClassVar[float] = 1.0
    """Multiplies the default learning rate when training starts from trained weights."""

    @property
    def sequences(self) -> SequencePlan:
        """How this objective's training sequences must be built."""
        settings = self.settings
        return SequencePlan(settings.next_sentence, settings.reuse, settings.reverse)

    def work(self, length: int) -> Work:
        """Describes the computation for counting FLOPs. By default, every token is predicted."""
        return Work(length, targets=1)

    def states_at(
        self, params: Params, batch: Batch, masked_BL: jax.Array, targets_BT: jax.Array
    ) -> jax.Array:
        """Returns the states [B, T, D] that predict the targets.

        They have seen neither their own token nor any token in `masked_BL`.
        """
        raise InputError(
            f"The objective {self.settings.name} does not define states_at, so its models cannot "
            "score or fill text. They can embed it, and be fine-tuned."
        )

    def init(self, key: jax.Array) -> Params:
        encoder_key, word_key, sentence_key = jax.random.split(key, 3)
        batch = stack_rows([self.template.pad(self.template.lay_out([[0]]), 4)])
        features, variables = self.encoder.init_with_output(encoder_key, batch)
        params = dict(variables["params"])
        head = self._word_head.init(word_key, features.tokens, params.get("embedding"))
        head = dict(head.get("params", {}))
        if self.settings.next_sentence:
            variables = self._sentence_head.init(sentence_key, features.pooled)
            head["next_sentence"] = variables["params"]
        return (params | {"head": head}) if head else params

    @property
    def _word_head(self) -> Layer:
        config = self.encoder.architecture
        return family_of(config).word_head(config, self.encoder.execution)

    @property
    def _sentence_head(self) -> nn.Dense:
        return nn.Dense(2, kernel_init=nn.initializers.normal(0.02), precision="highest")

    def apply_word_head(
        self, params: Params, states_BTD: jax.Array
    ) -> tuple[jax.Array, OutputLayer | AdaptiveSoftmax]:
        """Applies the word head. Returns its states, and the layer that turns them into logits."""
        variables = {"params": params.get("head", {})}
        result: Any = self._word_head.apply(variables, states_BTD, params.get("embedding"))
        return result

    def sentence_logits(self, params: Params, pooled: jax.Array) -> jax.Array:
        """Returns next-sentence logits [..., 2]. Class 0 says that the second text follows."""
        variables = {"params": params["head"]["next_sentence"]}
        return jnp.asarray(self._sentence_head.apply(variables, pooled))

    def word_loss(
        self, params: Params, states_BTD: jax.Array, labels_BT: jax.Array, loss_mask_BT: jax.Array
    ) -> Terms:
        """Returns the cross-entropy of the labels, as the loss term `words`."""
        states_BTD, output = self.apply_word_head(params, states_BTD)
        execution = self.encoder.execution
        total = output.loss(
            states_BTD, labels_BT, loss_mask_BT, execution.loss_chunks, execution.local_shards
        )
        return {"words": Term(total, loss_mask_BT.sum())}

    def sentence_term(self, params: Params, features: Features, batch: Batch) -> Terms:
        """Returns the loss term `next_sentence`, or no term if that task is off."""
        if not self.settings.next_sentence:
            return {}
        logprobs_BS2 = jax.nn.log_softmax(self.sentence_logits(params, features.pooled))
        picked_BS = jnp.where(batch["random_next"], logprobs_BS2[..., 1], logprobs_BS2[..., 0])
        paired_BS = batch["paired"]
        return {"next_sentence": Term(-jnp.where(paired_BS, picked_BS, 0).sum(), paired_BS.sum())}

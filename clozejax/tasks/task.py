"""What a task is: it encodes examples as sequences, and decodes its head's outputs."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.families.family import Encoder
from clozejax.layers.architecture import Batch, Features, Params, PyTree
from clozejax.layers.dropout import Seeds, branch, dropout_seeds
from clozejax.layers.pooling import pool_examples
from clozejax.problem import Carry, Hparams, Problem, Term, Terms
from clozejax.tasks.heads import Head
from clozejax.tasks.labels.vocabulary import LabelVocabulary
from clozejax.tasks.metrics import Metrics
from clozejax.tasks.packing import as_rows, encode_packed
from clozejax.tasks.reader import AnyReader, E, Example
from clozejax.tasks.settings import TaskSettings
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Row, Template, TokenSequence, stack_rows
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_MOST_OUTPUTS_PER_PACKED_TOKEN = 128

Prediction = dict[str, Any]
"""The fields that `predict` prints for one example."""


class Instance(NamedTuple):
    """One sequence for the encoder. An example has none, one, or one for each of its windows."""

    example: int
    """The index of its example."""
    length: int
    inputs: PyTree
    """Whatever `Task.row` needs to make its arrays."""
    class_id: int | None = None
    """Its class, if it must be trained in one batch with another of that class."""


def class_ids(instances: Sequence[Instance]) -> list[int]:
    """Returns each instance's class, or nothing if they have none."""
    return [instance.class_id for instance in instances if instance.class_id is not None]


Outputs = Sequence[tuple[Instance, PyTree]]
"""One example's instances in order, each with its row of `Task.outputs`."""


class Writer(NamedTuple):
    """A task's customary format for predictions."""

    lines: Callable[[TaskSettings, Iterable[tuple[Any, Prediction]], int], Iterator[str]]
    """Takes examples with their predictions, and how many examples earlier processes have."""
    together: Callable[[Any], Hashable] | None = None
    """Examples for which this gives one key are written by the same process."""
    can_be_joined: bool = True
    """Whether the outputs of several processes make one."""


@dataclasses.dataclass(frozen=True)
class TaskDefaults:
    max_length: int = 256
    """The sequence length, if the config has none and the model allows it."""
    lr_multiplier: float = 1.0
    """Multiplies the learning rate that is chosen when the config has none."""
    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The config keys in which `finetune:NAME` differs from that of other tasks."""
    keys: tuple[str, ...] = ()
    """The config keys that only this task takes."""


@dataclasses.dataclass(frozen=True)
class Task(Problem, Generic[E]):
    """A task names its reader, its metrics and its heads, and has the five abstract members."""

    encoder: Encoder
    template: Template
    settings: TaskSettings
    dropout: float = 0.0
    """The dropout rate before the head."""
    pooling: PoolingConfig | None = None
    """How a sentence model turns a text into a vector."""

    reader: ClassVar[type[AnyReader]]
    metrics: ClassVar[type[Metrics[Any, Any]]]
    heads: ClassVar[Mapping[str, type[Head]]]
    """By `task.head`. The first is the default."""
    defaults: ClassVar[TaskDefaults] = TaskDefaults()
    writers: ClassVar[Mapping[str, Writer]] = {}
    """By the name that `predict --format` takes."""
    echoed: ClassVar[tuple[str, ...]] = ()
    """The fields of a prediction that only repeat its input."""
    takes_one_output: ClassVar[bool] = False
    """Whether it can use any pooled head that gives one number, as a published model's may."""

    # What the training data decides.

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[E]) -> TaskSettings:
        """Returns the settings with what the training data decides, such as the labels."""
        return settings

    @classmethod
    def configure_pooling(
        cls, start: PoolingConfig | None, asked: PoolingConfig, first: E
    ) -> PoolingConfig | None:
        """Returns how the model will turn a text into a vector, if the task trains that.

        `start` is the starting model's, `asked` the config's, and `first` a training example.
        """
        return None

    @classmethod
    def difficulty(cls, settings: TaskSettings) -> float:
        """Returns how much more than usual there is to learn. Epochs and learning rates follow."""
        return 1.0

    @classmethod
    def can_reuse_head(cls, old: TaskSettings, new: TaskSettings) -> bool:
        """Tells whether a fine-tuned model's head can go on learning, since it knows the labels."""
        same, known = ("name", "head", "frozen", "multi_label"), LabelVocabulary(old.labels)
        return (
            all(getattr(old, name) == getattr(new, name) for name in same)
            and old.columns.texts in (0, new.columns.texts)
            and (new.centre, new.spread) == (old.centre, old.spread)
            and all(known.find(label) is not None for label in new.labels)
            and set(new.tags) <= set(old.tags)
        )

    def with_class_weights(self, setting: str, examples: Sequence[E]) -> Self:
        """Returns the task with the weights that `task.class_weights` gives these classes."""
        return self

    # From examples to arrays, on the host.

    @abc.abstractmethod
    def encode(self, tokenizer: Tokenizer, examples: Sequence[E]) -> list[Instance]:
        """Tokenises the examples, in their order. This is where an unknown label is refused."""

    @abc.abstractmethod
    def row(self, inputs: PyTree, length: int) -> Row:
        """Returns one instance's arrays, padded to `length`. All zeros must count for nothing."""

    def packable(self, inputs: PyTree) -> tuple[TokenSequence, np.ndarray] | None:
        """Returns an instance's tokens and where its words start, if it may share a sequence."""
        return None

    # On the device.

    @property
    @abc.abstractmethod
    def num_outputs(self) -> int:
        """How many numbers the head gives for each thing that it scores."""

    @property
    def num_texts(self) -> int:
        """How many texts a sequence holds, which decides how wide the pooled features are."""
        return self.settings.columns.texts or 1

    @abc.abstractmethod
    def loss_term(self, logits: PyTree, batch: Batch) -> Term:
        """Returns the summed loss, and how many things it was summed over."""

    def outputs(self, logits: PyTree, batch: Batch) -> PyTree:
        """Returns what `decode` needs: an array, or a tuple of them, with a row for each input."""
        return logits

    # From outputs to predictions, on the host.

    @abc.abstractmethod
    def decode(self, example: E, outputs: Outputs) -> Prediction: ...

    def csv_cells(self, prediction: Prediction) -> Prediction:
        """Returns the columns that a table of predictions adds to those of its input."""
        return {name: value for name, value in prediction.items() if name not in self.echoed}

    # The encoder and the head as a `Problem`. Few tasks change these.

    @property
    def head(self) -> Head:
        kind, encoder = self.heads[self.settings.head], self.encoder
        return kind(encoder.architecture, encoder.execution, self.num_outputs, self.dropout)

    @property
    def gains_from_packing(self) -> bool:
        """Whether packing spares nearly all the work on padding. A head still reads padded rows."""
        if not (self.is_built_in and self.head.is_light):
            return False
        # A frozen encoder's tokens come from all of its layers.
        reads_little = (
            self.num_outputs <= _MOST_OUTPUTS_PER_PACKED_TOKEN and not self.settings.frozen
        )
        return self.head.pooled is not False or reads_little

    def features(self, params: Params, batch: Batch, seeds_B: Seeds) -> Features:
        frozen = self.settings.frozen
        only_pooled = self.head.pooled and not self.head.pools_by_mean

        def encode(batch: Batch, seeds_B: Seeds) -> Any:
            if only_pooled:
                return self.encoder.features_at(params, batch, seeds_B, batch["tokens"][:, :0])
            all_layers = frozen and not self.head.pools_by_mean
            return self.encoder.apply({"params": params}, batch, seeds_B, all_layers=all_layers)

        features = encode_packed(encode, batch, None if frozen else seeds_B)
        if not self.head.pools_by_mean:
            return features
        texts = self.num_texts
        opening = [name for name, _, _ in self.template.slots(texts)].index("A")
        pooled = pool_examples(features.tokens.astype(jnp.float32), batch, texts, opening)
        if self.head.normalizes:
            pooled *= jax.lax.rsqrt(jnp.square(pooled).mean(-1, keepdims=True) + 1e-12)
        return features.replace(pooled=pooled)

    def logits(self, params: Params, batch: Batch, seeds_B: Seeds = None) -> PyTree:
        features = self.features(params, batch, seeds_B)
        # The encoders branch their seeds from 0 upwards.
        return self.head.apply({"params": params["head"]}, features, batch, branch(seeds_B, 99))

    def sample_row(self) -> Row:
        """Returns a row with all that the head reads, which gives the parameters their shapes."""
        sequence = self.template.lay_out([[0]] * self.num_texts)
        return self.template.pad(sequence, 8) | word_fields([1], 8)

    def init(self, key: jax.Array) -> Params:
        encoder_key, head_key = jax.random.split(key)
        batch = stack_rows([self.sample_row()])
        params = dict(self.encoder.init(encoder_key, batch)["params"])
        features = Task.features(self, params, batch, None)
        return params | {"head": self.head.init(head_key, features, batch, None)["params"]}

    def is_trainable(self, part: str) -> bool:
        """A character CNN stays as pretraining left it, as in the paper."""
        return part == "head" if self.settings.frozen else part != "characters"

    def flops_per_token(self, length: int) -> int:
        """A frozen encoder has only a forward pass, which is a third of the work."""
        flops = super().flops_per_token(length)
        return flops // 3 if self.settings.frozen else flops

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        rows, seeds_B = as_rows(batch, dropout_seeds(keys_B) if train else None)
        return {self.settings.name: self.loss_term(self.logits(params, rows, seeds_B), rows)}, carry

    def coupled_loss(
        self, params: Params, batch: Batch, keys_B: jax.Array, in_parts: Callable[..., PyTree]
    ) -> Terms:
        def by_sequence(params: Params, part: Batch, seeds_R: jax.Array) -> PyTree:
            logits = self.logits(params, *as_rows(part, seeds_R))
            return jax.tree.map(lambda x: x.reshape(len(seeds_R), -1, *x.shape[1:]), logits)

        logits = in_parts(by_sequence, params, batch, dropout_seeds(keys_B))
        logits = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), logits)
        return {self.settings.name: self.loss_term(logits, as_rows(batch, None)[0])}


AnyTask = Task[Any]


def token_ids(tokenizer: Tokenizer, examples: Sequence[Example]) -> list[list[np.ndarray]]:
    """Returns, for each example, the token ids of each of its texts."""
    ids = iter(tokenizer.ids([text.strip() for example in examples for text in example.texts]))
    return [[next(ids) for _ in example.texts] for example in examples]


def truncate(
    template: Template, examples: Sequence[Sequence[Sequence[np.ndarray]]], limit: int
) -> list[list[list[np.ndarray]]]:
    """Cuts each example's sequences, of one text or two, to `limit`. It says how many were cut."""
    if cut := sum(max(map(template.length, sequences)) > limit for sequences in examples):
        log.warning("%d of %d examples were cut to %d tokens.", cut, len(examples), limit)
    return [[template.truncate(ids, limit) for ids in sequences] for sequences in examples]


def word_fields(positions: Sequence[int] | np.ndarray, length: int) -> Row:
    """Returns, for heads that score words, the token that stands for each, and which exist."""
    word_at = np.zeros(length, np.int32)
    word_at[: len(positions)] = positions
    return {"word_at": word_at, "is_word": np.arange(length) < len(positions)}


def is_example(batch: Batch) -> jax.Array:
    """Returns false for the sequences that only fill up a batch."""
    return batch["segment_ids"][..., 0] > 0


def sum_losses(losses: jax.Array, mask: jax.Array) -> Term:
    return Term(jnp.where(mask, losses, 0).sum(), mask.sum())

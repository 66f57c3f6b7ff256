"""What a task is: items become rows, a head scores those, and its answers are decoded."""

import abc
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from clozejax.families.family import Encoder
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.dropout import Seeds, branch, row_seeds
from clozejax.problem import Carry, Hparams, Problem, Term, Terms
from clozejax.tasks.heads import Head
from clozejax.tasks.labels.vocabulary import LabelList
from clozejax.tasks.reader import Columns, Format, Item, input_key
from clozejax.tasks.settings import TaskSettings
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Row, Template, TokenSequence, stack_rows
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# Without a length in the config: enough epochs for so many updates, within these bounds.
_UPDATES, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 3, 30
HEAD_RATE = 1e-3

Prediction = dict[str, Any]
Writer = Callable[[TaskSettings, Iterable[tuple[Item, Prediction]]], Iterator[str]]
"""Gives the lines of a task's customary format."""


class Instance(NamedTuple):
    """One input to the encoder. An item may have none, one, or one for each of its windows."""

    item: int
    length: int
    parts: Any
    class_id: int | None = None
    """Its class, if it must be trained in one batch with another of that class."""


Answered = Sequence[tuple[Instance, Any]]
"""One item's instances in order, each with its row of `Task.answers`."""


@dataclasses.dataclass(frozen=True)
class Task(Problem):
    encoder: Encoder
    template: Template
    settings: TaskSettings
    dropout: float = 0.0
    """Before the head."""
    class_weights: tuple[float, ...] = ()
    pooling: PoolingConfig | None = None
    """That of a sentence model."""

    format: ClassVar[Format]
    writers: ClassVar[dict[str, Writer]] = {}
    heads: ClassVar[dict[str, type[Head]]]
    """By `task.head`. The first is the default."""
    echoed: ClassVar[tuple[str, ...]] = ()
    """Fields of a prediction that only repeat its input."""
    takes_one_output: ClassVar[bool] = False
    """Whether it can use any pooled head that gives one number, as a published model's may."""

    # Its defaults.

    preset: ClassVar[dict[str, Any]] = {}
    """The config keys in which `finetune:NAME` differs from that of other tasks."""
    keys: ClassVar[tuple[str, ...]] = ()
    """The config keys that other tasks refuse."""
    longest: ClassVar[int] = 256
    """The row length, if the config has none and the model allows it."""
    lr_multiplier: ClassVar[float] = 1.0
    fewest_held_out: ClassVar[int] = 1
    """The fewest groups of items to hold out, unless that is over a quarter of them."""

    @classmethod
    def effort(cls, settings: TaskSettings) -> float:
        """How much more than usual there is to learn. It lengthens a run, and raises its rates."""
        return 1.0

    @classmethod
    def pace_of(cls, settings: TaskSettings) -> float:
        """Multiplies the rate that is chosen when the config has none."""
        return cls.lr_multiplier * math.sqrt(cls.effort(settings))

    @classmethod
    def head_rate_of(cls, settings: TaskSettings) -> float:
        """It takes the place of `HEAD_RATE` when the config has no rate for the encoder."""
        return float(f"{HEAD_RATE * cls.effort(settings):.2g}")

    def epochs(self, steps_per_epoch: int) -> float:
        """The length of a run, if the config has none."""
        effort = self.effort(self.settings)
        enough = max(math.ceil(effort * _UPDATES / steps_per_epoch), _FEWEST_EPOCHS)
        return min(enough, round(effort * _MOST_EPOCHS))

    def weighted(self, spec: str, items: Sequence[Item]) -> "Task":
        """With the weights that `task.class_weights` gives the classes of these training items."""
        return self

    @classmethod
    def head_fits(cls, old: TaskSettings, new: TaskSettings) -> bool:
        """Whether a fine-tuned model's own head can go on learning, because it knows the labels."""
        same, known = ("name", "head", "frozen", "multi_label"), LabelList(old.labels)
        return (
            all(getattr(old, name) == getattr(new, name) for name in same)
            and old.columns.texts in (0, new.columns.texts)
            and (new.centre, new.spread) == (old.centre, old.spread)
            and all(known.find(label) is not None for label in new.labels)
            and set(new.tags) <= set(old.tags)
        )

    # From items to rows.

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        """The settings with what the training data decides, such as the labels."""
        return settings

    @classmethod
    def columns_of(cls, items: Sequence[Item]) -> Columns | None:
        """The columns that the items were found in, if a reader chose among several."""
        return None

    @classmethod
    def pooling_of(
        cls, start: PoolingConfig | None, asked: PoolingConfig, first: Item
    ) -> PoolingConfig | None:
        """How the model will turn a text into a vector, if the task trains that.

        `asked` has the config's length and prompts, and `first` is a training item.
        """
        return None

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Gives each item's keys. Items that share one stay on the same side of a hold-out."""
        return [[input_key(*item.texts)] for item in items]

    @abc.abstractmethod
    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        """In the order of the items. This is where a gold label is refused."""

    @abc.abstractmethod
    def row(self, parts: Any, length: int) -> Row:
        """An all-zero row must count for nothing."""

    def packable(self, parts: Any) -> tuple[TokenSequence, np.ndarray] | None:
        """The example and where its words start, if the head lets it share a row with others."""
        return None

    def truncated(
        self, examples: Sequence[Sequence[Sequence[np.ndarray]]], spare: int = 0
    ) -> list[Any]:
        """Each example's texts or pairs, cut to fit a row. It says how many examples lost some."""
        limit = self.settings.max_length - spare
        if cut := sum(max(map(self.template.length, rows)) > limit for rows in examples):
            log.warning("%d of %d examples were cut to %d tokens.", cut, len(examples), limit)
        return [[self.template.truncate(ids, limit) for ids in rows] for rows in examples]

    # On the device.

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """How many numbers the head gives for each thing that it scores."""

    @property
    def head(self) -> Head:
        kind = self.heads[self.settings.head]
        shape, execution = self.encoder.architecture, self.encoder.execution
        return kind(shape, execution, self.outputs, self.dropout)

    def is_trainable(self, part: str) -> bool:
        """A character CNN stays as pretraining left it, as in the paper."""
        return part == "head" if self.settings.frozen else part != "characters"

    def flops_per_token(self, length: int) -> int:
        """A frozen encoder has only a forward pass, which is a third of the work."""
        flops = super().flops_per_token(length)
        return flops // 3 if self.settings.frozen else flops

    def features(self, params: Params, batch: Batch, seeds_B: Seeds) -> Features:
        frozen = self.settings.frozen
        seeds_B = None if frozen else seeds_B
        if self.head.pooled:
            return self.encoder.features_at(params, batch, seeds_B, batch["tokens"][:, :0])
        features: Any = self.encoder.apply({"params": params}, batch, seeds_B, all_layers=frozen)
        return features

    def sample(self) -> Row:
        """A row with all that the head reads, to shape the parameters by."""
        return self.template.pad(self.template.lay_out([[0]] * self.num_texts), 8) | word_fields(
            [1], 8
        )

    def init(self, key: jax.Array) -> Params:
        encoder_key, head_key = jax.random.split(key)
        batch = stack_rows([self.sample()])
        params = dict(self.encoder.init(encoder_key, batch)["params"])
        features = Task.features(self, params, batch, None)
        return params | {"head": self.head.init(head_key, features, batch, None)["params"]}

    @property
    def num_texts(self) -> int:
        """In a row. That decides how wide the pooled features are."""
        return self.settings.columns.texts or 1

    def logits(self, params: Params, batch: Batch, seeds_B: Seeds = None) -> Any:
        features = self.features(params, batch, seeds_B)
        # The encoders branch their seeds from 0 upwards.
        return self.head.apply({"params": params["head"]}, features, batch, branch(seeds_B, 99))

    @abc.abstractmethod
    def loss_term(self, scores: Any, batch: Batch) -> Term:
        """The loss."""

    def answers(self, scores: Any, batch: Batch) -> Any:
        """What the host needs in order to decode: arrays whose first axis is the rows."""
        return scores

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        scores = self.logits(params, batch, row_seeds(keys_B) if train else None)
        return {self.settings.name: self.loss_term(scores, batch)}, carry

    def coupled_loss(self, params: Params, batch: Batch, keys_B: jax.Array, in_parts: Any) -> Terms:
        scores = in_parts(functools.partial(self.logits, params), batch, row_seeds(keys_B))
        return {self.settings.name: self.loss_term(scores, batch)}

    # From answers to results.

    @abc.abstractmethod
    def decode(self, item: Item, answered: Answered) -> Prediction:
        """The fields that `predict` prints."""

    def activated(self, score: float) -> float:
        """A head's one output, as a published model gives it."""
        return math.exp(-np.logaddexp(0, -score)) if self.settings.sigmoid else score

    def cells(self, prediction: Prediction) -> Prediction:
        """The columns that a table of predictions adds to those of its input."""
        return {name: value for name, value in prediction.items() if name not in self.echoed}

    # Measuring keeps something of every example, so it keeps no more than it needs.

    def gist(self, answers: Any) -> Any:
        """What `verdict` and `tuned` need of a row of `answers`."""
        return answers

    def verdict(self, item: Item, answered: Answered) -> Prediction:
        """From gists, what `measure` and `review` need of a prediction."""
        return self.decode(item, answered)

    def tuned(self, items: Sequence[Item], answered: Sequence[Answered]) -> TaskSettings:
        """The settings with what the validation data decides."""
        return self.settings

    @property
    @abc.abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """Those that the best model can be chosen by. The first is the default."""

    def metrics_of(self, items: Sequence[Item]) -> tuple[str, ...]:
        """Those of the `metrics` that these items can measure."""
        return self.metrics

    @abc.abstractmethod
    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The `metrics`, and any details."""

    def review(self, items: Sequence[Item], verdicts: Sequence[Prediction]) -> dict[str, Any]:
        """What the report shows of the mistakes, if anything. See `confusion.review`."""
        return {}


def pieces_of(tokenizer: Tokenizer, items: Sequence[Item]) -> list[list[np.ndarray]]:
    """For each item, the ids of each of its texts."""
    pieces = iter(tokenizer.ids([text.strip() for item in items for text in item.texts]))
    return [[next(pieces) for _ in item.texts] for item in items]


def word_fields(first_pieces: Sequence[int] | np.ndarray, length: int) -> Row:
    """For heads that score words: where each word's first piece is, and which words exist."""
    word_at = np.zeros(length, np.int32)
    word_at[: len(first_pieces)] = first_pieces
    return {"word_at": word_at, "is_word": np.arange(length) < len(first_pieces)}


def in_use(batch: Batch) -> jax.Array:
    """False for the rows, or a row's options, that only fill up a batch."""
    return batch["segment_ids"][..., 0] > 0

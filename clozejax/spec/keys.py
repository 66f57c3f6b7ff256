"""Defines every config key as a field of its section, with its default, range and meaning."""

# ruff: noqa: RUF009
import csv
import dataclasses
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.io.source import Data
from clozejax.plugins import PLUGIN_KEYS

DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
LENGTH_KEYS = frozenset({"train.steps", "train.epochs", "train.tokens"})
"""A run's length is one of these."""
_ORIGINS = ("set_by_user", "set_by_preset", "from_stored_run")


class Key(NamedTuple):
    """A config key: its default, its help text, and the values that it takes."""

    default: Any
    meaning: str
    kind: type = str
    """`str`, `bool`, `int` or `float`. Unless the default is None, this becomes its type."""
    choices: Sequence[str] | Callable[[], Sequence[str]] = ()
    least: float = 0
    below: float = math.inf
    may_change: bool = False
    """Whether a restart may change it."""


def _key(default: Any, meaning: str, **rules: Any) -> Any:
    return dataclasses.field(default=default, metadata={"key": Key(default, meaning, **rules)})


def _one_of(choices: str, meaning: str) -> Any:
    """Defines a key whose default is the first of its choices."""
    return _key(choices.split()[0], meaning, choices=choices.split())


def _dropout(where: str) -> Any:
    return _key(None, f"dropout {where}; if unset, 0, or what `init_from` has", below=1)


def _changeable(default: Any, meaning: str, **rules: Any) -> Any:
    """Defines a key that a restart may change."""
    return _key(default, meaning, may_change=True, **rules)


# These tables import JAX, which the refusal of a mistyped key should not wait for.
def _families() -> list[str]:
    from clozejax.families import FAMILIES

    return list(FAMILIES)


def _objectives() -> list[str]:
    from clozejax.objectives import OBJECTIVES

    return ["auto", *OBJECTIVES]


def _tasks() -> list[str]:
    from clozejax.tasks import TASKS

    return ["none", *TASKS]


def _heads() -> list[str]:
    from clozejax.tasks import TASKS

    return ["auto", *dict.fromkeys(name for task in TASKS.values() for name in task.heads)]


@dataclasses.dataclass(frozen=True)
class DataSpec:
    # A restart compares the contents of the data, so their paths may change.
    train: Data = _changeable(
        "", "a file, a folder, a glob, `tfds:NAME#SPLIT`, or a list with commas"
    )
    valid: Data = _changeable(
        "", "the same for validation; if unset, some training data is held out"
    )
    weights: str = _key(
        "", "the share of the tokens for each entry of `data.train`, such as `0.7,0.3`"
    )
    hold_out: float = _key(
        0.02,
        "the share held out when `data.valid` is unset; with 0, `classify` cross-validates",
        below=0.5,
    )
    max_length: int | None = _key(
        None, "the sequence length; if unset, 128 or what suits the task", least=8, below=2**20
    )
    examples: str = _one_of(
        "paragraph line document block",
        "what an example of a corpus is; a `block` fills a sequence",
    )
    max_tokens: int = _key(0, "train on an even sample of so many tokens; 0 is all", below=2**63)
    text_column: str = _key("", "the field that holds the text, if not `text`")
    pair_column: str = _key("", "tasks: the field that holds a pair's second text")
    label_column: str = _key("", "tasks: the field that holds the label")
    labels: str = _key(
        "", "tasks: the classes, or the names of integer labels, in order, with commas"
    )
    depth: int = _key(100, "rank: the first stage's documents for each query", least=1)
    query_ids: str = _one_of("auto number position", "rank: what judgments call a topic by")
    encoding: str = _key("utf-8", "the encoding of the files")
    cache: str = _changeable(
        "",
        "where token stores go, also `gs://`; the default is [the usual "
        "cache](pretraining.md#the-corpus)",
    )
    cache_gb: float = _changeable(
        0.0,
        "the local disk for tokens that are fetched from a bucket; 0 means 16 GB, or more if that "
        "is needed",
    )
    shuffle_shards: int = _key(
        32, "how many shards of 16M tokens are shuffled together; 0 is all of them"
    )

    @property
    def shares(self) -> list[float]:
        """The `weights`, scaled to add up to 1. Empty if there are none."""
        weights = [float(weight) for weight in self.weights.split(",") if self.weights]
        return [weight / sum(weights) for weight in weights]

    def read_options(self, notes: Notes | None = None, legacy: bool = False) -> ReadOptions:
        # In `data.labels`, a name with a comma is quoted as in a CSV.
        listed = next(csv.reader([self.labels.replace("\n", " ")], skipinitialspace=True), [])
        labels = tuple(name.strip() for name in listed if name.strip())
        options = ReadOptions.of(vars(self))
        return dataclasses.replace(options, labels=labels, notes=notes or Notes(), legacy=legacy)


@dataclasses.dataclass(frozen=True)
class TokenizerSpec:
    path: str = _key("", "a `tokenizer.json` or a MODEL whose tokenizer to use")
    kind: str = _one_of("bpe wordpiece word", "what to train when none is given")
    vocab_size: int = _key(
        8192, "the size of its vocabulary, special tokens included", least=32, below=2**24
    )
    lowercase: bool = _key(False, "whether it folds letter case")
    add_words: str = _key(
        "", "words to add to the vocabulary: a file of them, or how many to learn from the corpus"
    )


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    encoder: str = _key("two_tower", "the encoder family", choices=_families)
    width: int = _key(256, "the width of the token states", least=2, below=2**18)
    layers: int = _key(4, "blocks (in each tower)", least=1, below=2**12)
    heads: int = _key(4, "attention heads", least=1)
    ffn_width: int = _key(0, "the feed-forward layer's width; 0 is 4 × `model.width`", below=2**20)
    activation: str = _one_of(
        "relu relu2 gelu gelu_tanh silu swiglu", "the feed-forward layer's activation"
    )
    pre_norm: bool = _key(True, "norms come before each layer, not after its residual")
    norm_epsilon: float = _key(1e-05, "LayerNorm's epsilon")
    bias: bool = _key(True, "dense layers and norms have biases")
    positions: str = _one_of(
        "sinusoidal rotary learned relative",
        "the kind of position encoding, [among its family's](pretraining.md#families)",
    )
    max_positions: int = _key(512, "the size of the learned position table", least=8, below=2**24)
    init: str = _one_of(
        "xavier normal", "the weights' initialiser; `normal` has a deviation of 0.02"
    )
    zero_slot: bool = _key(False, "a block's attention has an all-zero key and value")
    qk_norm: bool = _key(False, "two-tower and BERT: each head's queries and keys are normalised")
    window: int = _key(
        64, "ModernBERT: how far a local block sees either way", least=1, below=2**20
    )
    global_every: int = _key(3, "ModernBERT: one block in this many is global", least=1)
    query: str = _one_of("sum concat residual", "how the combination layer joins the towers")
    combination_heads: int = _key(0, "its attention heads; 0 is `model.heads`")
    scale_combination: bool = _key(True, "its scores are divided by √(head width)")
    characters: int = _key(
        0, "two-tower: the width of a character CNN's bytes; 0 has no CNN", below=2**12
    )
    cutoffs: str = _key("", "two-tower: where an adaptive softmax's tails start: `60000,220000`")
    dropout: float | None = _dropout("on embeddings and residual updates")
    attention_dropout: float | None = _dropout("on attention weights")
    activation_dropout: float | None = _dropout("inside the feed-forward layer")


@dataclasses.dataclass(frozen=True)
class ObjectiveSpec:
    name: str = _key(
        "auto", "what to pretrain with; `auto` is the family's default", choices=_objectives
    )
    direction_weight: float = _key(0.15, "triplet: the weight of each direction's loss")
    teacher: float = _key(
        0.0, "streams: the share of the loss that is divergence from the original's predictions"
    )
    teacher_stride: int = _key(6, "streams: the original hides one token in this many", least=1)
    mask_share: float = _key(0.15, "masked: the share of tokens that are targets", below=1)
    keep_share: float = _key(0.1, "masked: the share of targets left as they are")
    random_share: float = _key(0.1, "masked: the share of targets replaced at random")
    whole_words: bool | None = _key(
        None,
        "cloze, triplet, streams: a token does not see the rest of its word; masked: a word's "
        "tokens are chosen together; if unset, what a one-pass `init_from` has, or else false",
    )
    next_sentence: bool = _key(False, "BERT and XLNet: add next-sentence prediction")
    partial: int = _key(6, "permutation: one token in this many is a target", least=1, below=2**12)
    max_span: int = _key(
        5, "permutation: the most words in a span of targets", least=1, below=2**12
    )
    memory: int = _key(0, "XLNet: positions of memory", below=2**20)
    reuse: int = _key(
        0, "XLNet: tokens that a sequence advances by in a step; 0 gives packed sequences"
    )
    reverse: bool = _key(False, "XLNet: half of each batch is reversed text")


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    name: str = _key("none", "what to fine-tune for; `none` pretrains", choices=_tasks)
    head: str = _key("auto", "one of [the task's heads](tasks.md#heads)", choices=_heads)
    frozen: bool | None = _key(
        None,
        "train only the head; if unset, true [with few examples](tasks.md#few-labelled-examples)",
    )
    dropout: float | None = _key(
        None, "dropout before the head; if unset, 0.1, or 0.3 with `crf`", below=1
    )
    multi_label: bool = _key(False, "classify: a cell may list several labels")
    class_weights: str = _key("", "classify: `balanced`, or a list such as `spam=3,ham=1`")
    query_prompt: str = _key("", "embed: goes before each query; if unset, the model's own")
    document_prompt: str = _key("", "embed: goes before each document; if unset, the model's own")
    metric: str = _key("", "what the best model is chosen by; if unset, the task's first metric")


@dataclasses.dataclass(frozen=True)
class TrainSpec:
    steps: int | None = _changeable(
        None, "updates; setting it clears `train.epochs` and `train.tokens`", least=1
    )
    epochs: float | None = _changeable(
        None,
        "passes over the data; if unset, 1 or what suits the task. 0 fits a linear classifier",
        below=2**31,
    )
    tokens: int | None = _changeable(
        None, "pretraining: the run's length in tokens", least=1, below=2**63
    )
    batch_size: int = _key(
        32, "sequences per update, or a task's examples, over all devices", least=1, below=2**24
    )
    pack: bool | None = _key(
        None, "tasks: put several examples into a sequence; if unset, where that saves work"
    )
    accumulate: int = _changeable(1, "how many microbatches an update is computed in", least=1)
    log_every: int = _changeable(10, "steps between lines of `metrics.jsonl`", least=1)
    eval_every: int | None = _changeable(
        None, "steps between validations; if unset, 500 or a task's epoch; 0 is the end only"
    )
    patience: int = _changeable(
        0, "tasks: stop after so many validations with no gain; 0 never does"
    )
    eval_batches: int = _key(50, "the most batches of a corpus that are validated; 0 is all")
    evaluate: str = _changeable("", "files of minimal pairs or text, measured at each validation")
    average: float = _key(
        0.0,
        "the decay of a moving average of the weights, which is then the model; 0 keeps none",
        below=1,
    )
    wandb: str = _changeable("", "a Weights & Biases project to log to")
    checkpoint_every: int = _changeable(500, "steps between checkpoints; 0 saves only at the end")
    keep_every: int = _changeable(0, "steps between checkpoints that are kept for good")
    precision: str = _one_of(
        "auto float32 bfloat16 float16",
        "what the model computes in; `auto` [suits the device](clusters.md)",
    )
    remat: bool = _changeable(False, "recompute each block in the backward pass, to save memory")
    unroll: bool | None = _changeable(
        None,
        "faster steps, but longer compilation; if unset, true for up to two layers, and on a CPU "
        "for a run that is long enough to gain",
    )
    loss_chunks: int = _changeable(4, "how many parts the logits are computed in", least=1)
    fused_attention: bool = _changeable(
        True, "use a GPU's or a TPU's attention kernel where it fits"
    )
    profile_at: int = _changeable(
        0, "trace five steps from this one, for TensorBoard; 0 traces none"
    )


@dataclasses.dataclass(frozen=True)
class OptimizerSpec:
    name: str = _one_of("adamw muon sgd", "the optimiser; `sgd` has Nesterov momentum")
    learning_rate: float | None = _key(
        None, "the peak learning rate; if unset, 0.001 or what suits the weights of `init_from`"
    )
    head_rate: float | None = _key(None, "the head's peak learning rate, if it differs")
    layer_decay: float = _key(1.0, "each block's learning rate, as a share of the next one's")
    adapt_rate: float | None = _changeable(
        None,
        "the peak learning rate with `init_from`; a `learning_rate` that you set overrides a "
        "preset's `adapt_rate`",
    )
    schedule: str = _one_of(
        "cosine linear hold wsd",
        "the decay after warm-up; `hold` is constant for half the run and then linear, and `wsd` "
        "is linear over the last `decay` steps",
    )
    decay: float = _key(
        0.1,
        "`wsd`: steps of decay or, below 1, their share of the run; 0 never decays",
        below=2**31,
    )
    warmup: float = _key(0.1, "steps of warm-up or, below 1, their share of the run", below=2**31)
    start_rate: float = _key(0.0, "the learning rate that warm-up starts from")
    final_rate: float = _key(0.0, "the learning rate that the decay ends at")
    momentum: float = _key(0.9, "momentum, and Adam's β₁", below=1)
    beta2: float = _key(0.999, "Adam's β₂", below=1)
    epsilon: float = _key(1e-08, "Adam's epsilon")
    bias_correction: bool = _key(True, "Adam corrects its moments' bias")
    weight_decay: float = _key(0.0, "decoupled decay, on matrices and embeddings only")
    sparse: bool = _key(False, "tasks: update only the batch's words, without momentum")
    clip_norm: float = _key(1.0, "the largest gradient norm; 0 clips nothing")


@dataclasses.dataclass(frozen=True)
class MeshSpec:
    data: int = _changeable(-1, "devices that split the batch; one axis may be −1", least=-1)
    fsdp: int = _changeable(1, "devices that split the batch and the weights", least=-1)
    tensor: int = _changeable(1, "devices that split heads and feed-forward layers", least=-1)


@dataclasses.dataclass(frozen=True)
class TunerSpec:
    name: str = _one_of("none gp_ts random", "what chooses the masking shares during the run")
    every: int = _key(500, "updates between its decisions", least=1)
    knobs: str = _one_of(
        "mask_share all", "what it tunes; `all` adds `keep_share` and `random_share`"
    )
    trend: bool = _key(True, "it allows for rewards that shrink with time; the paper's does not")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """A config as frozen, typed values. `spec["train.steps"]` is `spec.train.steps`."""

    seed: int = _key(0, "the random seed, which fixes the whole run")
    init_from: str = _key("", "a MODEL to start from; it brings its architecture and tokenizer")
    resume_from: str = _key(
        "", "`RUN@STEP`: a new run goes on from there, with that optimiser state and data position"
    )
    preset: str = _changeable(
        "", "the preset that the config is built on; a preset sets this itself"
    )
    data: DataSpec
    tokenizer: TokenizerSpec
    model: ModelSpec
    objective: ObjectiveSpec
    task: TaskSpec
    train: TrainSpec
    optimizer: OptimizerSpec
    mesh: MeshSpec
    tuner: TunerSpec
    plugin_values: Mapping[str, Any]
    """The values of the keys that plug-ins bring, by their dotted names."""
    set_by_user: frozenset[str] = dataclasses.field(compare=False)
    """The keys whose values come neither from a preset nor from the defaults."""

    set_by_preset: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    """For a preset that is built on another, such as a stage of a recipe: the keys it changes."""
    from_stored_run: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    """The keys whose values a restart has taken from the stored config."""

    @classmethod
    def of(cls, values: Mapping[str, Any], **origins: Any) -> "RunSpec":
        """Builds a spec from the values of all the keys, by their dotted names."""
        fields = nested({name: values[name] for name in KEYS})
        for section, section_class in _SECTIONS.items():
            fields[section] = section_class(**fields[section])
        plugin_values = {name: value for name, value in values.items() if name not in KEYS}
        return cls(**fields, plugin_values=plugin_values, **origins)

    def __getitem__(self, name: str) -> Any:
        if name not in KEYS:
            return self.plugin_values.get(name, PLUGIN_KEYS[name].default)
        section, _, leaf = name.rpartition(".")
        return getattr(getattr(self, section) if section else self, leaf)

    def flat(self) -> dict[str, Any]:
        return {name: self[name] for name in (*KEYS, *self.plugin_values)}

    def changed(self, values: Mapping[str, Any]) -> "RunSpec":
        origins = {name: getattr(self, name) for name in _ORIGINS}
        return self.of(self.flat() | dict(values), **origins)

    def plugin_options(self, name: str) -> dict[str, Any]:
        """Returns the values of the keys that the named family, objective or task brings."""
        return nested(self.plugin_values).get(name, {})

    @property
    def pretrains(self) -> bool:
        return self.task.name == "none"

    @property
    def starts_from(self) -> str:
        """The model or the run that brings the architecture and the tokenizer, if there is one."""
        return self.init_from or self.resume_from

    @property
    def converts(self) -> bool:
        """Whether the run turns a masked model into one that scores in one pass."""
        return self.pretrains and self.objective.name == "streams"

    @property
    def length(self) -> int:
        """The sequence length, which `resolve` or `inherit_from_model` has settled."""
        assert self.data.max_length is not None
        return self.data.max_length


def is_of_the_model(name: str) -> bool:
    """Says whether a key is decided by the model or the run that a run starts from."""
    section, _, leaf = name.partition(".")
    return (
        name in KEYS and section in ("model", "tokenizer") and leaf not in (*DROPOUTS, "add_words")
    )


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Groups values that have dotted names into a dict for each section."""
    sections: dict[str, Any] = {}
    for name, value in values.items():
        section, _, leaf = name.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[leaf] = value
    return sections


def _keys(section: Any, prefix: str = "") -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            keys |= _keys(field.type, f"{field.name}.")
        elif key := field.metadata.get("key"):
            kind, *_ = typing.get_args(field.type) or [field.type]
            keys[prefix + field.name] = key._replace(kind=kind)
    return keys


KEYS = _keys(RunSpec)
"""Our keys, by their dotted names. Those of plug-ins are in `PLUGIN_KEYS`."""
_SECTIONS: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(RunSpec)
    if dataclasses.is_dataclass(field.type)
}

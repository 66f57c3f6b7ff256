"""Every config key, with its default, the values it takes and its meaning."""

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Key:
    default: Any
    meaning: str
    kind: type
    choices: tuple[str, ...] = ()
    least: float = 0
    below: float = math.inf
    may_change: bool = False
    """Whether a restart may change it."""


def _key(default: Any, meaning: str, **rules: Any) -> Key:
    return Key(default, meaning, rules.pop("kind", type(default)), **rules)


def _one_of(choices: str, meaning: str) -> Key:
    """The first choice is the default."""
    return Key(choices.split()[0], meaning, str, tuple(choices.split()))


def _dropout(where: str) -> Key:
    return Key(None, f"dropout {where}; unset means 0, or what `init_from` has", float, below=1)


def _free(default: Any, meaning: str, **rules: Any) -> Key:
    return _key(default, meaning, may_change=True, **rules)


KEYS: dict[str, Key] = {
    "seed": _key(0, "fixes the whole run", below=2**31),
    "init_from": _key("", "a MODEL to start from; it brings its architecture and tokenizer"),
    # A restart compares the contents of the data, so their paths are free.
    "data.train": _free("", "a file, a folder, a glob, `tfds:NAME#SPLIT`, or a list with commas"),
    "data.valid": _free("", "the same for validation; unset, some training data is held out"),
    "data.hold_out": _key(0.02, "the share held out when `data.valid` is unset", below=0.5),
    "data.max_length": _key(
        None, "tokens per row; unset, 128 or what suits the task", kind=int, least=8
    ),
    "data.examples": _one_of("paragraph line block", "a corpus's examples; a `block` fills a row"),
    "data.max_tokens": _key(0, "train on an even sample of so many tokens; 0 is all"),
    "data.text_column": _key("", "the field that holds the text, if not `text`"),
    "data.pair_column": _key("", "tasks: the field that holds a pair's second text"),
    "data.label_column": _key("", "tasks: the field that holds the label"),
    "data.labels": _key("", "tasks: the names of integer labels, in order, with commas"),
    "data.depth": _key(100, "rank: the first stage's documents for each query", least=1),
    "data.query_ids": _one_of("auto number position", "rank: what judgments call a topic by"),
    "data.encoding": _key("utf-8", "the encoding of the files"),
    "data.cache": _free(
        "", "where token stores go, also `gs://`; unset, see [the cache](pretraining.md#the-corpus)"
    ),
    "tokenizer.path": _key("", "a `tokenizer.json` or a MODEL whose tokenizer to use"),
    "tokenizer.kind": _one_of("bpe wordpiece word", "what to train when none is given"),
    "tokenizer.vocab_size": _key(8192, "its pieces, special tokens included", least=32),
    "tokenizer.lowercase": _key(False, "whether it folds letter case"),
    "model.encoder": _one_of("two_tower bert xlnet", "the encoder family"),
    "model.width": _key(256, "the width of the token states", least=2),
    "model.layers": _key(4, "blocks (in each tower)", least=1),
    "model.heads": _key(4, "attention heads", least=1),
    "model.ffn_width": _key(0, "the feed-forward layer's width; 0 is 4 × `model.width`"),
    "model.activation": _one_of(
        "relu relu2 gelu gelu_tanh silu swiglu", "in the feed-forward layer"
    ),
    "model.pre_norm": _key(True, "norms come before each layer, not after its residual"),
    "model.norm_epsilon": _key(1e-5, "LayerNorm's epsilon"),
    "model.bias": _key(True, "dense layers and norms have biases"),
    "model.positions": _one_of(
        "sinusoidal rotary learned relative",
        "two-tower: `sinusoidal` or `rotary`; BERT: `learned` or `rotary`; XLNet: `relative`",
    ),
    "model.max_positions": _key(512, "rows of the learned position table", least=8),
    "model.init": _one_of("xavier normal", "`normal` has a deviation of 0.02"),
    "model.zero_slot": _key(False, "a block's attention has an all-zero key and value"),
    "model.query": _one_of("sum concat residual", "how the combination layer joins the towers"),
    "model.combination_heads": _key(0, "its attention heads; 0 is `model.heads`"),
    "model.scale_combination": _key(True, "its scores are divided by √(head width)"),
    "model.characters": _key(0, "two-tower: the width of a character CNN's bytes; 0 has no CNN"),
    "model.cutoffs": _key("", "two-tower: where an adaptive softmax's tails start: `60000,220000`"),
    "model.dropout": _dropout("on embeddings and residual updates"),
    "model.attention_dropout": _dropout("on attention weights"),
    "model.activation_dropout": _dropout("inside the feed-forward layer"),
    "objective.name": _one_of(
        "auto cloze bilm triplet masked permutation streams", "`auto` is the encoder's own"
    ),
    "objective.direction_weight": _key(0.15, "triplet: the weight of each direction's loss"),
    "objective.teacher": _key(0.0, "streams: the weight of the original model's own predictions"),
    "objective.teacher_stride": _key(
        6, "streams: the original hides one token in this many", least=1
    ),
    "objective.mask_share": _key(0.15, "masked: the share of tokens that are targets", below=1),
    "objective.keep_share": _key(0.1, "masked: the share of targets left as they are"),
    "objective.random_share": _key(0.1, "masked: the share of targets replaced at random"),
    "objective.whole_words": _key(False, "masked: a word's pieces are chosen together"),
    "objective.next_sentence": _key(False, "BERT and XLNet: add next-sentence prediction"),
    "objective.partial": _key(6, "permutation: one token in this many is a target", least=1),
    "objective.max_span": _key(5, "permutation: the most words in a span of targets", least=1),
    "objective.memory": _key(0, "XLNet: positions of memory"),
    "objective.reuse": _key(0, "XLNet: tokens that a lane advances by; 0 gives packed rows"),
    "objective.reverse": _key(False, "XLNet: half of each batch is reversed text"),
    "task.name": _one_of(
        "none classify regress tag choice parse qa rank", "what to fine-tune for; `none` pretrains"
    ),
    "task.head": _one_of(
        "auto crf xlnet kernels", "`crf` for tag, `xlnet` for qa, `kernels` for rank"
    ),
    "task.frozen": _key(False, "train only the head, on a learned mix of the encoder's layers"),
    "task.dropout": _key(
        None, "dropout before the head; unset, 0.1, or 0.3 with `crf`", kind=float, below=1
    ),
    "task.multi_label": _key(False, "classify: a cell may list several labels"),
    "task.class_weights": _key("", "classify: `balanced`, or a list such as `spam=3,ham=1`"),
    "task.metric": _key("", "what the best model is chosen by; unset, the task's first metric"),
    "train.steps": _free(None, "updates; setting it clears `train.epochs`", kind=int, least=1),
    "train.epochs": _free(
        None, "passes over the data; with neither, 1 or what suits the task", kind=float
    ),
    "train.batch_size": _key(32, "rows per update, over all devices", least=1),
    "train.accumulate": _free(1, "how many parts an update is computed in", least=1),
    "train.log_every": _free(10, "steps between lines of `metrics.jsonl`", least=1),
    "train.eval_every": _free(
        None, "steps between validations; unset, 500 or a task's epoch; 0 is the end only", kind=int
    ),
    "train.patience": _free(0, "tasks: stop after so many validations with no gain; 0 never does"),
    "train.eval_batches": _key(50, "the most batches of a corpus that are validated; 0 is all"),
    "train.checkpoint_every": _free(500, "steps between checkpoints; 0 saves only at the end"),
    "train.keep_every": _free(0, "steps between checkpoints that are kept for good"),
    "train.precision": _one_of("auto float32 bfloat16 float16", "what the model computes in"),
    "train.remat": _free(False, "recompute each block in the backward pass, to save memory"),
    "train.unroll": _free(
        None, "faster steps, but longer compilation; unset, true for up to two layers", kind=bool
    ),
    "train.loss_chunks": _free(4, "how many parts the logits are computed in", least=1),
    "train.fused_attention": _free(True, "use a GPU's or a TPU's attention kernel where it fits"),
    "train.profile_at": _free(0, "trace five steps from this one, for TensorBoard; 0 traces none"),
    "optimizer.name": _one_of("adamw muon sgd", "`sgd` has Nesterov momentum"),
    "optimizer.learning_rate": _key(
        None, "the peak rate; unset, 0.001 or what suits the weights of `init_from`", kind=float
    ),
    "optimizer.head_rate": _key(None, "the head's peak rate, if it has its own", kind=float),
    "optimizer.layer_decay": _key(1.0, "each block's rate, as a share of the next one's"),
    "optimizer.adapt_rate": _key(
        None, "the peak rate with `init_from`; a `learning_rate` flag clears it", kind=float
    ),
    "optimizer.schedule": _one_of(
        "cosine linear hold", "the decay after warm-up; `hold` stays level for half, then is linear"
    ),
    "optimizer.warmup": _key(0.1, "steps of warm-up or, below 1, their share of the run"),
    "optimizer.start_rate": _key(0.0, "the rate that warm-up starts from"),
    "optimizer.final_rate": _key(0.0, "the rate that the decay ends at"),
    "optimizer.momentum": _key(0.9, "momentum, and Adam's β₁", below=1),
    "optimizer.beta2": _key(0.999, "Adam's β₂", below=1),
    "optimizer.epsilon": _key(1e-8, "Adam's epsilon"),
    "optimizer.bias_correction": _key(True, "Adam corrects its moments' bias"),
    "optimizer.weight_decay": _key(0.0, "decoupled decay, on matrices and embeddings only"),
    "optimizer.sparse": _key(False, "tasks: update only the batch's words, without momentum"),
    "optimizer.clip_norm": _key(1.0, "the largest gradient norm; 0 clips nothing"),
    "mesh.data": _free(-1, "devices that split the batch; one axis may be −1", least=-1),
    "mesh.fsdp": _free(1, "devices that split the batch and the weights", least=-1),
    "mesh.tensor": _free(1, "devices that split heads and feed-forward layers", least=-1),
    "tuner.name": _one_of("none gp_ts random", "what chooses the masking shares during the run"),
    "tuner.every": _key(500, "updates between its decisions", least=1),
    "tuner.knobs": _one_of("mask_share all", "`all` adds `keep_share` and `random_share`"),
    "tuner.trend": _key(True, "it allows for rewards that shrink with time; the paper's does not"),
}

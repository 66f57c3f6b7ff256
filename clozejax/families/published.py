"""The form of the tables that map a Hugging Face model's settings and weights to ours.

A name table maps a weight's name in `transformers` to its path in our parameters. `{}` is a block's
number. A word after the path names a change of layout (see `store/huggingface/weights.py`), where
`dense` and `norm` stand for a weight and a bias. Commas in a path's last part list layers that
`transformers` fuses into one. A table may list weights that only some checkpoints have.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

Names = dict[str, str]

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "relu": "relu",
    "relu2": "relu2",
    "silu": "silu",
    "swish": "silu",
}


@dataclasses.dataclass(frozen=True)
class HFMapping:
    """How one Hugging Face `model_type` maps to one of our families."""

    stem: str
    """The start of its class names, such as `Bert`."""
    prefix: str
    """The prefix of the encoder's weights, in a model with a head."""
    template: str
    """Where the special tokens go, for a folder whose tokenizer does not say."""
    settings: dict[str, tuple[str, Any]]
    """For each field of `Architecture`: its key in `config.json`, and that key's default."""
    fixed: dict[str, Any]
    """The fields of `Architecture` that have the same value in all such models."""
    encoder: Names
    pooler: Names
    """The pooler's weights, if the model without a head has one."""
    heads: dict[str, Names]
    """The pretraining heads, by the end of their class name. The first is the word head."""
    task_heads: dict[str, Names]
    decoder: str
    """The output layer, which is stored only when it is not tied."""
    required: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The keys of `config.json` that we support at one value only."""
    other_keys: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The types of the further keys that `read` uses."""
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    """Other names for its keys. If a config has both, the alias wins."""
    read: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = lambda config, fields: {}
    """Given `config.json` and the fields from `settings`, computes the remaining fields. Its error
    messages are printed after the folder's name."""
    write: Callable[[Any], dict[str, Any]] = lambda architecture: {}
    """The inverse of `read`: given an architecture, computes the remaining keys."""
    renamed: Callable[[dict[str, Any]], Names] = lambda config: {}
    """Given `config.json`, maps prefixes of the checkpoint's names to those in the tables."""
    id_keys: tuple[str, ...] = ("pad_token_id", "bos_token_id", "eos_token_id")
    boundary: str = ""
    """The default for a token that serves as every special token, such as `<|endoftext|>`."""
    pads_left: bool = False
    summary_head: str = ""
    """A head whose pooler matches ours only under certain `summary_*` settings."""
    sinusoids: str = ""
    """The name of a table of positions that `transformers` stores, and that we compute."""


BLOCK = "stack/blocks/"
POST_NORM = {"pre_norm": False, "bias": True, "zero_slot": False, "qk_norm": False}
POOLER, CLASSIFIER = "pooler/dense dense", "head/classifier dense"
TOKEN_HEADS = {
    "ForTokenClassification": {"classifier": CLASSIFIER},
    "ForQuestionAnswering": {"qa_outputs": CLASSIFIER},
}


def block(prefix: str, layers: str, ours: str = BLOCK) -> Names:
    """Builds a block's name table from the Hugging Face names of BERT's eight layers, in order."""
    attention = [f"attention/{name} dense" for name in ("query", "key", "value", "output")]
    rest = ["attention_norm norm", "ffn/expand dense", "ffn/contract dense", "ffn_norm norm"]
    pairs = zip(layers.split(), attention + rest, strict=True)
    return {prefix + name: ours + target for name, target in pairs}


def size_aliases(width: str, heads: str, layers: str) -> dict[str, str]:
    """Maps BERT's names for these sizes, which every config takes, to a family's own."""
    return {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": layers}


def task_heads(sequence: Names, choice: Names | None = None) -> dict[str, Names]:
    """Builds the tables of the task heads, from those for classification and multiple choice."""
    pooled = {"ForSequenceClassification": sequence, "ForMultipleChoice": choice or sequence}
    return TOKEN_HEADS | pooled

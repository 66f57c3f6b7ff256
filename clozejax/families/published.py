"""How `transformers` names a model's settings and its weights: the form of the families' tables.

A name table maps their name to our path. `{}` is a block's number. A path with a form after a
space needs that change of shape (see the store's `weights`). `dense` and `norm` stand for a weight
and a bias. Commas in a path's last part name layers that they store side by side as one. The
table of an encoder may list weights that only some of its models have.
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
    stem: str
    """What its class names begin with."""
    prefix: str
    """What the encoder's weights are under, in a model with a head."""
    template: str
    """For a folder whose tokenizer has none."""
    settings: dict[str, tuple[str, Any]]
    """For each field of `Architecture`: their key, and its default."""
    fixed: dict[str, Any]
    """Fields of `Architecture` that the family leaves no choice in."""
    encoder: Names
    pooler: Names
    """Part of the bare encoder, if the family has one there."""
    heads: dict[str, Names]
    """By the end of the class name. The first is the word head's."""
    task_heads: dict[str, Names]
    decoder: str
    """The output layer, which is stored only when it is not tied."""
    required: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Their settings that we support at one value only."""
    other_keys: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The types of the further settings that `read` uses."""
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    """Other names for its settings. Where a config has both, the other name counts."""
    read: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = lambda config, fields: {}
    """The fields that are more than a copy of one setting, given those that are. Its refusals
    follow the folder's name."""
    write: Callable[[Any], dict[str, Any]] = lambda shape: {}
    """The settings that those fields came from."""
    renamed: Callable[[dict[str, Any]], Names] = lambda config: {}
    """Where a folder with this config has other beginnings of names: those, and the tables'."""
    id_keys: tuple[str, ...] = ("pad_token_id", "bos_token_id", "eos_token_id")
    boundary: str = ""
    """If one token serves as every special token, and its tokenizer adds none: the usual one."""
    pads_left: bool = False
    summary_head: str = ""
    """A head whose pooler is ours only under certain `summary_` settings."""
    sinusoids: str = ""
    """The name of a table of positions that it stores, and that we compute."""


BLOCK = "stack/blocks/"
POST_NORM = {"pre_norm": False, "bias": True, "zero_slot": False}
POOLER, CLASSIFIER = "pooler/dense dense", "head/classifier dense"
TOKEN_HEADS = {
    "ForTokenClassification": {"classifier": CLASSIFIER},
    "ForQuestionAnswering": {"qa_outputs": CLASSIFIER},
}


def block(prefix: str, layers: str, ours: str = BLOCK) -> Names:
    """`layers` are their names for the eight layers of BERT's block, in the order of use."""
    attention = [f"attention/{name} dense" for name in ("query", "key", "value", "output")]
    rest = ["attention_norm norm", "ffn/expand dense", "ffn/contract dense", "ffn_norm norm"]
    pairs = zip(layers.split(), attention + rest, strict=True)
    return {prefix + name: ours + target for name, target in pairs}


def size_aliases(width: str, heads: str, layers: str) -> dict[str, str]:
    """Maps BERT's names for these sizes, which every config takes, to a family's own."""
    return {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": layers}


def task_heads(sequence: Names, choice: Names | None = None) -> dict[str, Names]:
    pooled = {"ForSequenceClassification": sequence, "ForMultipleChoice": choice or sequence}
    return TOKEN_HEADS | pooled

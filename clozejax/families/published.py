"""How `transformers` names a model's settings and its weights: the form of the families' tables.

A name table maps their name to our path. `{}` is a block's number. A path with a form after a
space needs that change of shape (see the store's `weights`). `dense` and `norm` stand for a weight
and a bias.
"""

import dataclasses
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
class Published:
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
    offset_by_padding: bool = False
    """Positions are counted from the padding token's id."""
    pads_left: bool = False
    pools_with_own_activation: bool = False
    """Its pooler has the blocks' activation."""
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


def task_heads(sequence: Names, choice: Names | None = None) -> dict[str, Names]:
    pooled = {"ForSequenceClassification": sequence, "ForMultipleChoice": choice or sequence}
    return TOKEN_HEADS | pooled

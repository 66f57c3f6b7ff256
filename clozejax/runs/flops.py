"""The matrix products that training a model takes, counted from its shape.

Only visible keys count, and neither recomputation nor the optimiser does.
"""

import math

from clozejax.families.char_cnn import FILTERS
from clozejax.layers.architecture import Architecture
from clozejax.problems.objectives import ObjectiveSettings
from clozejax.text.spelling import WORD_BYTES


def _character_cnn(shape: Architecture) -> float:
    """As if every word of a batch were distinct."""
    size, filters = shape.characters, shape.characters * sum(FILTERS.values())
    convolutions = sum((WORD_BYTES - w + 1) * w * size**2 * share for w, share in FILTERS.items())
    return convolutions + filters * (2 * filters + shape.width)


def _output(shape: Architecture) -> float:
    """For a target. A tail counts by the share of words that Zipf's law gives it."""
    (start, *tails), width = shape.clusters, shape.width
    products = float((start + len(tails)) * width)
    for number, size in enumerate(tails, 1):
        share = math.log(1 + size / start) / math.log(shape.vocab_size)
        products += width // 4**number * (width + share * size)
        start += size
    return products + width**2 * (shape.encoder == "bert")


def flops_per_token(shape: Architecture, objective: ObjectiveSettings | None, length: int) -> int:
    """Forward and backward, in rows that one example fills. A task has no objective."""
    width, name = shape.width, objective.name if objective else ""
    block = 4 * width**2 + (2 + (shape.activation == "swiglu")) * width * shape.ffn_width
    targets = {"": 0.0, "cloze": 1, "bilm": 2, "triplet": 3}.get(name)
    if targets is None:
        assert objective is not None
        targets = objective.mask_share if name == "masked" else 1 / objective.partial

    if shape.encoder == "two_tower":
        products = float(2 * shape.layers * (block + length * width)) + _character_cnn(shape)
        if shape.combination:
            # Keys and values come from both towers, and so may the query.
            joining = 2 + {"sum": 0, "concat": 1, "residual": 2}[shape.query]
            products += block + joining * width**2 + 2 * length * width
    elif shape.encoder == "xlnet":
        keys = length + (objective.memory if objective else 0)
        queries = 1 + targets * (name == "permutation")
        each = block - 2 * width**2 + 3 * keys * width
        products = shape.layers * (queries * each + 2 * width**2 * keys / length)
    else:
        # In the last block, the tokens that are no targets only give keys and values.
        spared = (1 - targets) * (block - 2 * width**2 + 2 * length * width) * bool(objective)
        products = shape.layers * (block + 2 * length * width) - spared
    return round(6 * (products + targets * _output(shape)))

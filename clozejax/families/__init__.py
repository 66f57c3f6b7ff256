"""Encoders: tokens in, features out. They know nothing of files, losses or meshes."""

from typing import Any

import jax

from clozejax.families.bert import Bert
from clozejax.families.two_tower import TwoTower
from clozejax.families.xlnet import XLNet
from clozejax.layers.architecture import Architecture, Batch, Execution, Features, Params
from clozejax.layers.basic import Layer, gather
from clozejax.layers.dropout import Seeds

ENCODERS: dict[str, type[Layer]] = {"two_tower": TwoTower, "bert": Bert, "xlnet": XLNet}


def build_encoder(architecture: Architecture, execution: Execution | None = None) -> Layer:
    return ENCODERS[architecture.encoder](architecture, execution or Execution())


def features_at(
    encoder: Layer, params: Params, batch: Batch, seeds_B: Seeds, positions_BT: jax.Array
) -> Features:
    """With `tokens` at the positions alone, which saves BERT most of its last block."""
    features: Any
    if isinstance(encoder, Bert):
        features = encoder.apply({"params": params}, batch, seeds_B, only_BT=positions_BT)
        return features
    features = encoder.apply({"params": params}, batch, seeds_B)
    return features.replace(tokens=gather(features.tokens, positions_BT))

"""Encoders: tokens in, features out. They know nothing of files, losses or meshes."""

from clozejax.models.architecture import Architecture, Execution
from clozejax.models.bert import Bert
from clozejax.models.layers import Layer
from clozejax.models.two_tower import TwoTower
from clozejax.models.xlnet import XLNet

ENCODERS: dict[str, type[Layer]] = {"two_tower": TwoTower, "bert": Bert, "xlnet": XLNet}


def build_encoder(architecture: Architecture, execution: Execution | None = None) -> Layer:
    return ENCODERS[architecture.encoder](architecture, execution or Execution())

"""Encoders: tokens in, features out. They know nothing of files, losses or meshes."""

import dataclasses
from typing import Any

from clozejax.families import bert, deberta, gpt2, modernbert, mpnet, two_tower, xlnet
from clozejax.families.family import Encoder, Family
from clozejax.layers.architecture import Architecture, Execution

FAMILIES: dict[str, Family] = {
    "two_tower": two_tower.FAMILY,
    "bert": bert.FAMILY,
    "xlnet": xlnet.FAMILY,
    "modernbert": modernbert.FAMILY,
    "mpnet": mpnet.FAMILY,
    "deberta": deberta.FAMILY,
    "gpt2": gpt2.FAMILY,
}


def family_of(shape: Architecture) -> Family:
    return FAMILIES[shape.encoder]


def _fields(family: Family) -> set[str]:
    return {field.name for field in dataclasses.fields(family.shape)}


def architecture_of(encoder: str, **fields: Any) -> Architecture:
    """Leaves out the fields of other families, which configs and older models also hold."""
    family = FAMILIES[encoder]
    foreign = set().union(*map(_fields, FAMILIES.values())) - _fields(family)
    return family.shape(encoder, **{name: x for name, x in fields.items() if name not in foreign})


def build_encoder(shape: Architecture, execution: Execution | None = None) -> Encoder:
    return family_of(shape).encoder(shape, execution or Execution())

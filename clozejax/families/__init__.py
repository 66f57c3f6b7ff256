"""The families of encoders, which turn tokens into features without knowing of files or meshes."""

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


def family_of(config: Architecture) -> Family:
    return FAMILIES[config.encoder]


def _fields(family: Family) -> set[str]:
    return {field.name for field in dataclasses.fields(family.architecture)}


def architecture_of(encoder: str, **fields: Any) -> Architecture:
    """Builds the named family's architecture from `fields`.

    Fields that belong to other families are ignored, since configs and older models hold them all.
    """
    family = FAMILIES[encoder]
    of_other_families = set().union(*map(_fields, FAMILIES.values())) - _fields(family)
    kept = {name: value for name, value in fields.items() if name not in of_other_families}
    return family.architecture(encoder, **kept)


def build_encoder(config: Architecture, execution: Execution | None = None) -> Encoder:
    """Builds the Flax module for an architecture."""
    return family_of(config).encoder(config, execution or Execution())

"""Configs as `ConfigDict`s, for a config file to start from. The package works on a `RunSpec`."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from clozejax.errors import InputError
from clozejax.spec.keys import KEYS, nested
from clozejax.spec.resolve import resolve


def _config(values: Mapping[str, Any]) -> Any:
    config = ConfigDict(type_safe=False)
    for name, value in nested(values).items():
        config[name] = ConfigDict(value, type_safe=False) if isinstance(value, dict) else value
    return config


def default_config() -> Any:
    """A `ConfigDict` with every key at its default."""
    return _config({name: key.default for name, key in KEYS.items()})


def load_config(
    source: str, overrides: Mapping[str, Any] | None = None, *, needs_data: bool = True
) -> Any:
    """The complete, checked config."""
    return _config(resolve(source, overrides, needs_data=needs_data).flat())


def pick_variant(variants: Mapping[str, Any], name: str) -> Any:
    """For presets: the variant of that name."""
    if name not in variants:
        raise InputError(f"This config has no variant {name!r}, only {', '.join(variants)}.")
    return variants[name]

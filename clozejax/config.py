"""Configs as `ConfigDict`s, for a config file to start from. The package works on a `RunSpec`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from ml_collections import ConfigDict

from clozejax.errors import InputError
from clozejax.spec.keys import KEYS, nested
from clozejax.spec.reading import Config
from clozejax.spec.resolve import resolve

T = TypeVar("T")


class _Config(ConfigDict):
    """A `ConfigDict` that knows which of its keys nobody has set, since a restart keeps those."""

    inherited: frozenset[str] = frozenset()

    def inherit(self, names: Iterable[str]) -> None:
        # `ConfigDict` would take an ordinary assignment for a new key.
        object.__setattr__(self, "inherited", frozenset(names))

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.inherit(self.inherited - {name})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.inherit(state.get("inherited", ()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConfigDict) and self.to_dict() == other.to_dict()


def _config(
    values: Mapping[str, Any], set_by_user: Collection[str], prefix: str = ""
) -> ConfigDict:
    config = _Config(type_safe=False)
    for name, value in values.items():
        config[name] = _config(value, set_by_user, f"{name}.") if isinstance(value, dict) else value
    config.inherit(name for name in values if prefix + name not in set_by_user)
    return config


def default_config() -> ConfigDict:
    """Returns a `ConfigDict` with every key at its default."""
    return _config(nested({name: key.default for name, key in KEYS.items()}), ())


def load_config(
    source: Config, overrides: Mapping[str, Any] | None = None, *, needs_data: bool = True
) -> ConfigDict:
    """Returns the complete, checked config of a preset or a file, with the `overrides`."""
    spec = resolve(source, overrides, needs_data=needs_data)
    return _config(nested(spec.flat()), spec.set_by_user)


def stage_of_recipe(
    preset: str, stage: str, long_length: int, steps: tuple[int, int, int]
) -> ConfigDict:
    """Returns one of three stages of training a preset, which end at these total `steps`.

    `stable` warms up and holds the learning rate. `long` goes on with longer sequences and as many
    tokens in a batch, and `decay` takes the learning rate down. Those two set only what they
    change, and have the rest from the run that `resume_from` names.
    """
    before = pick_variant({"stable": "", "long": "_stable", "decay": "_long"}, stage)
    config = load_config(preset + before, needs_data=False)
    config.optimizer.update(schedule="wsd", decay=0)
    if stage == "stable":
        config.train.steps, config.data.examples = steps[0], "document"
    elif stage == "long":
        batch_size = config.train.batch_size * config.data.max_length // long_length
        config.train.update(steps=steps[1], batch_size=batch_size)
        config.data.max_length = long_length
    else:
        config.train.steps, config.optimizer.decay = steps[2], steps[2] - steps[1]
    return config


def pick_variant(variants: Mapping[str, T], name: str) -> T:
    """Returns a preset's variant of that name, and refuses an unknown name."""
    if name not in variants:
        raise InputError(f"This config has no variant {name!r}, only {', '.join(variants)}.")
    return variants[name]

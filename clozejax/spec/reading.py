"""A config's values, from a preset, a Python file, JSON or a `ConfigDict`, with overrides."""

import inspect
import json
import numbers
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, require, suggestion
from clozejax.spec.keys import KEYS, RunSpec, nested

CONFIG_VERSION = 4
# Overriding the first key of a pair unsets the second.
_CLEARS = {
    "train.steps": "train.epochs",
    "train.epochs": "train.steps",
    "optimizer.learning_rate": "optimizer.adapt_rate",
}
_RATES = ("optimizer.learning_rate", "optimizer.adapt_rate", "optimizer.head_rate")
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


class PresetRate(float):
    """A rate that a preset chose. It stays one in a file built on that, until the file sets it."""


class ConfigValues(NamedTuple):
    values: dict[str, Any]
    set_by_user: set[str]
    """The keys whose values come neither from a preset nor from the defaults."""


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if hasattr(value, "items"):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _set_by_user(config: Any, prefix: str = "") -> set[str]:
    """Lists all keys but those that a `ConfigDict` of ours has `inherited`."""
    names: set[str] = set()
    for name, value in config.items():
        if hasattr(value, "items"):
            names |= _set_by_user(value, f"{prefix}{name}.")
        elif name not in getattr(config, "inherited", ()):
            names.add(f"{prefix}{name}")
    return names


def _typed(name: str, value: Any) -> Any:
    """The value as its key's type. It may be text from the command line."""
    if name not in KEYS:
        same_leaf = [key for key in KEYS if key.split(".")[-1] == name.split(".")[-1]]
        hint = f" Did you mean {same_leaf[0]}?" if same_leaf else suggestion(name, KEYS)
        raise InputError(f"There is no config key {name}.{hint}")
    key = KEYS[name]
    if str(value) == "None" and key.default is None:
        return None
    if name == "tokenizer.add_words" and isinstance(value, numbers.Integral):
        value = value if isinstance(value, bool) else str(value)
    if key.kind is str and isinstance(value, list | tuple):
        if name == "data.labels" and (listed := [x for x in value if "," in str(x)]):
            raise InputError(f"A name in data.labels cannot hold a comma, as {listed[0]!r} does.")
        value = ",".join(map(str, value))
    if key.kind is str and isinstance(value, str | os.PathLike):
        if (choices := list(key.choices())) and value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        return os.fspath(value)
    if key.kind is bool and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    try:
        number = value if isinstance(value, PresetRate) else float(value)
        if key.kind not in (int, float) or (key.kind is int and not number.is_integer()):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        raise InputError(f"{name} must be {wanted[key.kind]}, not {value!r:.60}.") from None
    if not key.least <= number < key.below:
        limit = f" and below {key.below:,}" if key.below < float("inf") else " and finite"
        raise InputError(f"{name} must be at least {key.least}{limit}, not {value!s:.60}.")
    return int(number) if key.kind is int else number


def typed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _typed(name, value) for name, value in flatten(values)}


def _presets() -> dict[str, Path]:
    # A wheel carries the presets inside the package, and a checkout beside it.
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _locate(source: str) -> tuple[Path, str]:
    """A config's file and variant."""
    if as_path(source).is_file() or is_remote(source):
        return as_path(source), ""
    name, _, variant = source.rpartition(":") if ":" in source else (source, "", "")
    presets = _presets()
    if Path(name).is_file():
        return Path(name), variant
    if name.removesuffix(".py") in presets:
        return presets[name.removesuffix(".py")], variant
    raise InputError(
        f"The config {name} is neither a file nor a preset ({', '.join(presets)})."
        + suggestion(name, presets)
    )


def default_workdir(source: str) -> Path:
    path, variant = _locate(source)
    if path.name == "config.json":
        return path.parent
    return Path("runs", f"{path.stem}-{variant}" if variant else path.stem)


def _read(path: Path, variant: str) -> ConfigValues:
    try:
        if path.suffix == ".json":
            config = json.loads(path.read_bytes())
        else:
            get_config = runpy.run_path(str(path))["get_config"]
            config = get_config(variant) if variant else get_config()
        values = dict(flatten(config))
    except InputError:
        raise
    except Exception as error:  # A config is the user's own program, and may raise anything.
        raise InputError(f"{path} gave no config: {type(error).__name__}: {error}") from None
    if values.pop("format_version", CONFIG_VERSION) not in range(1, CONFIG_VERSION + 1):
        raise InputError(f"{path} was written by a newer clozejax. Upgrade to read it.")
    if path.resolve() not in map(Path.resolve, _presets().values()):
        return ConfigValues(values, _set_by_user(config))
    values |= {name: PresetRate(values[name]) for name in _RATES if values.get(name)}
    variants = [variant or x.default for x in inspect.signature(get_config).parameters.values()]
    return ConfigValues(values | {"preset": ":".join([path.stem, *variants])}, set())


def read_config(config: Any, overrides: Mapping[str, Any]) -> ConfigValues:
    """Gives every key by its dotted name, typed and within its range."""
    if isinstance(config, str | os.PathLike):
        given, set_by_user = _read(*_locate(os.fspath(config)))
    else:
        require(hasattr(config, "items"), f"{config!r:.40} is neither a CONFIG nor a ConfigDict.")
        given, set_by_user = dict(flatten(config)), _set_by_user(config)
    values = {name: key.default for name, key in KEYS.items()}
    values |= typed_values(given)
    rate, adapted, _ = (values[name] for name in _RATES)
    if isinstance(adapted, PresetRate) and not isinstance(rate, PresetRate | None):
        values["optimizer.adapt_rate"] = None
    changes = typed_values(overrides)
    values |= {_CLEARS[name]: None for name in changes if name in _CLEARS} | changes

    set_by_user |= changes.keys()
    if set_by_user & {"train.steps", "train.epochs"}:
        set_by_user |= {"train.steps", "train.epochs"}
    # `resolve` may make the learning rate from either of these.
    if ("optimizer.adapt_rate" in set_by_user and values["init_from"]) or (
        "optimizer.head_rate" in set_by_user and values["task.name"] != "none"
    ):
        set_by_user.add("optimizer.learning_rate")
    return ConfigValues(values, set_by_user)


def stored_spec(workdir: Path) -> RunSpec:
    """A run's `config.json`, which was resolved before it was written."""
    return RunSpec.of(read_config(workdir / "config.json", {}).values)


def to_json(spec: RunSpec) -> str:
    """Records in memory leave only their title."""
    values = {"format_version": CONFIG_VERSION} | nested(spec.flat())
    return json.dumps(values, indent=2, default=lambda source: f"<{source} in memory>") + "\n"

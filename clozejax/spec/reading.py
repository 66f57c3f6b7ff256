"""Reads a config from a preset, a Python file, JSON or a `ConfigDict`, and applies overrides."""

import inspect
import json
import math
import numbers
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, require, suggestion
from clozejax.migrations import CONFIG_VERSION, upgrade_config
from clozejax.plugins import PLUGIN_KEYS, check_installed, is_available
from clozejax.spec.keys import KEYS, LENGTH_KEYS, Key, RunSpec, nested

if TYPE_CHECKING:
    from ml_collections import ConfigDict

Config: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | ConfigDict"
"""A preset, a Python file or a run's `config.json`; or the values themselves."""

_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_MAY_BE_A_PLUGIN = " If it comes from a plug-in, that is not installed."


def flatten(
    config: "Mapping[str, Any] | ConfigDict", prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yields each value of a nested config, with its dotted name."""
    for name, value in config.items():
        if hasattr(value, "items"):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _set_by_user(config: "Mapping[str, Any] | ConfigDict", prefix: str = "") -> set[str]:
    """Returns the keys that were assigned, and not left at a preset's or a default value."""
    names: set[str] = set()
    for name, value in config.items():
        if hasattr(value, "items"):
            names |= _set_by_user(value, f"{prefix}{name}.")
        elif name not in getattr(config, "inherited", ()):
            names.add(f"{prefix}{name}")
    return names


def _key_named(name: str) -> Key:
    if name in KEYS:
        return KEYS[name]
    if is_available(name, PLUGIN_KEYS.keys):
        return PLUGIN_KEYS[name]
    known = KEYS | PLUGIN_KEYS
    section, _, leaf = name.rpartition(".")
    same_leaf = [key for key in known if key.rpartition(".")[2] == leaf]
    hint = f" Did you mean {same_leaf[0]}?" if same_leaf else suggestion(name, known)
    if section and section not in nested(known):
        hint += _MAY_BE_A_PLUGIN
    raise InputError(f"There is no config key {name}.{hint}")


def _check_choice(name: str, key: Key, value: str) -> None:
    choices, hint = key.choices, ""
    if callable(choices):
        if is_available(value, choices):
            return
        choices, hint = choices(), _MAY_BE_A_PLUGIN
    if choices and value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.{hint}")


def _typed(name: str, value: Any) -> Any:
    """Converts a value, which may be text from the command line, to its key's type."""
    key = _key_named(name)
    if str(value) == "None" and key.default is None:
        return None
    if name.endswith((".add_words", "_column")) and isinstance(value, numbers.Integral):
        value = value if isinstance(value, bool) else str(value)
    if key.kind is str and isinstance(value, list | tuple):
        if name == "data.labels" and (listed := [x for x in value if "," in str(x)]):
            raise InputError(f"A name in data.labels cannot hold a comma, as {listed[0]!r} does.")
        value = ",".join(map(str, value))
    if name in ("data.weights", "train.evaluate") and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if name == "data.weights" and isinstance(value, numbers.Real):
        value = str(value)
    if key.kind is str and isinstance(value, str | os.PathLike):
        _check_choice(name, key, os.fspath(value))
        return os.fspath(value)
    if key.kind is bool and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    try:
        number = float(value)
        if key.kind not in (int, float) or (key.kind is int and not number.is_integer()):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        raise InputError(f"{name} must be {wanted[key.kind]}, not {value!r:.60}.") from None
    # Whole numbers reach the devices as int32.
    below = 2**31 if key.kind is int and key.below == math.inf else key.below
    if not key.least <= number < below:
        limit = f" and below {below:,}" if below < math.inf else " and finite"
        raise InputError(f"{name} must be at least {key.least}{limit}, not {value!s:.60}.")
    return int(number) if key.kind is int else number


def typed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _typed(name, value) for name, value in flatten(values)}


def _presets() -> dict[str, Path]:
    # A wheel carries the presets inside the package, and a checkout beside it.
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _is_preset(path: Path) -> bool:
    return not is_remote(path) and path.resolve() in map(Path.resolve, _presets().values())


def _locate(source: str) -> tuple[Path, str]:
    """Returns the file and the variant that a CONFIG names."""
    if as_path(source).is_file() or is_remote(source):
        return as_path(source), ""
    name, _, variant = source.rpartition(":") if ":" in source else (source, "", "")
    presets = _presets()
    if as_path(name).is_file():
        return as_path(name), variant
    if name in presets:
        return presets[name], variant
    raise InputError(
        f"The config {name} is neither a file nor a preset ({', '.join(presets)})."
        + suggestion(name, presets)
    )


def default_workdir(config: Config) -> Path:
    if not isinstance(config, str | os.PathLike):
        raise InputError("A config that is neither a preset nor a file needs a workdir.")
    path, variant = _locate(os.fspath(config))
    if path.name == "config.json":
        return path.parent
    return Path("runs", f"{path.stem}-{variant}" if variant else path.stem)


def _read(path: Path, variant: str) -> tuple[dict[str, Any], set[str], set[str]]:
    """Returns a file's values, and the keys for `RunSpec.set_by_user` and `set_by_preset`."""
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
    is_stored = "format_version" in values
    values = upgrade_config(values, path)
    if is_stored:
        objective, task = values.get("objective.name"), values.get("task.name")
        check_installed(
            path,
            family=values.get("model.encoder"),
            objective=None if objective == "auto" else objective,
            task=None if task == "none" else task,
        )
    assigned = _set_by_user(config)
    if not _is_preset(path):
        return values, assigned, set()
    parameters = inspect.signature(get_config).parameters.values()
    name = ":".join([path.stem, *(variant or x.default for x in parameters)])
    is_built_on_another = bool(values.get("preset"))
    return values | {"preset": name}, set(), assigned if is_built_on_another else set()


def read_config(config: Config, overrides: Mapping[str, Any]) -> RunSpec:
    """Returns every key's value, typed and within its range. `resolve` then completes them."""
    set_by_preset: set[str] = set()
    if isinstance(config, str | os.PathLike):
        values, set_by_user, set_by_preset = _read(*_locate(os.fspath(config)))
    else:
        require(hasattr(config, "items"), f"{config!r:.40} is neither a CONFIG nor a ConfigDict.")
        values, set_by_user = dict(flatten(config)), _set_by_user(config)
    values = {name: key.default for name, key in KEYS.items()} | typed_values(values)
    changes = typed_values(overrides)
    # A length that is set replaces those that are only inherited, and an override replaces all.
    for chosen in ({name: values.get(name) for name in set_by_user | set_by_preset}, changes):
        if lengths := {name for name in LENGTH_KEYS if chosen.get(name) is not None}:
            values |= dict.fromkeys(LENGTH_KEYS - lengths)
    if "optimizer.learning_rate" in changes:
        values["optimizer.adapt_rate"] = None
    return RunSpec.of(
        values | changes,
        set_by_user=frozenset(set_by_user | changes.keys()),
        set_by_preset=frozenset(set_by_preset),
    )


def stored_spec(workdir: Path) -> RunSpec:
    """Reads a run's `config.json`, which was resolved before it was written."""
    return read_config(workdir / "config.json", {})


def to_json(spec: RunSpec) -> str:
    """Returns the text of `config.json`. Records in memory leave only their name in it."""
    values = {"format_version": CONFIG_VERSION} | nested(spec.flat())
    return json.dumps(values, indent=2, default=lambda source: f"<{source} in memory>") + "\n"

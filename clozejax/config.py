"""Reading a config from a preset, a Python file or JSON, with overrides."""

import json
import logging
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, suggestion
from clozejax.spec import checks
from clozejax.spec.keys import KEYS

log = logging.getLogger(__name__)

CONFIG_VERSION = 2
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")

# Overriding the first key of a pair unsets the second.
_CLEARS = {
    "train.steps": "train.epochs",
    "train.epochs": "train.steps",
    "optimizer.learning_rate": "optimizer.adapt_rate",
}
_PRETRAINING = {"data.max_length": 128, "train.eval_every": 500}
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _nested(values: Mapping[str, Any]) -> Any:
    config = ConfigDict(type_safe=False)
    for name, value in values.items():
        section, _, leaf = name.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False)
        (config[section] if section else config)[leaf] = value
    return config


def default_config() -> Any:
    """A `ConfigDict` with every key at its default, for a config file to start from."""
    return _nested({name: key.default for name, key in KEYS.items()})


def _typed(name: str, value: Any) -> Any:
    """The value as its key's type. It may be text from the command line."""
    if name not in KEYS:
        same_leaf = [key for key in KEYS if key.split(".")[-1] == name.split(".")[-1]]
        hint = f" Did you mean {same_leaf[0]}?" if same_leaf else suggestion(name, KEYS)
        raise InputError(f"There is no config key {name}.{hint}")
    key = KEYS[name]
    if value in (None, "None") and key.default is None:
        return None
    if key.kind is str and isinstance(value, str | Path):
        if key.choices and value not in key.choices:
            raise InputError(f"{name} must be one of {', '.join(key.choices)}, not {value!r}.")
        return str(value)
    if key.kind is bool and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    try:
        number = float(value)
        if key.kind not in (int, float) or (key.kind is int and not number.is_integer()):
            raise ValueError
    except (TypeError, ValueError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        raise InputError(f"{name} must be {wanted[key.kind]}, not {value!r}.") from None
    if not key.least <= number < key.below:
        limit = f" and below {key.below}" if key.below < float("inf") else ""
        raise InputError(f"{name} must be at least {key.least}{limit}, not {value}.")
    return key.kind(number)


def _presets() -> dict[str, Path]:
    # A wheel carries the presets inside the package, and a checkout beside it.
    package = Path(__file__).parent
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


def pick_variant(variants: Mapping[str, Any], name: str) -> Any:
    """For presets: the variant of that name."""
    if name not in variants:
        raise InputError(f"This config has no variant {name!r}, only {', '.join(variants)}.")
    return variants[name]


def _read(path: Path, variant: str) -> dict[str, Any]:
    try:
        if path.suffix != ".json":
            get_config = runpy.run_path(str(path))["get_config"]
            return dict(flatten(get_config(variant) if variant else get_config()))
        values = dict(flatten(json.loads(path.read_bytes())))
    except InputError:
        raise
    except Exception as error:  # A config is the user's own program, and may raise anything.
        raise InputError(f"{path} gave no config: {type(error).__name__}: {error}") from None
    if values.pop("format_version", CONFIG_VERSION) not in range(1, CONFIG_VERSION + 1):
        raise InputError(f"{path} was written by a newer clozejax. Upgrade to read it.")
    return values


def load_config(
    source: str, overrides: Mapping[str, Any] | None = None, *, needs_data: bool = True
) -> Any:
    """The complete, checked config."""
    values = {name: key.default for name, key in KEYS.items()}
    values |= {name: _typed(name, value) for name, value in _read(*_locate(source)).items()}
    overrides = {name: _typed(name, value) for name, value in (overrides or {}).items()}
    values |= {_CLEARS[name]: None for name in overrides if name in _CLEARS} | overrides
    if values["task.name"] == "none":
        values |= {name: value for name, value in _PRETRAINING.items() if values[name] is None}
    config = _nested(values)
    checks.check_task(config)
    if config.task.frozen or config.task.head == "kernels":
        # Only the head learns, so there is only one rate.
        optimizer, config.task.frozen = config.optimizer, True
        if optimizer.learning_rate is None:
            optimizer.learning_rate = optimizer.head_rate or 1e-3
        optimizer.head_rate = None
    if config.init_from:
        for name in overrides:
            section, _, leaf = name.partition(".")
            if section in ("model", "tokenizer") and leaf not in DROPOUTS:
                raise InputError(f"{name} cannot be set with init_from, which brings its own.")
        if (rate := config.optimizer.adapt_rate) not in (None, config.optimizer.learning_rate):
            config.optimizer.learning_rate = rate
            log.info("With init_from, the peak rate is optimizer.adapt_rate: %g.", rate)
    else:
        if config.optimizer.learning_rate is None:
            config.optimizer.learning_rate = 1e-3
        checks.check_model(config.model)
        checks.check_vocabulary(config)
        checks.resolve_objective(config)
    if needs_data and not config.data.train:
        raise InputError("data.train is not set. Add --config.data.train=PATH.")
    checks.check_run(config)
    return config


def to_json(config: Any) -> str:
    return json.dumps({"format_version": CONFIG_VERSION} | config.to_dict(), indent=2) + "\n"

"""Reads a folder's config.json: its family, its architecture, and whether we exported it."""

import math
from pathlib import Path
from typing import Any, Literal, cast

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError, require
from clozejax.families import FAMILIES, architecture_of
from clozejax.families.published import ACTIVATIONS, HFMapping
from clozejax.layers.architecture import ClassTokenArchitecture
from clozejax.migrations import HF_EXPORT_VERSION
from clozejax.store.huggingface.json_fields import check_types

# In the config.json of our own exports.
VERSION_KEY = "clozejax_format_version"
LENGTH_KEY = "clozejax_max_length"
WHOLE_WORDS_KEY = "clozejax_whole_words"

_TYPES = {
    "model_type": str,
    "architectures": list[str] | None,
    "id2label": dict[str, str | int] | None,
    "problem_type": Literal[
        "regression", "single_label_classification", "multi_label_classification", None
    ],
    "tokenizer_class": str | None,
    "summary_activation": str | None,
    "sentence_transformers": dict[str, str | None] | None,
    "sbert_ce_default_activation_function": str | None,
    LENGTH_KEY: int,
    WHOLE_WORDS_KEY: bool,
}
# With any of these, `transformers` reads other weights or builds other layers.
_UNSUPPORTED = ("quantization_config", "pruned_heads", "per_layer_config", "transformers_weights")
# The sizes of `Architecture` for which 0 means that the model has no such part.
_OPTIONAL_SIZES = ("token_types", "convolution")


def hf_mappings() -> dict[str, HFMapping]:
    """Returns the mapping of each supported `model_type`."""
    return {
        model_type: mapping
        for family in FAMILIES.values()
        for model_type, mapping in family.published.items()
    }


def is_own_export(config: JsonObject) -> bool:
    """Returns whether we wrote the folder. `transformers` keeps our keys when it saves it again."""
    return VERSION_KEY in config and "transformers_version" not in config


def is_early_export(config: JsonObject) -> bool:
    """Returns whether it is an export of version 1 or 2, which keeps the numbers that it had.

    In those, every special token is ordinary text, and the tokenizer's length is not read.
    """
    return is_own_export(config) and config[VERSION_KEY] < 3


def model_type_of(config: JsonObject, where: str) -> str:
    """Returns the config's `model_type`, and refuses a setting that clozejax does not compute."""
    if config.get(VERSION_KEY, HF_EXPORT_VERSION) not in range(1, HF_EXPORT_VERSION + 1):
        raise InputError(f"{where} was exported by a newer clozejax. Upgrade to read it.")
    check_types(config, _TYPES, f"{where}: config.json")
    # The first published BERT configs name no type.
    class_name = (config.get("architectures") or ["Bert"])[0]
    is_original_bert = "type_vocab_size" in config and class_name.startswith("Bert")
    model_type = config.get("model_type", "bert" if is_original_bert else None)
    if model_type not in hf_mappings():
        raise InputError(
            f"{where} has the architecture {model_type!r}, which is not supported. Choose a model "
            f"whose model_type is one of {', '.join(hf_mappings())}."
        )
    mapping = hf_mappings()[model_type]
    check_required(config, {"is_causal": False} | mapping.required, where)
    for key in _UNSUPPORTED:
        require(not config.get(key), f"{where} has {key} in config.json, which is not supported.")
    return model_type


def check_required(config: JsonObject, required: dict[str, Any], where: str) -> None:
    """Refuses a config that sets any key of `required` to another value."""
    for key, value in required.items():
        if config.get(key, value) != value:
            raise InputError(f"{where} has {key}={config[key]!r}; only {value!r} is supported.")


def _check_settings(mapping: HFMapping, config: JsonObject, path: Path) -> None:
    check_types(config, mapping.other_keys, path)
    for name, (key, default) in mapping.settings.items():
        check_types(config, {key: int | None if default is None else type(default)}, path)
        value = config.get(key, default)
        if type(value) in (int, float):
            least = 0 if isinstance(default, float) or name in _OPTIONAL_SIZES else 1
            most = 1 if name.endswith("dropout") else math.inf
            require(least <= value < most, f"{path} has {key}={value}, which is out of range.")


def read_architecture(
    mapping: HFMapping, config: JsonObject, folder: Path
) -> ClassTokenArchitecture:
    """Converts a config.json to our `Architecture`, after checking its values."""
    path = folder / "config.json"
    config = config | {key: config[name] for name, key in mapping.aliases.items() if name in config}
    _check_settings(mapping, config, path)
    fields = {name: config.get(*setting) for name, setting in mapping.settings.items()}
    for name in (name for name in fields if name.endswith("activation")):
        known = ACTIVATIONS | ({} if name == "activation" else {"tanh": "tanh"})
        if fields[name] not in known:
            raise InputError(
                f"{folder} has the activation {fields[name]!r}, and only "
                f"{', '.join(known)} are supported."
            )
        fields[name] = known[fields[name]]
    heads, width = fields["heads"], fields["width"]
    # Rotary positions turn a head's channels in pairs.
    if width % (2 * heads if mapping.fixed["positions"] == "rotary" else heads):
        key = mapping.settings["heads"][0]
        raise InputError(f"{path} has {key}={heads}, which does not fit its width of {width}.")
    for key in ("head_dim", "attention_head_size", "d_head"):
        if config.get(key) is not None:
            check_required(config, {key: width // heads}, str(path))
    try:
        fields |= mapping.fixed | mapping.read(config, fields)
    except InputError as error:
        raise InputError(f"{folder} {error}") from None
    if offset := fields.get("position_offset"):
        fields["max_positions"] -= offset
        require(offset > 0 and fields["max_positions"] > 0, f"{path} leaves no positions for text.")
    return cast(ClassTokenArchitecture, architecture_of(**fields, init="normal"))

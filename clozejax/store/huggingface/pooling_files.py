"""Reads and writes the files in which sentence-transformers says how to pool a text."""

import json
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import write_json
from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError
from clozejax.store.huggingface.json_fields import typed_json
from clozejax.store.huggingface.modules_file import Module
from clozejax.store.huggingface.sentence_config import SentenceConfig
from clozejax.store.saved import optional_json
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.tokenizer import Tokenizer

PROMPTS_FILE = "config_sentence_transformers.json"
POOLING_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ST_SETTINGS_TYPES = {
    **dict.fromkeys(["default_prompt_name", "similarity_fn_name", "activation_fn"], str | None),
    "prompts": dict[str, str | None] | None,
    "model_type": str | None,
}
_POOLING_TYPES = {"pooling_mode": str | list[str] | None, "include_prompt": bool}


def read_st_settings(folder: Path) -> dict[str, Any]:
    """Reads config_sentence_transformers.json. In the result, `prompts` is always there."""
    path = folder / PROMPTS_FILE
    settings = typed_json(path, _ST_SETTINGS_TYPES)
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    default, width = settings.get("default_prompt_name"), settings.get("truncate_dim")
    if default is not None and default not in prompts:
        raise InputError(f"{path} has the default prompt {default!r}, but no prompt of that name.")
    if width is not None and (type(width) is not int or width < 1):
        raise InputError(f"{path} has truncate_dim={width!r}, which is no whole number above 0.")
    return settings | {"prompts": prompts}


def prompts_with_control_tokens(pooling: PoolingConfig, tokenizer: Tokenizer) -> list[str]:
    """Describes the prompts with a control token, which only sentence-transformers reads as one."""
    return [
        f"{token} in the prompt {name!r}"
        for name, prompt in pooling.prompts.items()
        for token in map(tokenizer.spell, tokenizer.specials.reserved)
        if token in prompt
    ]


def _unsupported_modules(folder: Path, modules: list[Module]) -> list[str]:
    kinds = [module.kind for module in modules]
    if others := [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]:
        return others
    after_encoder = kinds[1:] if kinds[0] == "Transformer" else kinds
    if after_encoder not in (["Pooling"], ["Pooling", "Normalize"]):
        return [f"the modules {', '.join(kinds)}"]
    if kinds[-1] == "Normalize" and modules[-1].path:
        settings = optional_json(folder / modules[-1].path / "config.json")
        for key in ("module_input_name", "module_output_name"):
            if settings.get(key) not in (None, "sentence_embedding"):
                return [f"a Normalize module with {key}={settings[key]!r}"]
    return []


def read_pooling(
    folder: Path,
    modules: list[Module],
    st_settings: JsonObject,
    sentence_config: SentenceConfig,
    max_length: int,
) -> PoolingConfig:
    """Returns the pooling that the modules make. `max_length` holds where no file sets one."""
    subfolder = next((module.path for module in modules if module.kind == "Pooling"), None)
    module_config = (
        {} if subfolder is None else typed_json(folder / subfolder / "config.json", _POOLING_TYPES)
    )
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in module_config.items()
        if key.startswith("pooling_mode_") and on
    ]
    named = module_config.get("pooling_mode") or flags or "mean"
    modes = [_MODES.get(mode, mode) for mode in ([named] if isinstance(named, str) else named)]

    unsupported = _unsupported_modules(folder, modules) + sentence_config.unsupported
    if subfolder is not None and not module_config:
        unsupported.append("a Pooling module whose config.json is missing")
    if len(modes) != 1 or modes[0] not in _MODES.values():
        unsupported.append(f"the mode {'+'.join(modes)}")
    if st_settings.get("model_type") not in (None, "SentenceTransformer"):
        unsupported.append(f"the class {st_settings['model_type']}")
    return PoolingConfig(
        max_length=sentence_config.max_length or max_length,
        pool=modes[0],
        normalize=any(module.kind == "Normalize" for module in modules),
        lowercase=sentence_config.lowercase,
        unsupported=", ".join(unsupported),
        prompts=st_settings["prompts"],
        default_prompt_name=st_settings.get("default_prompt_name"),
        include_prompt=module_config.get("include_prompt", True),
        truncate_dim=st_settings.get("truncate_dim"),
        similarity_fn_name=st_settings.get("similarity_fn_name"),
        query_length=sentence_config.query_length,
        document_length=sentence_config.document_length,
    )


def _modules(normalize: bool) -> list[dict[str, Any]]:
    """Returns the contents of modules.json."""
    kinds = ["Transformer", "Pooling"]
    if normalize:
        kinds.append("Normalize")
    return [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]


def own_pooling_files(folder: Path) -> list[str]:
    """Lists the pooling files of an export of version 1, which has no list of its own files.

    They count as ours if modules.json is exactly what we write.
    """
    listed = folder / "modules.json"
    ours = [
        f"{json.dumps(_modules(normalize), indent=2)}\n".encode() for normalize in (False, True)
    ]
    return list(POOLING_FILES) if listed.is_file() and listed.read_bytes() in ours else []


def write_pooling(folder: Path, pooling: PoolingConfig, width: int) -> None:
    write_json(folder / "modules.json", _modules(pooling.normalize))
    module_config = {
        f"pooling_mode_{theirs}": ours == pooling.pool for theirs, ours in _MODES.items()
    }
    if not pooling.include_prompt:
        module_config["include_prompt"] = False
    write_json(
        folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width} | module_config
    )
    sentence_config = {"max_seq_length": pooling.max_length, "do_lower_case": pooling.lowercase}
    lengths = {"query_length": pooling.query_length, "document_length": pooling.document_length}
    sentence_config |= {key: length for key, length in lengths.items() if length}
    write_json(folder / "sentence_bert_config.json", sentence_config)
    names = ("prompts", "default_prompt_name", "truncate_dim", "similarity_fn_name")
    if st_settings := {name: value for name in names if (value := getattr(pooling, name))}:
        write_json(folder / PROMPTS_FILE, st_settings)

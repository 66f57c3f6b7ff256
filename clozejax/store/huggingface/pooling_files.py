"""The files in which sentence-transformers says how a text becomes one vector."""

import json
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import write_json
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
_GENERAL_TYPES = {
    **dict.fromkeys(["default_prompt_name", "similarity_fn_name", "activation_fn"], str | None),
    "prompts": dict[str, str | None] | None,
    "model_type": str | None,
}
_POOLING_TYPES = {"pooling_mode": str | list[str] | None, "include_prompt": bool}


def read_general_settings(folder: Path) -> dict[str, Any]:
    """Reads config_sentence_transformers.json. In the result, `prompts` is always there."""
    path = folder / PROMPTS_FILE
    settings = typed_json(path, _GENERAL_TYPES)
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    default, width = settings.get("default_prompt_name"), settings.get("truncate_dim")
    if default is not None and default not in prompts:
        raise InputError(f"{path} has the default prompt {default!r}, but no prompt of that name.")
    if width is not None and (type(width) is not int or width < 1):
        raise InputError(f"{path} has truncate_dim={width!r}, which is no whole number above 0.")
    return settings | {"prompts": prompts}


def prompts_with_control_tokens(pipeline: PoolingConfig, tokenizer: Tokenizer) -> list[str]:
    """Describes the prompts in which sentence-transformers finds a token, and we find text."""
    return [
        f"{token} in the prompt {name!r}"
        for name, prompt in pipeline.prompts.items()
        for token in map(tokenizer.spell, tokenizer.specials.reserved)
        if token in prompt
    ]


def _unsupported_modules(folder: Path, modules: list[Module]) -> list[str]:
    kinds = [module.kind for module in modules]
    if others := [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]:
        return others
    if kinds[kinds[0] == "Transformer" :] not in (["Pooling"], ["Pooling", "Normalize"]):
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
    general: dict[str, Any],
    encoder: SentenceConfig,
    max_length: int,
) -> PoolingConfig:
    """Gives the pipeline that the modules make. `max_length` holds where `encoder` has none."""
    place = next((module.path for module in modules if module.kind == "Pooling"), None)
    pooling = {} if place is None else typed_json(folder / place / "config.json", _POOLING_TYPES)
    flags = [key[13:] for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
    named = pooling.get("pooling_mode") or flags or "mean"
    modes = [_MODES.get(mode, mode) for mode in ([named] if isinstance(named, str) else named)]

    unsupported = _unsupported_modules(folder, modules) + encoder.unsupported
    if place is not None and not pooling:
        unsupported.append("a Pooling module whose config.json is missing")
    if len(modes) != 1 or modes[0] not in _MODES.values():
        unsupported.append(f"the mode {'+'.join(modes)}")
    if general.get("model_type") not in (None, "SentenceTransformer"):
        unsupported.append(f"the class {general['model_type']}")
    return PoolingConfig(
        max_length=encoder.max_length or max_length,
        pool=modes[0],
        normalize=any(module.kind == "Normalize" for module in modules),
        lowercase=encoder.lowercase,
        unsupported=", ".join(unsupported),
        prompts=general["prompts"],
        default_prompt_name=general.get("default_prompt_name"),
        include_prompt=pooling.get("include_prompt", True),
        truncate_dim=general.get("truncate_dim"),
        similarity_fn_name=general.get("similarity_fn_name"),
        query_length=encoder.query_length,
        document_length=encoder.document_length,
    )


def _modules(normalize: bool) -> list[dict[str, Any]]:
    return [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(["Transformer", "Pooling", *["Normalize"] * normalize])
    ]


def own_pooling_files(folder: Path) -> list[str]:
    """For an export of version 1, which has no list of its files: these, if they read as ours."""
    listed = folder / "modules.json"
    ours = [
        f"{json.dumps(_modules(normalize), indent=2)}\n".encode() for normalize in (False, True)
    ]
    return list(POOLING_FILES) if listed.is_file() and listed.read_bytes() in ours else []


def write_pooling(folder: Path, pipeline: PoolingConfig, width: int) -> None:
    write_json(folder / "modules.json", _modules(pipeline.normalize))
    pooling = {f"pooling_mode_{theirs}": ours == pipeline.pool for theirs, ours in _MODES.items()}
    pooling |= {} if pipeline.include_prompt else {"include_prompt": False}
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width} | pooling)
    reading = {"max_seq_length": pipeline.max_length, "do_lower_case": pipeline.lowercase}
    lengths = {"query_length": pipeline.query_length, "document_length": pipeline.document_length}
    reading |= {key: length for key, length in lengths.items() if length}
    write_json(folder / "sentence_bert_config.json", reading)
    names = ("prompts", "default_prompt_name", "truncate_dim", "similarity_fn_name")
    if general := {name: value for name in names if (value := getattr(pipeline, name))}:
        write_json(folder / PROMPTS_FILE, general)

"""The files in which sentence-transformers says how a text becomes one vector."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import write_json
from clozejax.errors import InputError
from clozejax.store.saved import optional_json, read_json
from clozejax.text.pipeline import Pipeline

PROMPTS_FILE = "config_sentence_transformers.json"
POOLING_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def _listed_modules(folder: Path) -> list[tuple[str, str]]:
    """Each module's kind and folder. One from elsewhere keeps its whole name."""
    if not (path := folder / "modules.json").is_file():
        return [("Pooling", "1_Pooling")] * (folder / "1_Pooling/config.json").is_file()
    try:
        named = [(str(module["type"]), module.get("path", "")) for module in read_json(path, list)]
    except (KeyError, TypeError):
        raise InputError(f"{path} does not list modules, each with its type.") from None
    return [
        (kind.split(".")[-1] if kind.startswith("sentence_transformers.") else kind, place)
        for kind, place in named
    ]


def _general_settings(folder: Path) -> dict[str, Any]:
    settings, path = optional_json(folder / PROMPTS_FILE), folder / PROMPTS_FILE
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    default, width = settings.get("default_prompt_name"), settings.get("truncate_dim")
    if default is not None and default not in prompts:
        raise InputError(f"{path} has the default prompt {default!r}, but no prompt of that name.")
    if width is not None and (type(width) is not int or width < 1):
        raise InputError(f"{path} has truncate_dim={width!r}, which is no whole number above 0.")
    names = ("default_prompt_name", "truncate_dim", "similarity_fn_name")
    return {name: settings.get(name) for name in names} | {"prompts": prompts}


def read_pooling(folder: Path, max_length: int) -> dict[str, Any] | None:
    modules, general = _listed_modules(folder), _general_settings(folder)
    kinds = [kind for kind, _ in modules]
    if optional_json(folder / PROMPTS_FILE).get("model_type") == "CrossEncoder":
        if general["prompts"].get(general["default_prompt_name"]):
            raise InputError(f"{folder} is a cross-encoder with a prompt, which is not supported.")
        kinds = [] if kinds == ["Transformer"] else kinds
    if not kinds:
        return None
    pooling = optional_json(
        folder / Path(dict(modules).get("Pooling", "none")).name / "config.json"
    )
    flags = [key[13:] for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
    named = pooling.get("pooling_mode") or flags or "mean"
    modes = [_MODES.get(mode, mode) for mode in ([named] if isinstance(named, str) else named)]

    unsupported = [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]
    if not unsupported and kinds[kinds[0] == "Transformer" :] not in (
        ["Pooling"],
        ["Pooling", "Normalize"],
    ):
        unsupported.append(f"the modules {', '.join(kinds)}")
    if "Pooling" in kinds and not pooling:
        unsupported.append("a Pooling module whose config.json is missing")
    if len(modes) != 1 or modes[0] not in _MODES.values():
        unsupported.append(f"the mode {'+'.join(modes)}")
    reading: dict[str, Any] = next(
        map(read_json, sorted(folder.glob("sentence_*_config.json"))), {}
    )
    limit = optional_json(folder / "tokenizer_config.json").get("model_max_length")
    pipeline = Pipeline(
        max_length=int(min(reading.get("max_seq_length") or limit or max_length, max_length)),
        pool=modes[0],
        normalize="Normalize" in kinds,
        lowercase=bool(reading.get("do_lower_case")),
        unsupported=", ".join(unsupported),
        include_prompt=bool(pooling.get("include_prompt", True)),
        **general,
    )
    return dataclasses.asdict(pipeline)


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


def write_pooling(folder: Path, pipeline: Pipeline, width: int) -> None:
    write_json(folder / "modules.json", _modules(pipeline.normalize))
    pooling = {f"pooling_mode_{theirs}": ours == pipeline.pool for theirs, ours in _MODES.items()}
    pooling |= {} if pipeline.include_prompt else {"include_prompt": False}
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width} | pooling)
    reading = {"max_seq_length": pipeline.max_length, "do_lower_case": pipeline.lowercase}
    write_json(folder / "sentence_bert_config.json", reading)
    names = ("prompts", "default_prompt_name", "truncate_dim", "similarity_fn_name")
    if general := {name: value for name in names if (value := getattr(pipeline, name))}:
        write_json(folder / PROMPTS_FILE, general)

"""The files in which sentence-transformers says how a text becomes one vector."""

import json
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import write_json
from clozejax.store.huggingface.tokenizer_files import optional_json
from clozejax.store.saved import read_json

POOLING_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def read_pooling(folder: Path, max_length: int) -> dict[str, Any] | None:
    """`unsupported` names what we cannot compute, so that only `embed` is refused for it."""
    listed = folder / "modules.json"
    modules = {"Pooling": "1_Pooling"}
    if listed.is_file():
        modules = {m["type"].split(".")[-1]: m.get("path", "") for m in read_json(listed, list)}
    pooling = optional_json(folder / Path(modules.get("Pooling", "none")).name / "config.json")
    if not pooling:
        return None
    flags = [key.removeprefix("pooling_mode_") for key, value in pooling.items() if value is True]
    named = pooling.get("pooling_mode") or [f for f in flags if f != "include_prompt"]
    modes = [_MODES.get(mode, mode) for mode in ([named] if isinstance(named, str) else named)]
    unsupported = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
    if len(modes) != 1 or modes[0] not in _MODES.values():
        unsupported.append(f"the mode {'+'.join(modes)}")
    reading = optional_json(folder / "sentence_bert_config.json")
    limit = optional_json(folder / "tokenizer_config.json").get("model_max_length")
    return {
        "pool": modes[0] if modes else "mean",
        "normalize": "Normalize" in modules,
        "max_length": int(min(reading.get("max_seq_length") or limit or max_length, max_length)),
        "lowercase": bool(reading.get("do_lower_case")),
        "unsupported": ", ".join(unsupported),
    }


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
    """For an export that does not list its files: these, if they are as we wrote them."""
    listed = folder / "modules.json"
    ours = [
        json.dumps(_modules(normalize), indent=2).encode() + b"\n" for normalize in (False, True)
    ]
    return list(POOLING_FILES) if listed.is_file() and listed.read_bytes() in ours else []


def write_pooling(folder: Path, recipe: dict[str, Any], width: int) -> None:
    write_json(folder / "modules.json", _modules(recipe["normalize"]))
    modes = {f"pooling_mode_{theirs}": ours == recipe["pool"] for theirs, ours in _MODES.items()}
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width} | modes)
    reading = {"max_seq_length": recipe["max_length"], "do_lower_case": recipe["lowercase"]}
    write_json(folder / "sentence_bert_config.json", reading)

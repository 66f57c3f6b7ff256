"""Reads sentence_bert_config.json, which says how sentence-transformers runs the encoder."""

from pathlib import Path
from typing import Any, NamedTuple

from clozejax.errors import require
from clozejax.store.huggingface.json_fields import check_types, typed_json

_LENGTHS = ("max_seq_length", "query_length", "document_length")
# What it passes on to transformers, under the present names and the earlier ones.
_TOKENIZER_ARGUMENTS = ("processor_kwargs", "tokenizer_args")
_ARGUMENTS = (*_TOKENIZER_ARGUMENTS, "model_kwargs", "model_args", "config_kwargs", "config_args")
_TYPES = {
    **dict.fromkeys(_LENGTHS, int | None),
    **dict.fromkeys(_ARGUMENTS, dict | None),
    "do_lower_case": bool | None,
    "processing_kwargs": dict[str, dict | None] | None,
    "modality_config": dict | None,
}
# These decide how the work is done, and change the numbers by rounding at most.
_EXECUTION = {
    *("unpad_inputs", "backend", "trust_remote_code", "use_fast", "add_pooling_layer"),
    *("attn_implementation", "dtype", "torch_dtype"),
    *("padding", "pad_to_multiple_of", "return_tensors"),
}
_USUAL_CALL = {"truncation": (True, "longest_first"), "add_special_tokens": (True,)}
# The task, the output of the model, and the name that the module gives that output.
_ENCODER_OUTPUT = ("feature-extraction", "last_hidden_state", "token_embeddings")
_CROSS_ENCODER_OUTPUT = ("sequence-classification", "logits", "scores")


class SentenceConfig(NamedTuple):
    max_length: int | None
    query_length: int | None
    document_length: int | None
    lowercase: bool
    unsupported: list[str]
    """The settings that clozejax does not follow."""


def read_sentence_config(folder: Path, is_cross_encoder: bool) -> SentenceConfig:
    """Reads the folder's settings. Any that we do not know or follow is listed as unsupported."""
    path = folder / "sentence_bert_config.json"
    if not path.is_file():
        path = min(folder.glob("sentence_*_config.json"), default=path)
    rest = typed_json(path, _TYPES)
    lengths: dict[str, Any] = {key: rest.pop(key, None) for key in _LENGTHS}
    lowercase = bool(rest.pop("do_lower_case", False))

    for key in _ARGUMENTS:
        arguments = rest.pop(key, None) or {}
        if key in _TOKENIZER_ARGUMENTS and "model_max_length" in arguments:
            check_types(arguments, {"model_max_length": int}, path)
            lengths["max_seq_length"] = arguments.pop("model_max_length")
        rest |= {f"{key}.{name}": x for name, x in arguments.items() if name not in _EXECUTION}

    groups = rest.pop("processing_kwargs", None) or {}
    call = (groups.get("text") or {}) | (groups.get("common") or {})
    check_types(call, {"max_length": int | None}, path)
    if "max_length" in call:
        # It replaces the lengths of queries and documents too.
        length = call.pop("max_length")
        lengths = dict.fromkeys(_LENGTHS) | {"max_seq_length": length or lengths["max_seq_length"]}
    for name, value in call.items():
        if name not in _EXECUTION and value not in _USUAL_CALL.get(name, ()):
            rest[f"processing_kwargs.{name}"] = value
    for key, length in lengths.items():
        require(length is None or length > 0, f"{path} has {key}={length}, which is out of range.")

    task, output, output_name = _CROSS_ENCODER_OUTPUT if is_cross_encoder else _ENCODER_OUTPUT
    usual = {
        "transformer_task": task,
        "modality_config": {"text": {"method": "forward", "method_output_name": output}},
        "module_output_name": output_name,
    }
    unsupported = [
        f"{key}={value!r:.80}"
        for key, value in rest.items()
        if key not in _EXECUTION and value not in (None, usual.get(key))
    ]
    max_length, query_length, document_length = lengths.values()
    return SentenceConfig(max_length, query_length, document_length, lowercase, unsupported)

"""Combines what a folder's files say about preparing a text: its casing and its lengths."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError, require
from clozejax.layers.architecture import Architecture
from clozejax.store.huggingface.config_file import LENGTH_KEY, is_early_export, is_own_export
from clozejax.store.huggingface.modules_file import Module, encoder_folder, read_modules
from clozejax.store.huggingface.pooling_files import prompts_with_control_tokens, read_pooling
from clozejax.store.huggingface.sentence_config import SentenceConfig, read_sentence_config
from clozejax.store.huggingface.tokenizer_files import (
    FolderTokenizer,
    has_cased_markers,
    in_lower_case,
)
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.tokenizer import Tokenizer

_POOLING_LENGTHS = ("max_length", "query_length", "document_length")


class InputSettings(NamedTuple):
    tokenizer: Tokenizer
    max_length: int
    """The longest sequence that the encoder reads at once."""
    cut_length: int
    """The length that a head's input is truncated to."""
    pooling: PoolingConfig | None


def _check_cross_encoder(
    root: Path, modules: list[Module], st_settings: JsonObject, sentence_config: SentenceConfig
) -> None:
    if st_settings["prompts"].get(st_settings.get("default_prompt_name")):
        raise InputError(f"{root} is a cross-encoder with a prompt, which is not supported.")
    others = [f"the module {module.kind}" for module in modules if module.kind != "Transformer"]
    if unsupported := others + sentence_config.unsupported:
        raise InputError(
            f"{root} is a cross-encoder with {', '.join(unsupported)}, which is not supported."
        )


def _with_unsupported(
    pooling: PoolingConfig, tokenizer: Tokenizer, architecture: Architecture
) -> PoolingConfig:
    """Adds to `unsupported` the ways in which sentence-transformers would get other tokens."""
    unsupported = [pooling.unsupported, *prompts_with_control_tokens(pooling, tokenizer)]
    if architecture.causal:
        unsupported.append("a left-to-right model without its first token")
    return dataclasses.replace(pooling, unsupported=", ".join(filter(None, unsupported)))


def read_input_settings(
    root: Path,
    config: JsonObject,
    st_settings: JsonObject,
    architecture: Architecture,
    folder_tokenizer: FolderTokenizer,
) -> InputSettings:
    """Returns the settings of the folder `root`. They may override those of its tokenizer.

    `config` is its config.json, and `st_settings` its config_sentence_transformers.json.
    """
    tokenizer, modules = folder_tokenizer.tokenizer, read_modules(root)

    def checked_length(length: int, texts: int = 1) -> int:
        length = min(length, architecture.limit or length)
        room = tokenizer.template(folder_tokenizer.template).room(length, texts)
        require(room >= texts, f"{root} cuts its inputs to {length} tokens, which leaves no text.")
        return length

    max_length = architecture.max_positions
    if is_own_export(config):
        max_length = checked_length(config.get(LENGTH_KEY, max_length))
    cut_length = checked_length(
        max_length if folder_tokenizer.max_length is None else folder_tokenizer.max_length, 2
    )
    if not modules:
        return InputSettings(tokenizer, max(max_length, cut_length), cut_length, None)

    is_cross_encoder = st_settings.get("model_type") == "CrossEncoder"
    sentence_config = read_sentence_config(encoder_folder(root), is_cross_encoder)
    is_early = is_early_export(config)
    if (
        sentence_config.lowercase
        and not is_early
        and (is_cross_encoder or has_cased_markers(tokenizer))
    ):
        tokenizer, sentence_config = (
            in_lower_case(tokenizer),
            sentence_config._replace(lowercase=False),
        )
    if is_cross_encoder:
        _check_cross_encoder(root, modules, st_settings, sentence_config)
        cut_length = checked_length(sentence_config.max_length or cut_length, 2)
        return InputSettings(tokenizer, max(max_length, cut_length), cut_length, None)

    # sentence-transformers holds the tokenizer's length to the config's, which XLNet lacks.
    has_positions = "max_position_embeddings" in config
    usual = min(cut_length, architecture.max_positions) if has_positions else cut_length
    pooling = read_pooling(root, modules, st_settings, sentence_config, usual)
    lengths: Any = {
        name: checked_length(length)
        for name in _POOLING_LENGTHS
        if (length := getattr(pooling, name))
    }
    pooling = dataclasses.replace(pooling, **lengths)
    if not is_early:
        pooling = _with_unsupported(pooling, tokenizer, architecture)
        max_length = max(max_length, cut_length, *lengths.values())
    return InputSettings(tokenizer, max_length, cut_length, pooling)

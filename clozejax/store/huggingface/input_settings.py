"""Joins what a folder's files say of a text's way to the encoder: its case and its lengths."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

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

_PIPELINE_LENGTHS = ("max_length", "query_length", "document_length")


class InputSettings(NamedTuple):
    tokenizer: Tokenizer
    max_length: int
    """The longest sequence that the encoder reads at once."""
    cut_length: int
    """The length that a head's input is cut to."""
    pooling: PoolingConfig | None


def _check_cross_encoder(
    root: Path, modules: list[Module], general: dict[str, Any], encoder: SentenceConfig
) -> None:
    if general["prompts"].get(general.get("default_prompt_name")):
        raise InputError(f"{root} is a cross-encoder with a prompt, which is not supported.")
    others = [f"the module {module.kind}" for module in modules if module.kind != "Transformer"]
    if unsupported := others + encoder.unsupported:
        raise InputError(
            f"{root} is a cross-encoder with {', '.join(unsupported)}, which is not supported."
        )


def _checked(pooling: PoolingConfig, tokenizer: Tokenizer, shape: Architecture) -> PoolingConfig:
    """Adds to `unsupported` the ways in which sentence-transformers would get other tokens."""
    unsupported = [pooling.unsupported, *prompts_with_control_tokens(pooling, tokenizer)]
    if shape.causal:
        unsupported.append("a left-to-right model without its first token")
    return dataclasses.replace(pooling, unsupported=", ".join(filter(None, unsupported)))


def read_input_settings(
    root: Path,
    config: dict[str, Any],
    general: dict[str, Any],
    shape: Architecture,
    found: FolderTokenizer,
) -> InputSettings:
    """Gives the settings of the folder `root`, whose tokenizer alone gives `found`."""
    tokenizer, modules = found.tokenizer, read_modules(root)

    def fitting(length: int, texts: int = 1) -> int:
        length = min(length, shape.limit or length)
        room = tokenizer.template(found.template).room(length, texts)
        require(room >= texts, f"{root} cuts its inputs to {length} tokens, which leaves no text.")
        return length

    max_length = shape.max_positions
    if is_own_export(config):
        max_length = fitting(config.get(LENGTH_KEY, max_length))
    cut_length = fitting(max_length if found.max_length is None else found.max_length, 2)
    if not modules:
        return InputSettings(tokenizer, max(max_length, cut_length), cut_length, None)

    is_cross_encoder = general.get("model_type") == "CrossEncoder"
    encoder = read_sentence_config(encoder_folder(root), is_cross_encoder)
    is_early = is_early_export(config)
    if encoder.lowercase and not is_early and (is_cross_encoder or has_cased_markers(tokenizer)):
        tokenizer, encoder = in_lower_case(tokenizer), encoder._replace(lowercase=False)
    if is_cross_encoder:
        _check_cross_encoder(root, modules, general, encoder)
        cut_length = fitting(encoder.max_length or cut_length, 2)
        return InputSettings(tokenizer, max(max_length, cut_length), cut_length, None)

    # sentence-transformers holds the tokenizer's length to the config's, which XLNet lacks.
    has_positions = "max_position_embeddings" in config
    usual = min(cut_length, shape.max_positions) if has_positions else cut_length
    pooling = read_pooling(root, modules, general, encoder, usual)
    lengths: Any = {x: fitting(own) for x in _PIPELINE_LENGTHS if (own := getattr(pooling, x))}
    pooling = dataclasses.replace(pooling, **lengths)
    if not is_early:
        pooling = _checked(pooling, tokenizer, shape)
        max_length = max(max_length, cut_length, *lengths.values())
    return InputSettings(tokenizer, max_length, cut_length, pooling)

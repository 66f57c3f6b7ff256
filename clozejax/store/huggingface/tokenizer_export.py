"""Writes a model's tokenizer so that other programs get the same tokens as we do."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from clozejax.disk.atomic import write_json
from clozejax.families.published import HFMapping
from clozejax.store.huggingface.added_tokens import TEXT_KEY, control_tokens
from clozejax.store.huggingface.tokenizer_classes import (
    BERT_NORMALIZER,
    GENERIC,
    class_that_builds,
)
from clozejax.store.saved import SavedModel


def with_special_tokens(model: SavedModel) -> tokenizers.Tokenizer:
    """Returns the model's tokenizer, made to add the special tokens of the model's template."""
    roles, template = model.tokenizer.roles, model.template
    backend = tokenizers.Tokenizer.from_str(model.tokenizer.definition)
    slot_names = roles | {"A": "$A", "B": "$B"}
    single, pair = (
        [f"{slot_names[name]}:{type_id}" for name, type_id, _ in template.slots(texts)]
        for texts in (1, 2)
    )
    ids = [(roles[role], getattr(template.specials, role)) for role in ("cls", "sep")]
    steps: list[Any] = [processors.TemplateProcessing(single=single, pair=pair, special_tokens=ids)]
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        prefix_space = backend.pre_tokenizer.add_prefix_space
        steps.insert(0, processors.ByteLevel(prefix_space, trim_offsets=True))
    backend.post_processor = processors.Sequence(steps)
    return backend


def write_tokenizer(folder: Path, model: SavedModel, mapping: HFMapping) -> None:
    roles, backend = model.tokenizer.roles, with_special_tokens(model)
    settings: dict[str, Any] = {f"{role}_token": name for role, name in roles.items()}
    if mapping.boundary:
        # Users of transformers put the first token there themselves.
        backend = tokenizers.Tokenizer.from_str(model.tokenizer.definition)
        settings = {"bos_token": roles["cls"], "eos_token": roles["sep"], "pad_token": roles["pad"]}
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        settings["add_prefix_space"] = backend.pre_tokenizer.add_prefix_space
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        settings |= {
            key: getattr(backend.normalizer, name) for key, name in BERT_NORMALIZER.items()
        }

    definition = json.loads(backend.to_str())
    for token in definition["added_tokens"]:
        # The space before a blank belongs to the token that fills it.
        token["lstrip"] |= token["content"] == settings.get("mask_token")
    write_json(folder / "tokenizer.json", definition)
    added = (token["content"] for token in definition["added_tokens"] if token["special"])
    if as_text := sorted(set(added) - control_tokens(roles.values())):
        settings[TEXT_KEY] = as_text
        # That would also split the mask token, which a user of fill-mask writes in the text.
        settings["split_special_tokens"] = not model.config.objective
    input_names = ["input_ids", "attention_mask"]
    if vars(model.config.architecture)["token_types"] > 1:
        input_names.insert(1, "token_type_ids")
    is_usual = model.config.layout == mapping.template
    tokenizer_class = class_that_builds(definition, mapping.stem) if is_usual else GENERIC
    if tokenizer_class != GENERIC:
        # A class adds its default for any of these that is not named.
        settings = {"bos_token": roles["cls"], "eos_token": roles["sep"]} | settings
        settings.setdefault(
            "unk_token", roles.get("unk", roles["pad"] if mapping.boundary else None)
        )
    settings |= {
        "tokenizer_class": tokenizer_class,
        "model_max_length": model.config.tokenizer_length,
        "truncation_side": model.config.truncation_side,
        "model_input_names": input_names,
        "padding_side": "left" if mapping.pads_left else "right",
    }
    write_json(folder / "tokenizer_config.json", settings)

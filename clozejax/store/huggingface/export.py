"""Writes a folder that `transformers` loads with no missing and no unexpected weights."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from clozejax.disk.atomic import failures_of, replacing_folder, write_json
from clozejax.disk.ownership import check_outside_runs, checksums_of, json_object, unchanged
from clozejax.errors import InputError, flag
from clozejax.families import family_of
from clozejax.families.published import ACTIVATIONS, HFMapping
from clozejax.layers.positions import sinusoids
from clozejax.migrations import HF_EXPORT_VERSION
from clozejax.store.huggingface.config_file import (
    LENGTH_KEY,
    VERSION_KEY,
    WHOLE_WORDS_KEY,
    hf_mappings,
    is_own_export,
)
from clozejax.store.huggingface.pooling_files import (
    POOLING_FILES,
    PROMPTS_FILE,
    own_pooling_files,
    prompts_with_control_tokens,
    write_pooling,
)
from clozejax.store.huggingface.task_heads import head_class, head_config, unstandardised
from clozejax.store.huggingface.tensor_files import STREAMS, write_tensors
from clozejax.store.huggingface.tokenizer_export import write_tokenizer
from clozejax.store.huggingface.weights import Arrays, encoder_links, head_names, links, to_tensors
from clozejax.store.saved import ModelConfig, SavedModel, finite_arrays
from clozejax.tasks.settings import one_window_note
from clozejax.text.pooling_config import PoolingConfig

log = logging.getLogger(__name__)

_FILES_KEY = "clozejax_files"
# Left from another model, these would change what the export computes.
_OPTIONAL_FILES = (
    *POOLING_FILES,
    PROMPTS_FILE,
    "added_tokens.json",
    "special_tokens_map.json",
    "adapter_config.json",
)


def _model_type(model_config: ModelConfig) -> str:
    """Returns the `model_type` that computes the same numbers, and refuses if there is none."""
    architecture = model_config.architecture
    family = family_of(architecture)
    candidates = [
        name
        for name, mapping in family.published.items()
        if mapping.fixed["positions"] == architecture.positions
    ]
    advice = f"Export it with {flag('format', 'orbax')}."
    if not candidates:
        raise InputError(f"transformers has no {family.title.replace('_', '-')} model. {advice}")
    model_type = model_config.model_type or candidates[0]
    fixed = hf_mappings()[model_type].fixed
    differing = [name for name, value in fixed.items() if getattr(architecture, name) != value]
    if architecture.activation not in ACTIVATIONS.values():
        differing.append("activation")
    if differing:
        listed = ", ".join(f"model.{name}={getattr(architecture, name)}" for name in differing)
        raise InputError(f"transformers has no {candidates[0]} with {listed}. {advice}")
    return model_type


def _class_suffix(mapping: HFMapping, model_config: ModelConfig, arrays: Arrays) -> str:
    """Returns the end of the model's class name in `transformers`, such as `ForMaskedLM`."""
    if model_config.task:
        return head_class(mapping, model_config.task, arrays)
    if "head/next_sentence/kernel" in arrays and "ForPreTraining" in mapping.heads:
        return "ForPreTraining"
    return next(iter(mapping.heads)) if model_config.objective else "Model"


def _hf_config(model: SavedModel, model_type: str, head: str) -> dict[str, Any]:
    """Returns the contents of the export's config.json."""
    mapping = hf_mappings()[model_type]
    architecture: Any = model.config.architecture
    specials = model.tokenizer.specials
    hf_activations = {ours: theirs for theirs, ours in reversed(ACTIVATIONS.items())}
    fields = {
        name: hf_activations.get(value, value) if name.endswith("activation") else value
        for name, value in vars(architecture).items()
    }
    longest = max(architecture.max_positions, (model.config.task or model.config).max_length)
    fields["max_positions"] = longest + architecture.position_offset
    config: dict[str, Any] = {"model_type": model_type, "architectures": [mapping.stem + head]}
    config |= {key: fields[name] for name, (key, _) in mapping.settings.items()} | mapping.write(
        architecture
    )
    # RoBERTa counts its positions from the padding token's id.
    pad = architecture.position_offset - 1 if architecture.position_offset else specials.pad
    ids = dict(zip(mapping.id_keys, [pad, *[specials.cls, specials.sep] * 2], strict=False))
    if task := model.config.task:
        config |= head_config(task, model.config.to_json()["task"])
    if head == mapping.summary_head:
        config |= {"summary_type": "first", "summary_use_proj": True}
        config["summary_activation"] = fields["pooler_activation"]
    if model.config.whole_words:
        config[WHOLE_WORDS_KEY] = True
    return config | ids | {VERSION_KEY: HF_EXPORT_VERSION, LENGTH_KEY: model.config.max_length}


def _our_files(folder: Path) -> list[str]:
    """Lists the files of an export that clozejax wrote in `folder`, which may be replaced."""
    config = json_object(folder / "config.json")
    if not is_own_export(config):
        return []
    listed = config[_FILES_KEY] if _FILES_KEY in config else own_pooling_files(folder)
    optional = [name for name in _OPTIONAL_FILES if name in listed]
    usual = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return unchanged(folder, [*usual, *optional], listed)


def _pooling_to_write(model: SavedModel) -> PoolingConfig | None:
    """Returns the pooling to export. Refuses a sentence model that would give other vectors."""
    model_config, pooling = model.config, model.config.pooling
    if pooling is None:
        return None
    lost = pooling.unsupported or ", ".join(prompts_with_control_tokens(pooling, model.tokenizer))
    if not lost:
        length = min(pooling.max_length, model_config.max_length)
        return dataclasses.replace(pooling, max_length=length)
    if not (model_config.task or model_config.objective):
        raise InputError(
            f"This model's own pooling uses {lost}, so sentence-transformers would get other "
            f"vectors from an export. Export it with {flag('format', 'orbax')}."
        )
    log.warning("The export has the model's head, but not its pooling, which uses %s.", lost)
    return None


def write_huggingface(folder: Path, model: SavedModel) -> None:
    """Exports a model to `folder` for `transformers`, and for sentence-transformers if it pools."""
    check_outside_runs(folder)
    model_config = model.config
    architecture: Any = model_config.architecture
    model_type = _model_type(model_config)
    mapping = hf_mappings()[model_type]
    arrays = finite_arrays(model.params, folder)
    streams, pooling = arrays.pop("head/streams", None), _pooling_to_write(model)
    head = _class_suffix(mapping, model_config, arrays)
    config = _hf_config(model, model_type, head)
    if model_config.task:
        arrays = unstandardised(model_config.task, arrays)

    if head == "Model":
        prefix, names = "", mapping.pooler if architecture.pooler else {}
    else:
        prefix, names = f"{mapping.prefix}.", head_names(mapping, head, architecture)
    table = [*encoder_links(mapping, architecture, prefix, arrays), *links(names, architecture)]
    if dropped := arrays.keys() - {path for link in table for path in link.paths}:
        listed = ", ".join(sorted(dropped))
        log.warning(
            "%s has no place for these, so they are left out: %s.", mapping.stem + head, listed
        )
    tensors = to_tensors(arrays, table, architecture.heads)
    if streams is not None:
        tensors[STREAMS] = streams
    if mapping.sinusoids:
        positions = jax.numpy.arange(config["max_position_embeddings"])
        position_table = sinusoids(positions, architecture.width // architecture.heads)
        tensors[prefix + mapping.sinusoids] = np.asarray(position_table)

    with replacing_folder(folder, "config.json", _our_files, _OPTIONAL_FILES) as staging:
        with failures_of(folder):
            write_tensors(staging, tensors, model.tokenizer)
        write_tokenizer(staging, model, mapping)
        if pooling:
            write_pooling(staging, pooling, architecture.width)
        write_json(staging / "config.json", config | {_FILES_KEY: checksums_of(staging)})
    if model_config.task and model_config.task.windows:
        log.warning("%s", one_window_note(model_config.task.max_length))

"""Writing a folder that `transformers` loads with no missing and no unexpected weights."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from clozejax.disk.atomic import failures_of, replacing_folder, write_json
from clozejax.disk.ownership import check_outside_runs, checksums_of, json_object, unchanged
from clozejax.errors import InputError
from clozejax.families import family_of
from clozejax.families.published import ACTIVATIONS, HFMapping
from clozejax.layers.positions import sinusoids
from clozejax.store.huggingface.config_file import (
    LENGTH_KEY,
    VERSION_KEY,
    is_own_export,
    published,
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
from clozejax.store.migrations import HF_EXPORT_VERSION
from clozejax.store.saved import ModelConfig, SavedModel, finite_arrays
from clozejax.text.pooling_config import PoolingConfig

log = logging.getLogger(__name__)

_FILES_KEY = "clozejax_files"
# Left from another model, these would change what the export computes.
_READ_WITH_IT = (
    *POOLING_FILES,
    PROMPTS_FILE,
    "added_tokens.json",
    "special_tokens_map.json",
    "adapter_config.json",
)


def _model_type(description: ModelConfig) -> str:
    """The family that computes the same numbers, or a refusal if there is none."""
    shape = description.architecture
    tables = family_of(shape).published
    own = next((name for name in tables if tables[name].fixed["positions"] == shape.positions), "")
    if not own:
        title = family_of(shape).title.replace("_", "-")
        raise InputError(f"transformers has no {title} model. Export it with --format orbax.")
    model_type = description.model_type or own
    differing = [
        k for k, value in published()[model_type].fixed.items() if getattr(shape, k) != value
    ]
    differing += ["activation"] * (shape.activation not in ACTIVATIONS.values())
    if differing:
        listed = ", ".join(f"model.{name}={getattr(shape, name)}" for name in differing)
        raise InputError(f"transformers has no {own} with {listed}. Export it with --format orbax.")
    return model_type


def _head(family: HFMapping, description: ModelConfig, arrays: Arrays) -> str:
    """The end of the class name."""
    if description.task:
        return head_class(family, description.task, arrays)
    if "head/next_sentence/kernel" in arrays and "ForPreTraining" in family.heads:
        return "ForPreTraining"
    return next(iter(family.heads)) if description.objective else "Model"


def _config(model: SavedModel, model_type: str, head: str) -> dict[str, Any]:
    family = published()[model_type]
    shape: Any = model.config.architecture
    specials = model.tokenizer.specials
    theirs = {own: name for name, own in reversed(ACTIVATIONS.items())}
    ours = {k: theirs.get(x, x) if k.endswith("activation") else x for k, x in vars(shape).items()}
    ours |= {
        "max_positions": max(shape.max_positions, (model.config.task or model.config).max_length)
        + shape.position_offset,
    }
    config: dict[str, Any] = {"model_type": model_type, "architectures": [family.stem + head]}
    config |= {key: ours[name] for name, (key, _) in family.settings.items()} | family.write(shape)
    # RoBERTa counts its positions from the padding token's id.
    pad = shape.position_offset - 1 if shape.position_offset else specials.pad
    ids = dict(zip(family.id_keys, [pad, *[specials.cls, specials.sep] * 2], strict=False))
    if task := model.config.task:
        config |= head_config(task, model.config.to_json()["task"])
    if head == family.summary_head:
        config |= {"summary_type": "first", "summary_use_proj": True}
        config["summary_activation"] = ours["pooler_activation"]
    return config | ids | {VERSION_KEY: HF_EXPORT_VERSION, LENGTH_KEY: model.config.max_length}


def _written(folder: Path) -> list[str]:
    config = json_object(folder / "config.json")
    if not is_own_export(config):
        return []
    listed = config[_FILES_KEY] if _FILES_KEY in config else own_pooling_files(folder)
    optional = [name for name in _READ_WITH_IT if name in listed]
    usual = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return unchanged(folder, [*usual, *optional], listed)


def _pipeline(model: SavedModel) -> PoolingConfig | None:
    """Gives the pipeline to write, and refuses a sentence model that would embed otherwise."""
    description, pipeline = model.config, model.config.pooling
    if pipeline is None:
        return None
    lost = pipeline.unsupported or ", ".join(prompts_with_control_tokens(pipeline, model.tokenizer))
    if not lost:
        length = min(pipeline.max_length, description.max_length)
        return dataclasses.replace(pipeline, max_length=length)
    if not (description.task or description.objective):
        raise InputError(
            f"This model's own pooling uses {lost}, so sentence-transformers would get other "
            "vectors from an export. Export it with --format orbax."
        )
    log.warning("The export has the model's head, but not its pooling, which uses %s.", lost)
    return None


def write_huggingface(folder: Path, model: SavedModel) -> None:
    check_outside_runs(folder)
    description = model.config
    shape: Any = description.architecture
    model_type = _model_type(description)
    family = published()[model_type]
    arrays = finite_arrays(model.params, folder)
    streams, pipeline = arrays.pop("head/streams", None), _pipeline(model)
    head = _head(family, description, arrays)
    config = _config(model, model_type, head)
    if description.task:
        arrays = unstandardised(description.task, arrays)

    if head == "Model":
        prefix, names = "", family.pooler if shape.pooler else {}
    else:
        prefix, names = f"{family.prefix}.", head_names(family, head, shape)
    table = [*encoder_links(family, shape, prefix, arrays), *links(names, shape)]
    if dropped := arrays.keys() - {path for link in table for path in link.paths}:
        listed = ", ".join(sorted(dropped))
        log.warning(
            "%s has no place for these, so they are left out: %s.", family.stem + head, listed
        )
    tensors = to_tensors(arrays, table, shape.heads)
    if streams is not None:
        tensors[STREAMS] = streams
    if family.sinusoids:
        positions = jax.numpy.arange(config["max_position_embeddings"])
        waves = sinusoids(positions, shape.width // shape.heads)
        tensors[prefix + family.sinusoids] = np.asarray(waves)

    with replacing_folder(folder, "config.json", _written, _READ_WITH_IT) as staging:
        with failures_of(folder):
            write_tensors(staging, tensors, model.tokenizer)
        write_tokenizer(staging, model, family)
        if pipeline:
            write_pooling(staging, pipeline, shape.width)
        write_json(staging / "config.json", config | {_FILES_KEY: checksums_of(staging)})

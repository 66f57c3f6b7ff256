"""Reads a Hugging Face folder. It runs none of the folder's code, and unpickles nothing."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError, require
from clozejax.families import FAMILIES, build_encoder
from clozejax.families.published import ACTIVATIONS, HFMapping, Names
from clozejax.layers.architecture import ClassTokenArchitecture
from clozejax.store.huggingface.config_file import (
    WHOLE_WORDS_KEY,
    hf_mappings,
    is_own_export,
    model_type_of,
    read_architecture,
)
from clozejax.store.huggingface.input_settings import read_input_settings
from clozejax.store.huggingface.modules_file import encoder_folder
from clozejax.store.huggingface.pooling_files import read_st_settings
from clozejax.store.huggingface.task_heads import head_of, read_task
from clozejax.store.huggingface.tensor_files import STREAMS, check_vocabulary, read_tensors
from clozejax.store.huggingface.tokenizer_files import read_tokenizer
from clozejax.store.huggingface.weights import (
    Arrays,
    Link,
    encoder_links,
    head_names,
    links,
    to_paths,
)
from clozejax.store.saved import ModelConfig, SavedModel, read_json
from clozejax.text.template import SpecialIds, Template, stack_rows

log = logging.getLogger(__name__)


def _renamed(tensors: Arrays, prefixes: Names) -> Arrays:
    """Replaces the prefixes of the tensors' names."""

    def new_name(name: str) -> str:
        old = next(filter(name.startswith, prefixes), "")
        return prefixes.get(old, "") + name.removeprefix(old)

    return {new_name(name): tensor for name, tensor in tensors.items()}


def _is_tied(tensors: Arrays, mapping: HFMapping, architecture: ClassTokenArchitecture) -> bool:
    """Returns whether the output layer is the embedding. If it has other numbers, it is not."""
    embedding = tensors.get(f"{mapping.prefix}.{next(iter(mapping.encoder))}")
    output = tensors.get(f"{mapping.decoder}.weight")
    if embedding is None or output is None:
        return architecture.tied_output
    return architecture.tied_output and np.array_equal(embedding, output)


def _untie(tensors: Arrays, mapping: HFMapping, architecture: ClassTokenArchitecture) -> None:
    """Keeps the copy of each tied weight that the mapping names. A file may hold either or both."""
    names = next(iter(mapping.heads.values()))
    bias = next((name for name, path in names.items() if path == "head/bias"), "")
    embedding = f"{mapping.prefix}.{next(iter(mapping.encoder))}"
    for name, copy in ((embedding, f"{mapping.decoder}.weight"), (bias, f"{mapping.decoder}.bias")):
        if copy in tensors and name not in (copy, ""):
            tensors.setdefault(
                name, tensors.pop(copy) if architecture.tied_output else tensors[copy]
            )
    if not architecture.tied_output and bias in tensors:
        tensors.setdefault(f"{mapping.decoder}.bias", tensors[bias])


def _has(tensors: Arrays, table: list[Link]) -> bool:
    return all(name in tensors for link in table for name in link.names)


def _task_head(
    mapping: HFMapping, config: JsonObject, tensors: Arrays, architecture: ClassTokenArchitecture
) -> str | None:
    """Returns the head that the folder's class names, if it has weights and we compute it alike."""
    head = head_of(mapping, config)
    if head and head == mapping.summary_head:
        summary = config.get("summary_type"), ACTIVATIONS.get(config.get("summary_activation", ""))
        is_ours = summary == ("first", architecture.pooler_activation)
        head = head if is_ours and config.get("summary_use_proj", True) else None
    return (
        head
        if head and _has(tensors, list(links(mapping.task_heads[head], architecture)))
        else None
    )


def _encoder_shapes(architecture: ClassTokenArchitecture, template: Template) -> dict[str, Any]:
    """Returns the shapes of the encoder's weights by path, with those of the optional pooler."""
    encoder = build_encoder(dataclasses.replace(architecture, pooler=True))
    batch = stack_rows([template.pad(template.lay_out([[0]]), 4)])
    return flatten_dict(jax.eval_shape(encoder.init, jax.random.key(0), batch)["params"], sep="/")


def _check_shapes(model: SavedModel, expected: dict[str, Any], where: str) -> None:
    architecture = model.config.architecture
    if model.tokenizer.vocab_size > architecture.vocab_size:
        raise InputError(
            f"{where}: its tokenizer has {model.tokenizer.vocab_size} tokens with the special "
            f"ones, but its weights only {architecture.vocab_size}."
        )
    arrays = flatten_dict(model.params, sep="/")
    for path, array in expected.items():
        if arrays.get(path, array).shape != array.shape:
            raise InputError(
                f"{where}: config.json gives {path} the shape {array.shape}, but the weights have "
                f"{arrays[path].shape}."
            )


def _check_padding_id(
    architecture: ClassTokenArchitecture, specials: SpecialIds, where: str
) -> None:
    """Refuses a model that would take a real token for padding.

    RoBERTa and MPNet give no position to a token with the id that their positions start after.
    """
    padding = architecture.position_offset - 1
    never_read = {*specials.reserved} - {specials.cls, specials.sep, specials.mask, specials.unk}
    if architecture.position_offset and padding not in never_read:
        raise InputError(
            f"{where}: its model takes the id {padding} for padding, but its tokenizer pads with "
            f"{specials.pad}. Check pad_token_id in config.json."
        )


def _check_custom_code(unused: set[str], mapping: HFMapping, prefix: str, where: str) -> None:
    """Refuses a folder with code of its own if that code evidently builds another encoder."""
    parts = tuple(f"{prefix}{name.partition('.')[0]}." for name in mapping.encoder)
    if extra := sorted(name for name in unused if name.startswith(parts)):
        raise InputError(
            f"{where} has code of its own, which clozejax never runs, and weights that only that "
            f"code uses, such as {extra[0]}. To read it as a plain {mapping.stem} without them, "
            "remove auto_map from config.json."
        )


def read_huggingface(root: Path, where: str) -> SavedModel:
    """Reads the model in the local folder `root`. `where` is its name in messages."""
    folder = encoder_folder(root)
    config = read_json(folder / "config.json")
    model_type = model_type_of(config, where)
    mapping = hf_mappings()[model_type]
    architecture = read_architecture(mapping, config, folder)
    tensors = _renamed(read_tensors(folder, where), mapping.renamed(config))
    streams = tensors.pop(STREAMS, None)
    require(
        architecture.shares_one_block or architecture.layers <= len(tensors),
        f"{where} lacks the weights of the {architecture.layers} layers that config.json gives it.",
    )
    folder_tokenizer = read_tokenizer(folder, config, mapping, architecture)
    check_vocabulary(folder, folder_tokenizer.tokenizer)
    if not is_own_export(config):
        _check_padding_id(architecture, folder_tokenizer.tokenizer.specials, where)
    st_settings = read_st_settings(root)
    inputs = read_input_settings(root, config, st_settings, architecture, folder_tokenizer)

    prefix = (
        f"{mapping.prefix}." if any(n.startswith(f"{mapping.prefix}.") for n in tensors) else ""
    )
    if prefix:
        architecture = dataclasses.replace(
            architecture, tied_output=_is_tied(tensors, mapping, architecture)
        )
        _untie(tensors, mapping, architecture)
    expected = _encoder_shapes(architecture, inputs.tokenizer.template(folder_tokenizer.template))
    table = encoder_links(mapping, architecture, prefix, expected)
    if missing := [name for link in table for name in link.names if name not in tensors]:
        raise InputError(f"{where} lacks {len(missing)} of its weights, such as {missing[0]}.")
    head = _task_head(mapping, config, tensors, architecture)
    optional = [] if head else [list(links(mapping.pooler, architecture, prefix))]
    heads = [head] if head else mapping.heads
    tables = [list(links(head_names(mapping, name, architecture), architecture)) for name in heads]
    table += [link for part in optional + tables if _has(tensors, part) for link in part]
    if unused := tensors.keys() - {name for link in table for name in link.names}:
        if config.get("auto_map"):
            _check_custom_code(unused, mapping, prefix, where)
        log.warning("%s: these weights are not used: %s.", where, ", ".join(sorted(unused)))

    try:
        arrays = to_paths(tensors, table, architecture.heads)
    except ValueError as error:
        raise InputError(f"{where}: its weights do not fit config.json: {error}") from None
    objective = None
    if not head and _has(tensors, tables[0]):
        objective = FAMILIES[architecture.encoder].objectives[0]
        if streams is not None:
            objective, arrays["head/streams"] = "streams", streams
    model_config = ModelConfig(
        architecture=dataclasses.replace(architecture, pooler="pooler/dense/kernel" in arrays),
        layout=folder_tokenizer.template,
        special_tokens=inputs.tokenizer.roles,
        max_length=inputs.max_length,
        objective=objective,
        whole_words=objective == "streams" and config.get(WHOLE_WORDS_KEY, False),
        sentence_pooling=dataclasses.asdict(inputs.pooling) if inputs.pooling else None,
        model_type=model_type,
        task=read_task(head, config, st_settings, arrays, inputs.cut_length) if head else None,
        truncation_side=folder_tokenizer.truncation_side,
        model_max_length=inputs.cut_length if inputs.cut_length < inputs.max_length else None,
    )
    model = SavedModel(model_config, inputs.tokenizer, unflatten_dict(arrays, sep="/"))
    _check_shapes(model, expected, where)
    return model

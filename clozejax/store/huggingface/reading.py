"""Reading a Hugging Face folder. It runs none of the folder's code, and unpickles nothing."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from clozejax.errors import InputError, require
from clozejax.families import FAMILIES, build_encoder
from clozejax.families.published import ACTIVATIONS, HFMapping, Names
from clozejax.layers.architecture import ClassTokenArchitecture
from clozejax.store.huggingface.config_file import (
    is_own_export,
    model_type_of,
    published,
    read_architecture,
)
from clozejax.store.huggingface.input_settings import read_input_settings
from clozejax.store.huggingface.modules_file import encoder_folder
from clozejax.store.huggingface.pooling_files import read_general_settings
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
from clozejax.text.template import Specials, Template, stack_rows

log = logging.getLogger(__name__)


def _renamed(tensors: Arrays, beginnings: Names) -> Arrays:
    def own(name: str) -> str:
        old = next(filter(name.startswith, beginnings), "")
        return beginnings.get(old, "") + name.removeprefix(old)

    return {own(name): tensor for name, tensor in tensors.items()}


def _is_tied(tensors: Arrays, family: HFMapping, shape: ClassTokenArchitecture) -> bool:
    """As in transformers, an output layer that is stored with numbers of its own is not tied."""
    embedding = tensors.get(f"{family.prefix}.{next(iter(family.encoder))}")
    output = tensors.get(f"{family.decoder}.weight")
    if embedding is None or output is None:
        return shape.tied_output
    return shape.tied_output and np.array_equal(embedding, output)


def _untie(tensors: Arrays, family: HFMapping, shape: ClassTokenArchitecture) -> None:
    """A file may hold either or both copies of a tied weight. This leaves the one in the table."""
    names = next(iter(family.heads.values()))
    bias = next((name for name, path in names.items() if path == "head/bias"), "")
    embedding = f"{family.prefix}.{next(iter(family.encoder))}"
    for name, copy in ((embedding, f"{family.decoder}.weight"), (bias, f"{family.decoder}.bias")):
        if copy in tensors and name not in (copy, ""):
            tensors.setdefault(name, tensors.pop(copy) if shape.tied_output else tensors[copy])
    if not shape.tied_output and bias in tensors:
        tensors.setdefault(f"{family.decoder}.bias", tensors[bias])


def _has(tensors: Arrays, table: list[Link]) -> bool:
    return all(name in tensors for link in table for name in link.names)


def _task_head(
    family: HFMapping, config: dict[str, Any], tensors: Arrays, shape: ClassTokenArchitecture
) -> str | None:
    """The head that the folder's class names, if its weights are there and we compute it alike."""
    head = head_of(family, config)
    if head and head == family.summary_head:
        summary = config.get("summary_type"), ACTIVATIONS.get(config.get("summary_activation", ""))
        is_ours = summary == ("first", shape.pooler_activation)
        head = head if is_ours and config.get("summary_use_proj", True) else None
    return head if head and _has(tensors, list(links(family.task_heads[head], shape))) else None


def _encoder_shapes(shape: ClassTokenArchitecture, template: Template) -> dict[str, Any]:
    """By path, and with the pooler's, which a folder may or may not have."""
    encoder = build_encoder(dataclasses.replace(shape, pooler=True))
    batch = stack_rows([template.pad(template.lay_out([[0]]), 4)])
    return flatten_dict(jax.eval_shape(encoder.init, jax.random.key(0), batch)["params"], sep="/")


def _check_shapes(model: SavedModel, wanted: dict[str, Any], where: str) -> None:
    shape = model.config.architecture
    if model.tokenizer.vocab_size > shape.vocab_size:
        raise InputError(
            f"{where}: its tokenizer has {model.tokenizer.vocab_size} pieces with the special "
            f"tokens, but its weights only {shape.vocab_size}."
        )
    found = flatten_dict(model.params, sep="/")
    for path, array in wanted.items():
        if found.get(path, array).shape != array.shape:
            raise InputError(
                f"{where}: config.json gives {path} the shape {array.shape}, but the weights have "
                f"{found[path].shape}."
            )


def _check_padding_id(shape: ClassTokenArchitecture, specials: Specials, where: str) -> None:
    """RoBERTa and MPNet give no position to a token with the id that their positions follow."""
    padding = shape.position_offset - 1
    never_read = {*specials.reserved} - {specials.cls, specials.sep, specials.mask, specials.unk}
    if shape.position_offset and padding not in never_read:
        raise InputError(
            f"{where}: its model takes the id {padding} for padding, but its tokenizer pads with "
            f"{specials.pad}. Check pad_token_id in config.json."
        )


def _check_own_code(unused: set[str], family: HFMapping, prefix: str, where: str) -> None:
    """Refuses a folder with code of its own if that code evidently builds another encoder."""
    parts = tuple(f"{prefix}{name.partition('.')[0]}." for name in family.encoder)
    if extra := sorted(name for name in unused if name.startswith(parts)):
        raise InputError(
            f"{where} has code of its own, which clozejax never runs, and weights that only that "
            f"code uses, such as {extra[0]}. To read it as a plain {family.stem} without them, "
            "remove auto_map from config.json."
        )


def read_huggingface(root: Path, where: str) -> SavedModel:
    folder = encoder_folder(root)
    config = read_json(folder / "config.json")
    model_type = model_type_of(config, where)
    family = published()[model_type]
    shape = read_architecture(family, config, folder)
    tensors = _renamed(read_tensors(folder, where), family.renamed(config))
    streams = tensors.pop(STREAMS, None)
    require(
        shape.one_block or shape.layers <= len(tensors),
        f"{where} lacks the weights of the {shape.layers} layers that config.json gives it.",
    )
    found = read_tokenizer(folder, config, family, shape)
    check_vocabulary(folder, found.tokenizer)
    if not is_own_export(config):
        _check_padding_id(shape, found.tokenizer.specials, where)
    general = read_general_settings(root)
    inputs = read_input_settings(root, config, general, shape, found)

    prefix = f"{family.prefix}." if any(n.startswith(f"{family.prefix}.") for n in tensors) else ""
    if prefix:
        shape = dataclasses.replace(shape, tied_output=_is_tied(tensors, family, shape))
        _untie(tensors, family, shape)
    wanted = _encoder_shapes(shape, inputs.tokenizer.template(found.template))
    table = encoder_links(family, shape, prefix, wanted)
    if missing := [name for link in table for name in link.names if name not in tensors]:
        raise InputError(f"{where} lacks {len(missing)} of its weights, such as {missing[0]}.")
    head = _task_head(family, config, tensors, shape)
    optional = [] if head else [list(links(family.pooler, shape, prefix))]
    heads = [head] if head else family.heads
    tables = [list(links(head_names(family, name, shape), shape)) for name in heads]
    table += [link for part in optional + tables if _has(tensors, part) for link in part]
    if unused := tensors.keys() - {name for link in table for name in link.names}:
        if config.get("auto_map"):
            _check_own_code(unused, family, prefix, where)
        log.warning("%s: these weights are not used: %s.", where, ", ".join(sorted(unused)))

    try:
        arrays = to_paths(tensors, table, shape.heads)
    except ValueError as error:
        raise InputError(f"{where}: its weights do not fit config.json: {error}") from None
    objective = None
    if not head and _has(tensors, tables[0]):
        objective = FAMILIES[shape.encoder].objectives[0]
        if streams is not None:
            objective, arrays["head/streams"] = "streams", streams
    description = ModelConfig(
        architecture=dataclasses.replace(shape, pooler="pooler/dense/kernel" in arrays),
        layout=found.template,
        special_tokens=inputs.tokenizer.roles,
        max_length=inputs.max_length,
        objective=objective,
        sentence_pooling=dataclasses.asdict(inputs.pooling) if inputs.pooling else None,
        model_type=model_type,
        task=read_task(head, config, general, arrays, inputs.cut_length) if head else None,
        truncation_side=found.truncation_side,
        model_max_length=inputs.cut_length if inputs.cut_length < inputs.max_length else None,
    )
    model = SavedModel(description, inputs.tokenizer, unflatten_dict(arrays, sep="/"))
    _check_shapes(model, wanted, where)
    return model

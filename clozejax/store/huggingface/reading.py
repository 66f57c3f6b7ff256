"""Reading a Hugging Face folder. It runs none of the folder's code, and unpickles nothing."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from clozejax.errors import InputError
from clozejax.families import FAMILIES, architecture_of, build_encoder
from clozejax.families.published import ACTIVATIONS, Names, Published
from clozejax.layers.architecture import ClassTokenArchitecture
from clozejax.store.huggingface.pooling_files import PROMPTS_FILE, read_pooling
from clozejax.store.huggingface.task_heads import head_of, read_task
from clozejax.store.huggingface.tensor_files import check_vocabulary, read_tensors
from clozejax.store.huggingface.tokenizer_files import given_types, read_tokenizer
from clozejax.store.huggingface.weights import (
    Arrays,
    Link,
    encoder_links,
    head_names,
    links,
    to_paths,
)
from clozejax.store.saved import Description, SavedModel, optional_json, read_json
from clozejax.text.layout import Layout, stack_rows

log = logging.getLogger(__name__)

# In the config.json of our own exports.
VERSION_KEY, EXPORT_VERSION = "clozejax_format_version", 2


def published() -> dict[str, Published]:
    return {name: own for family in FAMILIES.values() for name, own in family.published.items()}


def model_type_of(config: dict[str, Any], where: str) -> str:
    if config.get(VERSION_KEY, EXPORT_VERSION) not in range(1, EXPORT_VERSION + 1):
        raise InputError(f"{where} was exported by a newer clozejax. Upgrade to read it.")
    # The first published BERT configs name no type.
    named = (config.get("architectures") or ["Bert"])[0]
    original = "type_vocab_size" in config and named.startswith("Bert")
    model_type = config.get("model_type", "bert" if original else None)
    if model_type not in published():
        raise InputError(
            f"{where} has the architecture {model_type!r}, which is not supported. Choose a model "
            f"whose model_type is one of {', '.join(published())}."
        )
    for key, value in published()[model_type].required.items():
        if config.get(key, value) != value:
            raise InputError(f"{where} has {key}={config[key]!r}; only {value!r} is supported.")
    return model_type


def _architecture(family: Published, config: dict[str, Any], folder: Path) -> Any:
    fields = {name: config.get(*setting) for name, setting in family.settings.items()}
    for name in (name for name in fields if name.endswith("activation")):
        known = ACTIVATIONS | ({} if name == "activation" else {"tanh": "tanh"})
        if fields[name] not in known:
            raise InputError(
                f"{folder} has the activation {fields[name]!r}, and only "
                f"{', '.join(known)} are supported."
            )
        fields[name] = known[fields[name]]
    try:
        fields |= family.fixed | family.read(config, fields)
    except InputError as error:
        raise InputError(f"{folder} {error}") from None
    if offset := fields.get("position_offset"):
        fields["max_positions"] -= offset
    return architecture_of(**fields, init="normal")


def _renamed(tensors: Arrays, beginnings: Names) -> Arrays:
    def own(name: str) -> str:
        old = next(filter(name.startswith, beginnings), "")
        return beginnings.get(old, "") + name.removeprefix(old)

    return {own(name): tensor for name, tensor in tensors.items()}


def _untie(tensors: Arrays, family: Published, shape: ClassTokenArchitecture) -> None:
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
    family: Published, config: dict[str, Any], tensors: Arrays, shape: ClassTokenArchitecture
) -> str | None:
    """The head that the folder's class names, if its weights are there and we compute it alike."""
    head = head_of(family, config)
    if head and head == family.summary_head:
        summary = config.get("summary_type"), ACTIVATIONS.get(config.get("summary_activation", ""))
        head = head if summary == ("first", shape.pooler_activation) else None
    return head if head and _has(tensors, list(links(family.task_heads[head], shape))) else None


def _encoder_shapes(shape: ClassTokenArchitecture, layout: Layout) -> dict[str, Any]:
    """By path, and with the pooler's, which a folder may or may not have."""
    encoder = build_encoder(dataclasses.replace(shape, pooler=True))
    batch = stack_rows([layout.pad(layout.lay_out([[0]]), 4)])
    return flatten_dict(jax.eval_shape(encoder.init, jax.random.key(0), batch)["params"], sep="/")


def _check_shapes(model: SavedModel, wanted: dict[str, Any], where: str) -> None:
    shape = model.description.architecture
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


def read_huggingface(folder: Path, where: str) -> SavedModel:
    config = read_json(folder / "config.json")
    model_type = model_type_of(config, where)
    family = published()[model_type]
    shape = _architecture(family, config, folder)
    tensors = _renamed(read_tensors(folder, where), family.renamed(config))
    tokenizer, template = read_tokenizer(folder, config, family, published().values())
    check_vocabulary(folder, tokenizer)

    prefix = f"{family.prefix}." if any(n.startswith(f"{family.prefix}.") for n in tensors) else ""
    if prefix:
        _untie(tensors, family, shape)
    wanted = _encoder_shapes(shape, tokenizer.layout(template))
    table = encoder_links(family, shape, prefix, wanted)
    if missing := [name for link in table for name in link.names if name not in tensors]:
        raise InputError(f"{where} lacks {len(missing)} of its weights, such as {missing[0]}.")
    head = _task_head(family, config, tensors, shape)
    optional = [] if head else [list(links(family.pooler, shape, prefix))]
    heads = [head] if head else family.heads
    tables = [list(links(head_names(family, name, shape), shape)) for name in heads]
    table += [link for part in optional + tables if _has(tensors, part) for link in part]
    if unused := tensors.keys() - {name for link in table for name in link.names}:
        log.warning("%s: these weights are not used: %s.", where, ", ".join(sorted(unused)))

    arrays = to_paths(tensors, table, shape.heads)
    general = optional_json(folder / PROMPTS_FILE)
    word_objective = FAMILIES[shape.encoder].objectives[0]
    description = Description(
        architecture=dataclasses.replace(shape, pooler="pooler/dense/kernel" in arrays),
        layout=given_types(folder, template, shape.token_types),
        special_tokens=tokenizer.roles,
        max_length=shape.max_positions,
        objective=word_objective if not head and _has(tensors, tables[0]) else None,
        sentence_pooling=read_pooling(folder, shape.max_positions),
        model_type=model_type,
        task=read_task(head, config, general, arrays, shape.max_positions) if head else None,
    )
    model = SavedModel(description, tokenizer, unflatten_dict(arrays, sep="/"))
    _check_shapes(model, wanted, where)
    return model

"""Reads a folder's tokenizer, in whichever of its forms the folder has."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError, require
from clozejax.families.published import HFMapping
from clozejax.layers.architecture import ClassTokenArchitecture
from clozejax.store.huggingface.added_tokens import (
    ROLES,
    TEXT_KEY,
    add_listed_tokens,
    has_unlisted_tokens,
    token_text,
    with_markers,
)
from clozejax.store.huggingface.config_file import hf_mappings, is_early_export
from clozejax.store.huggingface.json_fields import typed_json
from clozejax.store.huggingface.templates import template_of, without_types
from clozejax.store.huggingface.tokenizer_classes import (
    CLASSES,
    disagreement,
    follow_class,
    gives_types,
    lowercases,
    stem_of,
)
from clozejax.text.tokenizer import Tokenizer

# The stems of the classes that first segment a text with a library of their own.
_SEGMENTING = ("BertJapanese", "RoFormer")
# For a tokenizer without a limit, transformers writes a huge number.
_NO_LIMIT = 2**31
_TOKEN = str | dict[str, str | bool] | None
_TYPES = {
    **{f"{role}_token": _TOKEN for role in ROLES},
    **{
        key: bool | None for tokenizer_class in CLASSES.values() for key in tokenizer_class.settings
    },
    **dict.fromkeys(["do_lower_case", "tokenize_chinese_chars", "split_special_tokens"], bool),
    **dict.fromkeys(["model_max_length", "max_len"], float | None),
    **dict.fromkeys(["truncation_side", "padding_side"], Literal["right", "left"]),
    **dict.fromkeys(["model_input_names", TEXT_KEY], list[str]),
    "extra_special_tokens": list[_TOKEN] | dict[str, _TOKEN] | None,
    "additional_special_tokens": list[_TOKEN] | None,
    "added_tokens_decoder": dict[str, dict[str, str | bool]] | None,
    "tokenizer_class": str | None,
}


class FolderTokenizer(NamedTuple):
    tokenizer: Tokenizer
    template: str
    """The template of its post-processor, or else of its class, or else of the model's family."""
    max_length: int | None
    """Its `model_max_length`, if it has a limit."""
    truncation_side: str


def _settings(folder: Path, config: JsonObject) -> dict[str, Any]:
    """Merges the tokenizer's settings from the files that may hold them."""
    settings = typed_json(folder / "tokenizer_config.json", _TYPES)
    # As in transformers, the older file counts only where the newer one does not list the tokens.
    older = typed_json(folder / "special_tokens_map.json", _TYPES)
    settings = older | settings if "added_tokens_decoder" in settings else settings | older
    if named := settings.pop("tokenizer_class", None) or config.get("tokenizer_class"):
        settings["tokenizer_class"] = named
    require(
        not settings.get("fast_tokenizer_files"),
        f"{folder} has fast_tokenizer_files in tokenizer_config.json, which is not supported.",
    )
    return settings


def _from_vocabulary(folder: Path, settings: JsonObject, stem: str) -> tokenizers.Tokenizer:
    """Builds the tokenizer of a folder that has a vocabulary file but no tokenizer.json."""
    kind = CLASSES[stem].model if stem in CLASSES else ""
    if kind == "WordPiece" and (folder / "vocab.txt").is_file():
        lines = (
            (folder / "vocab.txt").read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        )
        unknown = token_text(settings.get("unk_token")) or "[UNK]"
        vocabulary = {token: index for index, token in enumerate(lines)}
        if unknown not in vocabulary:
            raise InputError(f"{folder / 'vocab.txt'} is not WordPiece: it has no line {unknown}.")
        backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
        if "do_lower_case" not in settings and "The" in vocabulary:
            raise InputError(
                f"{folder} has a cased vocabulary, which transformers would read in lower case. "
                'Say which is right in its tokenizer_config.json: {"do_lower_case": false} keeps '
                "the case."
            )
    elif kind == "BPE" and (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    elif files := sorted(folder.glob("vocab.*")):
        raise InputError(
            f"{folder} needs {stem}Tokenizer to read its {files[0].name}, which is not supported. "
            "If that is the wrong class, set tokenizer_class in tokenizer_config.json."
        )
    else:
        raise InputError(
            f"{folder} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt. If it has "
            "a SentencePiece model, transformers makes a tokenizer.json of it: "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        )
    return backend


def _backend(
    folder: Path, settings: JsonObject, stem: str, embedding_size: int
) -> tokenizers.Tokenizer:
    try:
        if (folder / "tokenizer.json").is_file():
            definition = (folder / "tokenizer.json").read_text(encoding="utf-8-sig")
            backend = tokenizers.Tokenizer.from_str(definition)
        else:
            backend = _from_vocabulary(folder, settings, stem)
        add_listed_tokens(backend, folder, settings, embedding_size)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"{folder}: its tokenizer cannot be read: {error}") from None
    return backend


def _boundary_token(
    folder: Path, backend: tokenizers.Tokenizer, settings: JsonObject, usual: str
) -> str:
    """Returns the token that begins a text, for a model such as GPT-2 that has no other."""
    names = [token_text(settings.get("bos_token")), token_text(settings.get("eos_token")), usual]
    for name in filter(None, names):
        if backend.token_to_id(name) is not None:
            return name
    raise InputError(
        f"{folder}: its tokenizer has no {usual}. Name the token that a text begins with as "
        "bos_token in tokenizer_config.json."
    )


def _template(
    backend: tokenizers.Tokenizer,
    settings: JsonObject,
    stem: str,
    mapping: HFMapping,
    folder: Path,
) -> tuple[str, dict[str, str]]:
    """Returns the template, and the names of `cls` and `sep` if the post-processor has them."""
    class_mapping = next(
        (x for x in hf_mappings().values() if x.stem == stem and not x.boundary), None
    )
    if not (from_post_processor := template_of(backend, mapping.template, folder)):
        return (class_mapping or mapping).template, {}
    template, roles = from_post_processor
    if stem in CLASSES and type(backend.model).__name__ == CLASSES[stem].model:
        for role, key in zip(("cls", "sep"), CLASSES[stem].ends, strict=True):
            if (name := token_text(settings.get(key))) and name != roles[role]:
                raise disagreement(folder, f"{key}={name}")
        is_other = class_mapping and without_types(class_mapping.template) != without_types(
            template
        )
        if is_other and "tokenizer_class" in settings:
            raise disagreement(folder, f"tokenizer_class={settings['tokenizer_class']}")
    return from_post_processor


def in_lower_case(tokenizer: Tokenizer) -> Tokenizer:
    """Returns a tokenizer that first puts a text in lower case, all but its markers."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    if not lowercases(backend):
        steps = [normalizers.Lowercase(), backend.normalizer]
        backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    return Tokenizer(backend.to_str(), tokenizer.roles)


def has_cased_markers(tokenizer: Tokenizer) -> bool:
    """Returns whether `str.lower` would keep one of its added tokens from being found."""
    added = json.loads(tokenizer.definition)["added_tokens"]
    return any(not x["special"] and x["content"] != x["content"].lower() for x in added)


def read_tokenizer(
    folder: Path, config: JsonObject, mapping: HFMapping, architecture: ClassTokenArchitecture
) -> FolderTokenizer:
    """Reads a folder's tokenizer as `transformers` would, or refuses where its versions differ."""
    settings = _settings(folder, config)
    stem = stem_of(settings["tokenizer_class"]) if "tokenizer_class" in settings else mapping.stem
    if stem in _SEGMENTING and "tokenizer_class" in settings:
        raise InputError(f"{folder} needs {settings['tokenizer_class']}, which is not supported.")
    if not (folder / "tokenizer.json").is_file():
        stem = stem or mapping.stem
    backend = _backend(folder, settings, stem, architecture.vocab_size)
    if stem in CLASSES:
        if has_unlisted_tokens(backend, folder, settings):
            raise disagreement(folder, "added_tokens_decoder")
        follow_class(backend, settings, stem, folder)

    named = {role: token_text(settings.get(f"{role}_token")) for role in ROLES[:5]}
    roles = {role: x for role, x in named.items() if x and backend.token_to_id(x) is not None}
    if mapping.boundary:
        template = mapping.template
        roles |= dict.fromkeys(
            ROLES[:4], _boundary_token(folder, backend, settings, mapping.boundary)
        )
        is_other_class = stem in CLASSES and stem != mapping.stem
        if is_other_class and token_text(settings.get("cls_token")) != roles["cls"]:
            raise InputError(
                f"{folder} names {stem}Tokenizer, which begins a text with its cls_token, but its "
                f"model begins with {roles['cls']}. Set bos_token and cls_token alike in "
                "tokenizer_config.json."
            )
    else:
        template, ends = _template(backend, settings, stem, mapping, folder)
        roles |= ends
    if architecture.token_types == 1 or (
        architecture.token_types and not gives_types(settings, stem)
    ):
        template = without_types(template)
    if is_early_export(config):
        return FolderTokenizer(Tokenizer(backend.to_str(), roles), template, None, "right")

    tokenizer = Tokenizer(with_markers(backend.to_str(), settings, roles.values()), roles)
    length = settings.get("model_max_length", settings.get("max_len"))
    length = int(length) if length is not None and abs(length) < _NO_LIMIT else None
    side = settings.get("truncation_side") or (backend.truncation or {}).get("direction", "right")
    return FolderTokenizer(tokenizer, template, length, side)

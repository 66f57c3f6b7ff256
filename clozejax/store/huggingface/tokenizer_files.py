"""A folder's tokenizer, in whichever of its forms the folder has."""

import json
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from clozejax.disk.atomic import write_json
from clozejax.errors import InputError
from clozejax.families.published import Published
from clozejax.store.huggingface.templates import template_of, without_types
from clozejax.store.saved import SavedModel, optional_json
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_ROLES = ("pad", "cls", "sep", "mask", "unk")
# By the stems of their classes: the tokenizers that a bare vocabulary is enough to make, and those
# that first segment a text with a library of their own.
_WORDPIECE = ("Bert", "DistilBert", "Electra", "ConvBert", "MobileBert", "SqueezeBert")
_BYTE_LEVEL = ("Roberta", "GPT2", "Bart", "Longformer")
_SEGMENTING = ("BertJapanese", "RoFormer")
# Their setting, and the attribute of a BertNormalizer that it sets.
_CASING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def _content(token: Any) -> str:
    return token["content"] if isinstance(token, dict) else token


def _from_vocabulary(folder: Path, settings: dict[str, Any], stem: str) -> tokenizers.Tokenizer:
    if (folder / "vocab.txt").is_file() and stem in _WORDPIECE:
        lines = (
            (folder / "vocab.txt").read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        )
        unknown = _content(settings.get("unk_token", "[UNK]"))
        pieces = {piece: index for index, piece in enumerate(lines)}
        if unknown not in pieces:
            raise InputError(f"{folder / 'vocab.txt'} is not WordPiece: it has no line {unknown}.")
        backend = tokenizers.Tokenizer(models.WordPiece(pieces, unk_token=unknown))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
        if "do_lower_case" not in settings and "The" in pieces:
            log.warning(
                "%s has a cased vocabulary, but is read in lower case, as transformers reads it. "
                'To keep the case, add {"do_lower_case": false} as tokenizer_config.json.',
                folder,
            )
    elif (
        (folder / "vocab.json").is_file()
        and (folder / "merges.txt").is_file()
        and stem in _BYTE_LEVEL
    ):
        model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    elif found := sorted(folder.glob("vocab.*")):
        raise InputError(
            f"{folder} needs {stem}Tokenizer to read its {found[0].name}, which is not supported. "
            "If that is the wrong class, set tokenizer_class in tokenizer_config.json."
        )
    else:
        raise InputError(
            f"{folder} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt. If it has "
            "a SentencePiece model, transformers makes a tokenizer.json of it: "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        )
    added = {
        index: {"content": name}
        for name, index in optional_json(folder / "added_tokens.json").items()
    }
    added |= {
        int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()
    }
    for _, token in sorted(added.items()):
        add = backend.add_special_tokens if token.get("special") else backend.add_tokens
        add([token["content"]])
    return backend


def _boundary(
    folder: Path, backend: tokenizers.Tokenizer, settings: dict[str, Any], usual: str
) -> str:
    names = [_content(settings.get("bos_token")), _content(settings.get("eos_token")), usual]
    for name in filter(None, names):
        if backend.token_to_id(name) is not None:
            return name
    raise InputError(
        f"{folder}: its tokenizer has no {usual}. Name the token that a text begins with as "
        "bos_token in tokenizer_config.json."
    )


def read_tokenizer(
    folder: Path, config: dict[str, Any], family: Published, others: Iterable[Published]
) -> tuple[Tokenizer, str]:
    """Also its template: that of its post-processor, or else of its class, or else the family's."""
    settings = optional_json(folder / "special_tokens_map.json")
    settings |= optional_json(folder / "tokenizer_config.json")
    named_class = settings.get("tokenizer_class") or config.get("tokenizer_class") or ""
    stem = re.sub(r"^PreTrainedTokenizer.*|Tokenizers?(Fast|Backend)?$", "", named_class)
    if stem in _SEGMENTING:
        raise InputError(f"{folder} needs {named_class}, which is not supported.")
    try:
        if (folder / "tokenizer.json").is_file():
            definition = (folder / "tokenizer.json").read_text(encoding="utf-8-sig")
            backend = tokenizers.Tokenizer.from_str(definition)
        else:
            backend = _from_vocabulary(folder, settings, stem or family.stem)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"{folder}: its tokenizer cannot be read: {error}") from None

    # Where the two files disagree, transformers goes by tokenizer_config.json.
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        for key in _CASING.keys() & settings.keys():
            setattr(backend.normalizer, _CASING[key], settings[key])
    if (
        isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel)
        and "add_prefix_space" in settings
    ):
        backend.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    named = {role: _content(settings.get(f"{role}_token")) for role in _ROLES}
    known = {
        role: name for role, name in named.items() if name and backend.token_to_id(name) is not None
    }
    if family.boundary:
        roles = dict.fromkeys(_ROLES[:-1], _boundary(folder, backend, settings, family.boundary))
        return Tokenizer(backend.to_str(), known | roles), family.template
    of_class = next((x for x in others if x.stem == stem and not x.boundary), family).template
    template, roles = template_of(backend, family.template, folder) or (of_class, {})
    return Tokenizer(backend.to_str(), known | roles), template


def given_types(folder: Path, template: str, token_types: int) -> str:
    """The template with the type ids that reach a model which has a table of that many."""
    inputs = optional_json(folder / "tokenizer_config.json").get("model_input_names")
    withheld = inputs is not None and "token_type_ids" not in inputs
    return without_types(template) if token_types == 1 or (token_types and withheld) else template


def with_special_tokens(model: SavedModel) -> tokenizers.Tokenizer:
    """The model's tokenizer, made to add the special tokens that our layout does."""
    roles, layout = model.tokenizer.roles, model.layout
    backend = tokenizers.Tokenizer.from_str(model.tokenizer.definition)
    spelt = roles | {"A": "$A", "B": "$B"}
    single, pair = (
        [f"{spelt[name]}:{type_id}" for name, type_id, _ in layout.slots(texts)] for texts in (1, 2)
    )
    ids = [(roles[role], getattr(layout.specials, role)) for role in ("cls", "sep")]
    steps: list[Any] = [processors.TemplateProcessing(single=single, pair=pair, special_tokens=ids)]
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        spaced = backend.pre_tokenizer.add_prefix_space
        steps.insert(0, processors.ByteLevel(spaced, trim_offsets=True))
    backend.post_processor = processors.Sequence(steps)
    return backend


def write_tokenizer(folder: Path, model: SavedModel, family: Published) -> None:
    roles, backend = model.tokenizer.roles, with_special_tokens(model)
    settings: dict[str, Any] = {f"{role}_token": name for role, name in roles.items()}
    if family.boundary:
        # Users of transformers put the first token there themselves.
        backend = tokenizers.Tokenizer.from_str(model.tokenizer.definition)
        settings = {"bos_token": roles["cls"], "eos_token": roles["sep"], "pad_token": roles["pad"]}
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        settings["add_prefix_space"] = backend.pre_tokenizer.add_prefix_space
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        settings |= {key: getattr(backend.normalizer, name) for key, name in _CASING.items()}

    definition = json.loads(backend.to_str())
    for token in definition["added_tokens"]:
        # The space before a blank belongs to the piece that fills it.
        token["lstrip"] |= token["content"] == settings.get("mask_token")
    write_json(folder / "tokenizer.json", definition)
    has_types = vars(model.description.architecture)["token_types"] > 1
    settings |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": (model.description.task or model.description).max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_types, "attention_mask"],
        "padding_side": "left" if family.pads_left else "right",
    }
    write_json(folder / "tokenizer_config.json", settings)

"""Does what the tokenizer classes of `transformers` do with tokenizer_config.json.

Version 4 mostly goes by tokenizer.json, and version 5 builds the tokenizer again from its class and
those settings. Where the two would differ, the folder can mean two things and is refused.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError
from clozejax.store.huggingface.added_tokens import token_text

GENERIC = "PreTrainedTokenizerFast"


class TokenizerClass(NamedTuple):
    model: str
    """The kind of vocabulary that it reads."""
    settings: dict[str, Any]
    """The settings that it follows, with their defaults."""
    ends: tuple[str, str] = ("cls_token", "sep_token")
    """The settings that name its class token and its separator."""
    gives_types: bool = False


_CASING = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
_BERT = TokenizerClass("WordPiece", _CASING, gives_types=True)
_ROBERTA = TokenizerClass("BPE", {"add_prefix_space": False})
_XLM_ROBERTA = TokenizerClass("Unigram", {"add_prefix_space": True}, ("bos_token", "eos_token"))
_UNIGRAM = {"do_lower_case": False, "add_prefix_space": True}
# By the stems of their names.
CLASSES = {
    **dict.fromkeys(["Bert", "Electra", "ConvBert", "MobileBert", "SqueezeBert"], _BERT),
    **dict.fromkeys(["DistilBert", "MPNet"], _BERT._replace(gives_types=False)),
    **dict.fromkeys(["Roberta", "GPT2", "Bart", "Longformer"], _ROBERTA),
    **dict.fromkeys(["XLMRoberta", "Camembert"], _XLM_ROBERTA),
    "Albert": TokenizerClass("Unigram", _UNIGRAM | {"do_lower_case": True, "keep_accents": False}),
    "XLNet": TokenizerClass("Unigram", {"do_lower_case": False}),
    "DebertaV2": TokenizerClass("Unigram", _UNIGRAM | {"split_by_punct": False}, gives_types=True),
}
# Their setting, and the attribute of a BertNormalizer that it sets.
BERT_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def stem_of(class_name: str) -> str:
    """Returns `Bert` for `BertTokenizerFast`, and nothing for a class that only reads the file."""
    return re.sub(r"^PreTrainedTokenizer.*|Tokenizers?(Fast|Backend)?$", "", class_name)


def _normalised(backend: tokenizers.Tokenizer, text: str) -> str:
    return backend.normalizer.normalize_str(text) if backend.normalizer else text


def _words(backend: tokenizers.Tokenizer, text: str) -> list[str]:
    if backend.pre_tokenizer is None:
        return [text]
    return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


# Normalisers come in many forms, so these watch what a tokenizer does to a letter or two.
_OBSERVED: dict[str, Callable[[tokenizers.Tokenizer], bool]] = {
    "do_lower_case": lambda backend: "A" not in _normalised(backend, "A"),
    "strip_accents": lambda backend: _normalised(backend, "é").isascii(),
    "keep_accents": lambda backend: not _normalised(backend, "é").isascii(),
    "tokenize_chinese_chars": lambda backend: "中文" not in _normalised(backend, "中文"),
    "add_prefix_space": lambda backend: _words(backend, _normalised(backend, "a")) != ["a"],
    "split_by_punct": lambda backend: len(_words(backend, "a,b")) > 1,
}


def lowercases(backend: tokenizers.Tokenizer) -> bool:
    return _OBSERVED["do_lower_case"](backend)


def disagreement(folder: Path, setting: str) -> InputError:
    """Returns the error for a setting that contradicts tokenizer.json."""
    return InputError(
        f"{folder}: tokenizer.json does not do what {setting} says, and versions of transformers "
        f"differ in which they follow. Make the two agree or, to go by tokenizer.json, set "
        f"tokenizer_class to {GENERIC} in tokenizer_config.json."
    )


def follow_class(
    backend: tokenizers.Tokenizer, settings: JsonObject, stem: str, folder: Path
) -> None:
    """Applies the settings that this class follows, and refuses those that cannot be applied."""
    tokenizer_class, is_named = CLASSES[stem], "tokenizer_class" in settings
    if type(backend.model).__name__ != tokenizer_class.model:
        # Version 5 fails to make a Unigram of another vocabulary, so only the file is left.
        if is_named and tokenizer_class.model != "Unigram":
            raise disagreement(folder, f"tokenizer_class={settings['tokenizer_class']}")
        return
    explicit = {key: settings[key] for key in tokenizer_class.settings if key in settings}
    for key, value in explicit.items():
        if key in BERT_NORMALIZER and isinstance(backend.normalizer, normalizers.BertNormalizer):
            setattr(backend.normalizer, BERT_NORMALIZER[key], value)
        elif (
            isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel)
            and tokenizer_class.model == "BPE"
        ):
            backend.pre_tokenizer.add_prefix_space = bool(value)
    wanted = tokenizer_class.settings | explicit if is_named else explicit
    for key, value in wanted.items():
        if key == "strip_accents" and value is None:
            value = lowercases(backend)
        if _OBSERVED[key](backend) != bool(value):
            default = "" if key in explicit else f", the default of {stem}Tokenizer,"
            raise disagreement(folder, f"{key}={wanted[key]}{default}")

    unknown = token_text(settings.get("unk_token"))
    if (
        tokenizer_class.model == "WordPiece"
        and unknown
        and backend.token_to_id(unknown) is not None
    ):
        backend.model.unk_token = unknown
    if tokenizer_class.model == "Unigram":
        index = json.loads(backend.to_str())["model"]["unk_id"]
        if stem == "XLNet" and settings.get("unk_id", index) != index:
            raise disagreement(folder, f"unk_id={settings['unk_id']}")
        if unknown and backend.token_to_id(unknown) not in (index, None):
            raise disagreement(folder, f"unk_token={unknown}")


def gives_types(settings: JsonObject, stem: str) -> bool:
    """Returns whether the tokenizer hands a pair's type ids to the model."""
    if "model_input_names" in settings:
        return "token_type_ids" in settings["model_input_names"]
    if stem in CLASSES and stem not in ("Albert", "XLNet"):
        return CLASSES[stem].gives_types
    # The rest did until version 5, which is the first to write `backend`.
    return "backend" not in settings


def class_that_builds(definition: JsonObject, stem: str) -> str:
    """Returns the class of this stem if it would build the same tokenizer, or the generic one.

    Only its own class follows the `add_prefix_space` that a caller of `from_pretrained` gives.
    """
    tokenizer_class, model = CLASSES.get(stem), definition["model"]
    normalizer, splitter = definition["normalizer"] or {}, definition["pre_tokenizer"] or {}
    if (
        tokenizer_class is None
        or model["type"] != tokenizer_class.model
        or model.get("byte_fallback")
    ):
        return GENERIC
    if tokenizer_class is _ROBERTA:
        extras = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges", "unk_token")
        is_plain = not normalizer and not any(map(model.get, extras))
        is_same = is_plain and splitter.get("type") == "ByteLevel" and splitter["use_regex"]
    elif tokenizer_class is _XLM_ROBERTA:
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
        steps = [{"type": "WhitespaceSplit"}, metaspace | {"split": True}]
        is_plain = normalizer.get("type") in (None, "Precompiled") and model["unk_id"] == 3
        is_same = is_plain and splitter.get("pretokenizers") == steps
    else:
        is_same = False
    return f"{stem}Tokenizer" if is_same else GENERIC

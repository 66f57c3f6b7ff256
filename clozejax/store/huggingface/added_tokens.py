"""Reads the tokens that a folder adds to its vocabulary, and decides which a text can contain.

A control token, such as `[SEP]`, is placed by clozejax, so its name in a text stays text. Any other
special token is a marker that the model's author added, such as `[E1]`, and is read as one token.
Markers are stored as ordinary added tokens, which every format of ours then keeps.
"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import tokenizers

from clozejax.disk.json_text import JsonObject
from clozejax.store.huggingface.json_fields import check_types
from clozejax.store.saved import optional_json

ROLES = ("pad", "cls", "sep", "mask", "unk", "bos", "eos")
# In an export's tokenizer_config.json: further special tokens that the model reads as text.
TEXT_KEY = "clozejax_tokens_read_as_text"
_CONTROL_TOKENS = {
    *("[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]"),
    *("<pad>", "<cls>", "<sep>", "<mask>", "<unk>", "<s>", "</s>"),
    *("<eod>", "<eop>", "<|endoftext|>", "<|padding|>"),  # XLNet, GPT-2 and ModernBERT
    *("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"),  # CamemBERT
}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def token_text(token: Any) -> Any:
    """Returns the text of a token, which a file holds as a string or as an object."""
    return token.get("content") if isinstance(token, dict) else token


def control_tokens(roles: Collection[str]) -> set[str]:
    return _CONTROL_TOKENS | set(roles)


def _listed_tokens(folder: Path, settings: JsonObject) -> Iterator[dict[str, Any]]:
    """Yields the tokens that the folder's settings add, in the order in which they get ids."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = list(extra.values() if isinstance(extra, dict) else extra)
    special += [
        token
        for key, token in settings.items()
        if key.endswith("_token") and key.removesuffix("_token") not in ROLES
    ]
    special = [token for token in special if isinstance(token_text(token), str)]
    names = {*map(token_text, special), *(token_text(settings.get(f"{x}_token")) for x in ROLES)}

    path = folder / "added_tokens.json"
    ids = optional_json(path)
    check_types(ids, dict.fromkeys(ids, int), path)
    by_id = {index: {"content": name, "special": name in names} for name, index in ids.items()}
    by_id |= {int(index): x for index, x in (settings.get("added_tokens_decoder") or {}).items()}
    yield from (by_id[index] for index in sorted(by_id))
    for token in special:
        yield (token if isinstance(token, dict) else {"content": token}) | {"special": True}


def add_listed_tokens(
    backend: tokenizers.Tokenizer, folder: Path, settings: JsonObject, embedding_size: int
) -> None:
    """Adds the tokens that only the settings list. The model embeds `embedding_size` tokens."""
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    for token in _listed_tokens(folder, settings):
        name, is_special = token["content"], bool(token.get("special"))
        # Tokenizer classes list special tokens for which the weights have no embedding.
        has_embedding = (
            backend.token_to_id(name) is not None or backend.get_vocab_size() < embedding_size
        )
        if name not in added and (has_embedding or not is_special):
            flags = {"normalized": not is_special} | {x: token[x] for x in _FLAGS if x in token}
            add = backend.add_special_tokens if is_special else backend.add_tokens
            add([tokenizers.AddedToken(name, **flags)])
            added.add(name)


def has_unlisted_tokens(backend: tokenizers.Tokenizer, folder: Path, settings: JsonObject) -> bool:
    """Returns whether tokenizer.json adds a token that `added_tokens_decoder` leaves out."""
    if not settings.get("added_tokens_decoder"):
        return False
    listed = {token["content"] for token in _listed_tokens(folder, settings)}
    listed |= control_tokens([token_text(settings.get(f"{role}_token")) for role in ROLES])
    added = (token.content for token in backend.get_added_tokens_decoder().values())
    return any(name not in listed and backend.model.token_to_id(name) is None for name in added)


def with_markers(definition: str, settings: JsonObject, roles: Collection[str]) -> str:
    """Returns the tokenizer's definition with its markers as ordinary added tokens."""
    if settings.get("split_special_tokens"):
        return definition
    named = (token_text(settings.get(f"{role}_token")) for role in ROLES)
    as_text = {*control_tokens(roles), *named, *settings.get(TEXT_KEY, ())}
    parsed = json.loads(definition)
    as_text.add(parsed["model"].get("unk_token"))
    for token in parsed["added_tokens"]:
        token["special"] &= token["content"] in as_text
    return json.dumps(parsed)

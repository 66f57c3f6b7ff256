"""Finds where a folder's tokenizer puts the special tokens, as the pattern of a `Template`."""

import re
from typing import Any

import tokenizers

from clozejax.errors import InputError


def template_of(
    backend: tokenizers.Tokenizer, usual: str, where: object
) -> tuple[str, dict[str, str]] | None:
    """Returns the template and the names of `cls` and `sep`, if the tokenizer adds any.

    `usual` is the family's template, which says whether its heads read the first token or the last.
    """
    # Post-processors come in several kinds, so this watches what one does to a word or two.
    probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"word": 0}, "word"))
    probe.post_processor = backend.post_processor
    single, pair = probe.encode("word"), probe.encode("word", "word")
    if len(single) == 1:
        return None
    pooled = 0 if usual.split()[0].endswith("*") else -1
    after_text = single.ids[single.sequence_ids.index(0) + 1 :]
    ids = {"cls": single.ids[pooled], "sep": (after_text or single.ids)[0]}

    def form(encoding: tokenizers.Encoding) -> str:
        slots = []
        for token_id, text, type_id in zip(
            encoding.ids, encoding.sequence_ids, encoding.type_ids, strict=True
        ):
            role = {ids["cls"]: "cls", ids["sep"]: "sep"}.get(token_id, "?")
            slots.append(f"{role if text is None else 'AB'[text]}{type_id}")
        slots[pooled] += "*"
        return " ".join(slots)

    template = f"{form(single)} | {form(pair)}"
    roles: dict[str, Any] = {role: backend.id_to_token(token_id) for role, token_id in ids.items()}
    if not after_text or re.search(r"\?|[AB]\d\*", template) or None in roles.values():
        raise InputError(
            f"{where}: its tokenizer lays a pair out as `{' '.join(pair.tokens)}`. Only a class "
            "token where the model's heads read it, and separators, are supported."
        )
    return template, roles


def without_types(template: str) -> str:
    """Sets every type id of a template to 0."""
    return re.sub(r"\d", "0", template)

"""Says how a sentence model reads a text: its prompts, its length, and the tokens it pools."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from clozejax.errors import InputError
from clozejax.text.template import Template, TokenSequence
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclasses.dataclass(frozen=True)
class PoolingConfig:
    """How a text becomes one vector. `ModelConfig.sentence_pooling` stores these fields."""

    max_length: int
    pool: str = "mean"
    normalize: bool = False
    lowercase: bool = False
    unsupported: str = ""
    """The settings that clozejax cannot compute. If there are any, only `embed` is refused."""
    prompts: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)
    default_prompt_name: str | None = None
    include_prompt: bool = True
    """Whether the prompt's tokens are pooled."""
    truncate_dim: int | None = None
    similarity_fn_name: str | None = None
    query_length: int | None = None
    document_length: int | None = None
    """Where set, these replace `max_length` for a text that is a query or a document."""

    @property
    def prompt(self) -> str:
        return self.prompts[self.default_prompt_name] if self.default_prompt_name else ""

    def prompt_for(self, name: str) -> str:
        """Returns a prompt by name. `query` and `document` always exist, but may be empty."""
        if name not in (names := [*_PROMPT_NAMES | self.prompts]):
            raise InputError(f"This model has no prompt {name!r}, only {', '.join(names)}.")
        for synonym in _PROMPT_NAMES.get(name, [name]):
            if prompt := self.prompts.get(synonym):
                return prompt
        return ""

    def length_for(self, role: str | None, length: int) -> int:
        """Returns the length that a text in this role is truncated to, if others get `length`.

        A `length` below the model's own was asked for, so it holds for every role.
        """
        role_length = {"query": self.query_length, "document": self.document_length}.get(role or "")
        if role_length is None:
            return length
        return min(role_length, length) if length < self.max_length else role_length

    def for_role(self, role: str | None) -> "PoolingConfig":
        """Returns a copy whose `max_length` is the length of a `query` or a `document`."""
        return dataclasses.replace(self, max_length=self.length_for(role, self.max_length))

    def with_prompts(self, prompts: Mapping[str, str]) -> "PoolingConfig":
        """Returns a copy with these prompts for `query` or `document`, and for their synonyms."""
        by_name = {name: text for role, text in prompts.items() for name in _PROMPT_NAMES[role]}
        changed = {name: by_name.get(name, text) for name, text in self.prompts.items()}
        return dataclasses.replace(self, prompts=changed | dict(prompts))

    def check(self, way_out: str = "") -> None:
        """Refuses pooling that clozejax cannot compute. `way_out` is advice for the message."""
        if self.unsupported:
            raise InputError(
                f"This model's own pooling uses {self.unsupported}, so clozejax cannot follow it. "
                f"{way_out}".strip()
            )

    def token_ids(self, tokenizer: Tokenizer, texts: Sequence[str]) -> list[np.ndarray]:
        return tokenizer.ids([text.lower() if self.lowercase else text for text in texts])

    def unpooled_length(self, tokenizer: Tokenizer, template: Template, prompt: str) -> int:
        """Counts the tokens at a sequence's start that this prompt keeps out of the pooling."""
        if not prompt or self.include_prompt:
            return 0
        return template.length(self.token_ids(tokenizer, [prompt])) - 1

    def examples(
        self,
        tokenizer: Tokenizer,
        template: Template,
        texts: Sequence[str],
        prompt: str,
        length: int,
    ) -> Iterator[tuple[TokenSequence, range]]:
        """Yields each text truncated to `length`, with the positions to pool.

        The pooled positions include the special tokens.
        """
        encoded = self.token_ids(tokenizer, [prompt + text for text in texts])
        room = template.room(length)
        if truncated := sum(len(ids) > room for ids in encoded):
            log.warning("%d of %d text(s) were cut to %d tokens.", truncated, len(texts), length)
        skipped = self.unpooled_length(tokenizer, template, prompt)
        for ids in encoded:
            example = template.lay_out([template.cut(ids, room)])
            pooled = range(min(skipped, len(example) - 1), len(example))
            # sentence-transformers takes the first pooled token for the class token.
            yield example, pooled[:1] if self.pool == "cls" else pooled

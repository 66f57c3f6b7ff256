"""How a sentence model reads a text: its prompts, its length, and the tokens that it pools."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

from clozejax.errors import InputError
from clozejax.text.template import Template, TokenSequence
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclasses.dataclass(frozen=True)
class PoolingConfig:
    """A description's `sentence_pooling`."""

    max_length: int
    pool: str = "mean"
    normalize: bool = False
    lowercase: bool = False
    unsupported: str = ""
    """What we cannot compute, so that only `embed` is refused for it."""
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
        """Every model has one for a `query` and a `document`, though it may be empty."""
        if name not in (names := [*_ROLES | self.prompts]):
            raise InputError(f"This model has no prompt {name!r}, only {', '.join(names)}.")
        return next(filter(None, map(self.prompts.get, _ROLES.get(name, [name]))), "")

    def length_for(self, role: str | None, length: int) -> int:
        """Gives the length that a text in this role is cut to, where others are cut to `length`.

        A `length` below the model's own was asked for, so it holds for every role.
        """
        own = {"query": self.query_length, "document": self.document_length}.get(role or "")
        if own is None:
            return length
        return min(own, length) if length < self.max_length else own

    def for_role(self, role: str | None) -> "PoolingConfig":
        """Gives the pipeline with the length of a `query` or a `document` as its `max_length`."""
        return dataclasses.replace(self, max_length=self.length_for(role, self.max_length))

    def with_prompts(self, prompts: Mapping[str, str]) -> "PoolingConfig":
        """For a `query` or a `document`, in place of its own under any name."""
        own = {name: text for role, text in prompts.items() for name in _ROLES[role]}
        changed = {name: own.get(name, text) for name, text in self.prompts.items()}
        return dataclasses.replace(self, prompts=changed | dict(prompts))

    def check(self, way_out: str = "") -> None:
        if self.unsupported:
            raise InputError(
                f"This model's own pooling uses {self.unsupported}, so clozejax cannot follow it. "
                f"{way_out}".strip()
            )

    def examples(
        self,
        tokenizer: Tokenizer,
        template: Template,
        texts: Sequence[str],
        prompt: str,
        length: int,
    ) -> Iterator[tuple[TokenSequence, range]]:
        """Each text cut to `length`, with the positions to pool. Those include special tokens."""
        prompted = (prompt + text for text in ["", *texts])
        alone, *encoded = tokenizer.ids([t.lower() if self.lowercase else t for t in prompted])
        room = template.room(length)
        if cut := sum(len(ids) > room for ids in encoded):
            log.warning("%d of %d text(s) were cut to %d tokens.", cut, len(texts), length)
        skipped = template.length([alone]) - 1 if prompt and not self.include_prompt else 0
        for ids in encoded:
            example = template.lay_out([template.cut(ids, room)])
            pooled = range(min(skipped, len(example) - 1), len(example))
            # Their class token is the first that is pooled, wherever the model keeps its own.
            yield example, pooled[:1] if self.pool == "cls" else pooled

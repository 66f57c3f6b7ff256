"""A sentence with a tag for each of its words."""

import dataclasses

from clozejax.tasks.reader import Example
from clozejax.tasks.settings import Label
from clozejax.text.words import Sentence

WORD_COLUMNS = ("words", "tokens", "word", "token")
TAG_COLUMNS = ("tags", "ner_tags", "labels", "tag", "label", "ner_tag", "ner")

Span = tuple[int, int, str]
"""An entity's first character, the one after its last, and its type."""


@dataclasses.dataclass(frozen=True)
class TagExample(Example):
    """Its `texts` are the sentence's words."""

    sentence: Sentence
    tags: list[Label] = dataclasses.field(default_factory=list)
    label_names: tuple[str, ...] = ()
    """All the tags in order, where they were given by number."""
    spans: tuple[Span, ...] | None = None
    """The entities in the original text, where they were given so."""

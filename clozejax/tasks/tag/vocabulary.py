"""A tagger's list of tags, and finding in it the tags of a file that has another scheme."""

import re
from collections.abc import Iterable, Sequence

from clozejax.errors import InputError
from clozejax.tasks.labels.vocabulary import LabelVocabulary
from clozejax.tasks.settings import Label
from clozejax.tasks.tag.example import TagExample
from clozejax.tasks.tag.schemes import (
    ENTITY_TAG,
    Entity,
    as_bio,
    bio_tag,
    entities,
    usual_spellings,
    with_closing_tags,
)


def have_prefixes(tags: Iterable[Label]) -> bool:
    return any(re.match("[BIS]-.", str(tag)) for tag in tags)


def check_prefixes(tags: Iterable[Label], where: str) -> None:
    for tag in tags:
        if tag != "O" and not ENTITY_TAG.fullmatch(str(tag)):
            raise InputError(
                f"{where}: has the tag {tag!r}, where the others are O or have a "
                "prefix such as B- or I-."
            )


class TagVocabulary:
    """It compares tags in their usual spelling, since a published head may have B_PER or PER-B."""

    def __init__(self, labels: Sequence[Label], numbered: bool) -> None:
        usual = usual_spellings(labels)
        self._labels, self._spellings = labels, {x: usual.get(str(x), x) for x in labels}
        self._vocabulary = LabelVocabulary(self._respell(labels), numbered)
        self._has_prefixes = have_prefixes(self._spellings.values())
        self.has_entities = self._has_prefixes or "O" in labels

    def _respell(self, tags: Iterable[Label]) -> list[Label]:
        return [self._spellings.get(tag, tag) for tag in tags]

    def entities(self, tags: Iterable[Label]) -> list[Entity]:
        return entities(self._respell(tags)) if self.has_entities else []

    def indices(self, tags: Iterable[Label]) -> list[int]:
        """Finds tags that the model has predicted."""
        return [self._vocabulary.index(tag, "a prediction") for tag in self._respell(tags)]

    def targets(self, example: TagExample) -> list[int]:
        """Finds an example's tags, after converting them to the model's scheme."""
        tags, where = self._respell(example.tags), example.record.where
        if self._has_prefixes and all(isinstance(tag, str) for tag in tags):
            check_prefixes(tags, where)
            converted = with_closing_tags(as_bio(tags), set(map(str, self._spellings.values())))
            # A published tagger may know an entity's start only by the name it had in the file.
            pairs = zip(converted, tags, strict=True)
            tags = [old if self._vocabulary.find(new) is None else new for new, old in pairs]
        return [self._vocabulary.index(tag, where) for tag in tags]

    def entity_type(self, kind: str) -> str:
        """Returns a type of entity as the model spells it."""
        if (index := self._vocabulary.find(bio_tag("B", kind))) is None:
            return kind
        return entities(self._respell([self._labels[index]]))[0].type

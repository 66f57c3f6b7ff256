"""From tags to entities and back, and entity F1, all as conlleval has them."""

import collections
import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from clozejax.tasks.metrics import f1_report
from clozejax.tasks.reader import Label

# L and U are BILOU's names for E and S.
CHUNK_TAG = re.compile(r"([BIESLU])-(.+)|([BI])")


class Entity(NamedTuple):
    type: str
    first: int
    end: int


def entities(tags: Sequence[Label]) -> list[Entity]:
    """The same for IOB1, BIO and BIOES. A tag with no prefix continues an entity of its name."""
    found: list[Entity] = []
    open_type = None
    for at, tag in enumerate(map(str, tags)):
        if tag == "O":
            open_type = None
            continue
        match = CHUNK_TAG.fullmatch(tag)
        prefix, kind = (match[1] or match[3], match[2] or "") if match else ("I", tag)
        if prefix in "BSU" or kind != open_type:
            found.append(Entity(kind, at, at + 1))
        else:
            found[-1] = found[-1]._replace(end=at + 1)
        open_type = None if prefix in "ESLU" else kind
    return found


def bio_tag(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix


def as_bio(tags: Sequence[Label]) -> list[str]:
    bio = ["O"] * len(tags)
    for kind, first, end in entities(tags):
        bio[first:end] = [bio_tag("B", kind)] + [bio_tag("I", kind)] * (end - first - 1)
    return bio


def with_closing_tags(bio: Sequence[str], known: Container[str]) -> list[str]:
    """Gives each entity's last word the tag of BIOES or BILOU, where `known` has that tag."""
    tags = list(bio)
    for kind, first, end in entities(bio):
        for prefix in "SU" if end - first == 1 else "EL":
            if bio_tag(prefix, kind) in known:
                tags[end - 1] = bio_tag(prefix, kind)
    return tags


def entity_f1(sentences: Iterable[tuple[Sequence[Label], Sequence[Label]]]) -> dict[str, Any]:
    """From each sentence's gold tags and predicted tags."""
    return span_f1((entities(gold), entities(predicted)) for gold, predicted in sentences)


def span_f1(sentences: Iterable[tuple[Iterable[Entity], Iterable[Entity]]]) -> dict[str, Any]:
    """From each sentence's gold entities and predicted ones, placed by words or by characters."""
    counts: list[collections.Counter[str]] = [collections.Counter() for _ in range(3)]
    for gold, predicted in sentences:
        wanted, found = set(gold), set(predicted)
        for count, among in zip(counts, (wanted & found, found, wanted), strict=True):
            count.update(entity.type for entity in among)
    by_type = {
        kind: f1_report(*(count[kind] for count in counts))
        for kind in sorted(counts[1] | counts[2])
    }
    return f1_report(*(count.total() for count in counts)) | {"by_type": by_type}

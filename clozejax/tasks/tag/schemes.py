"""The ways of tagging entities: IOB1, BIO, BIOES and BMES, in their many spellings."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from clozejax.tasks.settings import Label

# L and U are BILOU's names for E and S.
ENTITY_TAG = re.compile(r"([BIESLU])-(.+)|([BI])")
_PREFIX, _JOINT = "(?P<prefix>[BIESLUMW])", "[-_.:/ \u2013]"
_SPELLINGS = [
    re.compile(rf"{_PREFIX}{_JOINT}(?P<type>.+)", re.IGNORECASE),
    re.compile(rf"(?P<type>.+){_JOINT}{_PREFIX}", re.IGNORECASE),
]
# The middle and the whole word of BMES and BMEWO.
_SAME_AS = {"M": "I", "W": "S"}
_OUTSIDE = ("O", "o", "0", "-", "_")


class Entity(NamedTuple):
    type: str
    first: int
    end: int


def usual_spellings(tags: Iterable[Label]) -> dict[str, str]:
    """Maps tags such as `B_PER` to `B-PER`. It is empty if these are not the tags of entities."""
    written = set(map(str, tags))
    inside = written - set(_OUTSIDE)
    starts = set("BI" if inside == written else "BISUW")
    for spelling in _SPELLINGS:
        matches = {tag: match for tag in inside if (match := spelling.fullmatch(tag))}
        prefixes = {tag: match["prefix"].upper() for tag, match in matches.items()}
        if 2 * len(matches) > len(inside) and set(prefixes.values()) & starts:
            usual = {
                tag: f"{_SAME_AS.get(x, x)}-{matches[tag]['type']}" for tag, x in prefixes.items()
            }
            return usual | dict.fromkeys(_OUTSIDE, "O")
    return {}


def entities(tags: Sequence[Label]) -> list[Entity]:
    """Groups tags into entities as conlleval does. A tag with no prefix continues its own kind."""
    grouped: list[Entity] = []
    open_type = None
    for at, tag in enumerate(map(str, tags)):
        if tag == "O":
            open_type = None
            continue
        match = ENTITY_TAG.fullmatch(tag)
        prefix, kind = (match[1] or match[3], match[2] or "") if match else ("I", tag)
        if prefix in "BSU" or kind != open_type:
            grouped.append(Entity(kind, at, at + 1))
        else:
            grouped[-1] = grouped[-1]._replace(end=at + 1)
        open_type = None if prefix in "ESLU" else kind
    return grouped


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

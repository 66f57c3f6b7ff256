"""A tagger's gold, from its other spellings and from spans of characters to tags such as B-PER."""

import bisect
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import whole
from clozejax.io.records import Record
from clozejax.tasks.labels.filters import are_names, by_name, is_refused
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.reader import Item, Label, Reading, as_label
from clozejax.text.words import Sentence

Span = tuple[int, int, str]

_PREFIX = "(?P<prefix>[BIESLUMW])"
_JOINT = "[-_.:/ \u2013]"
_SPELLINGS = [
    re.compile(rf"{_PREFIX}{_JOINT}(?P<type>.+)", re.IGNORECASE),
    re.compile(rf"(?P<type>.+){_JOINT}{_PREFIX}", re.IGNORECASE),
]
# The middle and the whole word of BMES and BMEWO.
_SAME_AS = {"M": "I", "W": "S"}
_STARTS = ("start", "start_offset", "start_char", "begin")
_OUTSIDE = ("O", "o", "0", "-", "_")


def chunk_spelling(tags: Iterable[Label]) -> dict[str, str]:
    """From each tag to its usual spelling, if these are tags of entities. Else empty."""
    spelt = set(map(str, tags))
    inside = spelt - set(_OUTSIDE)
    starts = set("BI" if inside == spelt else "BISUW")
    for spelling in _SPELLINGS:
        found = {tag: match for tag in inside if (match := spelling.fullmatch(tag))}
        prefixes = {tag: match["prefix"].upper() for tag, match in found.items()}
        if 2 * len(found) > len(inside) and set(prefixes.values()) & starts:
            usual = {
                tag: f"{_SAME_AS.get(x, x)}-{found[tag]['type']}" for tag, x in prefixes.items()
            }
            return usual | dict.fromkeys(_OUTSIDE, "O")
    return {}


def _named(item: Item, keys: set[str], reading: Reading) -> list[Label]:
    where = item.record.where
    if not item.names and not reading.known:
        raise InputError(
            f"{where}: its tags are numbers, which do not say where entities start and end. Name "
            "them in order with --config.data.labels, such as O,B-PER,I-PER."
        )
    names = () if are_names(keys, item.record, "", item.names) else item.names
    return [by_name(tag, names, where) for tag in item.gold]


def settle_tags(items: list[Item], reading: Reading) -> list[Item]:
    golds = [item.gold for item in items]
    tags = {tag for gold in golds for tag in gold}
    if tags and all(whole(tag) is not None for tag in tags):
        keys = set(map(label_key, tags))
        golds = [_named(item, keys, reading) for item in items]
        tags = {tag for gold in golds for tag in gold}
    usual = {} if tags <= set(reading.known) else chunk_spelling(tags)
    if changed := sorted(str(tag) for tag in tags if usual.get(str(tag), tag) != tag):
        reading.notes.add(f"Tags are respelt: {changed[0]} is read as {usual[changed[0]]}.")
        golds = [[usual.get(str(tag), tag) for tag in gold] for gold in golds]
    _report_spans(items, reading)
    return [dataclasses.replace(item, gold=gold) for item, gold in zip(items, golds, strict=True)]


def _span(given: Any, text: str, names: Sequence[str], where: str) -> Span:
    """As doccano, spaCy, Prodigy and Label Studio write one."""
    quoted = None
    if isinstance(given, dict):
        record = Record(given, where)
        kind = record.get("label", "labels", "type", "entity", "entity_group", "tag")
        quoted = given.get("text")
        given = [record.get(*_STARTS), record.get("end", "end_offset", "end_char")]
        given.append(kind[0] if isinstance(kind, list) and len(kind) == 1 else kind)
    start, end = map(whole, given[:2]) if isinstance(given, list) and len(given) == 3 else (0, 0)
    if start is None or end is None or not 0 <= start < end <= len(text):
        raise InputError(
            f"{where}: expected an entity's start, end and type within the text's {len(text)} "
            f"characters, found {given!r:.60}."
        )
    own = text[start:end]
    if not own.strip() or (isinstance(quoted, str) and quoted.split() != own.split()):
        raise InputError(
            f"{where}: the characters {start} to {end} are {own!r:.40}, which is not the entity. "
            "A span counts characters from 0, and ends after its last."
        )
    kind = str(by_name(given[2], names, where))
    return end - len(own.lstrip()), start + len(own.rstrip()), kind


def spans_in(given: Any, text: str, names: Sequence[str], where: str) -> tuple[Span, ...]:
    if not isinstance(given, list):
        raise InputError(
            f"{where}: with a raw text, the label is a list of [start, end, type], not "
            f"{given!r:.40}. Or give lists of `words` and `tags`; or a row for each word, with a "
            "`sentence_id`."
        )
    kept = (x for x in given if not (isinstance(x, dict) and is_refused(Record(x, where))))
    return tuple(sorted({_span(span, text, names, where) for span in kept}))


def tags_of(spans: Sequence[Span], sentence: Sentence) -> list[str]:
    """Each span takes the words that it touches. Of two that want one word, the longer wins."""
    starts, ends = ([span[side] for span in sentence.spans] for side in (0, 1))
    tags = ["O"] * len(starts)
    for start, end, kind in sorted(spans, key=lambda span: span[0] - span[1]):
        first, last = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
        if set(tags[first:last]) == {"O"}:
            tags[first:last] = [f"B-{kind}"] + [f"I-{kind}"] * (last - first - 1)
    return tags


def _report_spans(items: Sequence[Item], reading: Reading) -> None:
    cutting, overlapping = [], []
    for item in (item for item in items if item.entities):
        reading.notes.add("Entities are spans of characters, and are scored on the original text.")
        edges, reached = {edge for span in item.detail.spans for edge in span}, 0
        for start, end, _ in item.entities or ():
            example = f"{item.detail.text[start:end]!r:.40} ({item.record.where})"
            cutting += [example] * (not {start, end} <= edges)
            overlapping += [example] * (start < reached)
            reached = max(reached, end)
    for found, fault, result in (
        (cutting, "cut a word", "Training takes the whole word"),
        (overlapping, "overlap another", "Training takes the longer"),
    ):
        if found:
            reading.notes.warn(f"{len(found):,} span(s) {fault}, such as {found[0]}. {result}.")


def word_tags(given: Any, words: int, where: str) -> list[Label]:
    if not isinstance(given, list) or len(given) != words:
        raise InputError(
            f"{where}: has {words} words, so it needs a list of as many tags, not {given!r:.60}."
        )
    return [as_label(tag, where) for tag in given]

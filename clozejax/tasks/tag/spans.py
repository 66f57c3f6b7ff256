"""Entities that are given as spans of characters, and turning those into tags such as B-PER."""

import bisect
from collections.abc import Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import whole_number
from clozejax.io.notes import Notes
from clozejax.io.record import Record
from clozejax.tasks.labels.filters import is_refused
from clozejax.tasks.labels.numbered import named_label
from clozejax.tasks.settings import Label
from clozejax.tasks.tag.example import Span, TagExample
from clozejax.text.words import Sentence


def _read_span(span: Any, text: str, names: Sequence[str], where: str) -> Span:
    """Reads a span as doccano, spaCy, Prodigy and Label Studio write one."""
    quoted = None
    if isinstance(span, dict):
        record, quoted = Record(span, where), span.get("text")
        kind = record.get("label", "labels", "type", "entity", "entity_group", "tag")
        span = [
            record.get("start", "start_offset", "start_char", "begin"),
            record.get("end", "end_offset", "end_char"),
            kind[0] if isinstance(kind, list) and len(kind) == 1 else kind,
        ]
    start, end = (
        map(whole_number, span[:2]) if isinstance(span, list) and len(span) == 3 else (0, 0)
    )
    if start is None or end is None or not 0 <= start < end <= len(text):
        raise InputError(
            f"{where}: expected an entity's start, end and type within the text's {len(text)} "
            f"characters, found {span!r:.60}."
        )
    entity = text[start:end]
    if not entity.strip() or (isinstance(quoted, str) and quoted.split() != entity.split()):
        raise InputError(
            f"{where}: the characters {start} to {end} are {entity!r:.40}, which is not the "
            "entity. A span counts characters from 0, and ends after its last."
        )
    kind = str(named_label(span[2], names, where))
    return end - len(entity.lstrip()), start + len(entity.rstrip()), kind


def read_spans(spans: object, text: str, names: Sequence[str], where: str) -> tuple[Span, ...]:
    if not isinstance(spans, list):
        raise InputError(
            f"{where}: with a raw text, the label is a list of [start, end, type], not "
            f"{spans!r:.40}. Or give lists of `words` and `tags`; or a row for each word, with a "
            "`sentence_id`."
        )
    accepted = (x for x in spans if not (isinstance(x, dict) and is_refused(Record(x, where))))
    return tuple(sorted({_read_span(span, text, names, where) for span in accepted}))


def spans_as_tags(spans: Sequence[Span], sentence: Sentence) -> list[Label]:
    """Gives each span the words that it touches. Of two that want one word, the longer wins."""
    starts, ends = ([word[side] for word in sentence.spans] for side in (0, 1))
    tags: list[Label] = ["O"] * len(starts)
    for start, end, kind in sorted(spans, key=lambda span: span[0] - span[1]):
        first, last = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
        if set(tags[first:last]) == {"O"}:
            tags[first:last] = [f"B-{kind}"] + [f"I-{kind}"] * (last - first - 1)
    return tags


def report_spans(examples: Sequence[TagExample], notes: Notes) -> None:
    """Notes the spans that tags cannot express."""
    cutting, overlapping = [], []
    for example in examples:
        if not example.spans:
            continue
        notes.add("Entities are spans of characters, and are scored on the original text.")
        word_edges, reached = {edge for word in example.sentence.spans for edge in word}, 0
        for start, end, _ in example.spans:
            quoted = f"{example.sentence.text[start:end]!r:.40} ({example.record.where})"
            if not {start, end} <= word_edges:
                cutting.append(quoted)
            if start < reached:
                overlapping.append(quoted)
            reached = max(reached, end)
    for spans, fault, result in (
        (cutting, "cut a word", "Training takes the whole word"),
        (overlapping, "overlap another", "Training takes the longer"),
    ):
        if spans:
            notes.warn(f"{len(spans):,} span(s) {fault}, such as {spans[0]}. {result}.")

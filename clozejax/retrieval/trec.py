"""TREC's files: documents and topics in tags, judgments (qrels), and runs."""

import html
import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from clozejax.errors import InputError
from clozejax.io.detect import FileStart, Guess
from clozejax.io.formats import Format
from clozejax.io.record import Record, check_text
from clozejax.io.source import Source

_UNREAD_FIELDS = r"<(docno|docid|dochdr|author|bib)>.*?</\1>"


def _guess(format: Format, pattern: str) -> Guess:
    def matches(start: FileStart) -> object:
        top = "".join(start.filled_lines)
        return (re.search if top.lstrip().startswith("<") else re.match)(pattern, top)

    return Guess(format, matches, instead_of=(Format.LINES, Format.TSV))


TAGGED = (
    _guess(Format.TREC_DOCUMENTS, r"(?i)<doc>"),
    _guess(Format.TREC_TOPICS, r"(?i)<top>|<topic\b"),
)
NUMBERS = (
    _guess(Format.TREC_RUN, r"(?m)\s*\S+[ \t]+(Q0|0)[ \t]+\S+[ \t]+\d+[ \t]+\S+[ \t]+\S+[ \t]*$"),
    _guess(Format.JUDGMENTS, r"(?m)\s*(\S+[ \t]+Q?\d+[ \t]+\S+[ \t]+-?\d+|query-id\t.*)[ \t]*$"),
)


def trec_order(scores: Mapping[str, float]) -> list[str]:
    """Sorts ids, the best first. As in trec_eval, scores are float32, and higher ids win ties."""
    return sorted(scores, key=lambda name: (np.float32(scores[name]), name), reverse=True)


def run_line(query_id: object, doc_id: object, rank: int, score: float) -> str:
    """Returns one line of a run."""
    for name in (query_id, doc_id):
        if len(str(name).split()) > 1:
            raise InputError(f"A TREC run cannot hold the id {name!r}, which has a space.")
    return f"{query_id} Q0 {doc_id} {rank} {score:.9g} clozejax"


def _without_tags(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[A-Za-z][^<>]*>", " ", markup)).split())


def _field(block: str, name: str) -> str:
    """Returns a field's text. TREC's topics leave their tags open, so it ends at the next tag."""
    match = re.search(rf"<{name}>\s*(?:Number:|Topic:)?([^<]*)", block, re.IGNORECASE)
    return _without_tags(match[1]) if match else ""


def _blocks(text: str, source: Source, line: int) -> Iterator[Record]:
    """Yields the documents or topics of a text that begins on that line of the file."""
    flags, at = re.IGNORECASE | re.DOTALL, 0
    starts = list(re.finditer(r"<(doc|top|topic)\b([^<>]*)>", text, flags))
    for start, end in zip(starts, [*(x.start() for x in starts[1:]), len(text)], strict=False):
        line, at = line + text.count("\n", at, start.start()), start.start()
        block, where = text[start.end() : end], f"{source}, line {line}"
        if not re.search(f"</{start[1]}>", block, flags):
            raise InputError(f"{where}: this <{start[1]}> is never closed.")
        if start[1].lower() == "doc":
            name, title = _field(block, "docno"), _field(block, "title")
            body = _without_tags(re.sub(_UNREAD_FIELDS, " ", block, flags=flags))
            if body.startswith(
                f"{title} {title}"
            ):  # Cranfield's abstracts begin with their titles.
                body = body.removeprefix(f"{title} ")
        else:
            name = _field(block, "num") or "".join(re.findall(r'number="([^"]*)"', start[2]))
            body = _field(block, "title") or _field(block, "query") or _field(block, "desc")
        yield Record({"id": name, "text": body}, where)


def tagged_records(source: Source, encoding: str) -> Iterator[Record]:
    """Yields the `id` and `text` of each document or topic. It holds one document at a time."""
    waiting, first = [], 1
    for number, line in enumerate(source.lines(encoding), 1):
        waiting.append(check_text(line, source.name))
        if line.rstrip()[-6:].lower() == "</doc>":
            yield from _blocks("".join(waiting), source, first)
            waiting, first = [], number + 1
    yield from _blocks("".join(waiting), source, first)


def read_numbers(
    source: Source, encoding: str, is_run: bool, into: dict[str, dict[str, float]]
) -> None:
    """Adds a run's scores, or the grades of judgments, to a table by query and document."""
    form = "query Q0 document rank score name" if is_run else "query 0 document grade"
    width = len(form.split())
    for number, line in enumerate(source.lines(encoding), 1):
        cells, where = line.split(), f"{source}, line {number}"
        if cells[:1] == ["query-id"]:  # BEIR's header.
            width = 3
        elif cells:
            try:
                value = float(cells[4]) if is_run else int(cells[-1])
            except (ValueError, IndexError):
                value = math.nan
            if len(cells) != width or not math.isfinite(value):
                raise InputError(f"{where}: expected `{form}`, found {line.strip()!r:.60}.")
            query, document = cells[0], cells[1 if width == 3 else 2]
            if into.setdefault(query, {}).setdefault(document, value) != value:
                raise InputError(f"{where}: gives query {query} and {document} a second value.")

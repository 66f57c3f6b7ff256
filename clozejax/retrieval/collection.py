"""The files of a retrieval collection: documents, queries, judgments and a first-stage run.

They may be TREC's, BEIR's or MS MARCO's. Each file's part is told from its first lines.
"""

import dataclasses
import html
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clozejax.errors import InputError
from clozejax.io.files import check_text, first_lines, is_json_lines, open_text
from clozejax.io.json_files import json_objects
from clozejax.io.records import Record, container_of

if TYPE_CHECKING:
    from clozejax.tasks.reader import Reading

_QUERIES_NAME = re.compile(r"quer|qry|topic", re.IGNORECASE)
_SIGNS = [
    ("documents", re.compile(r"<doc>", re.IGNORECASE)),
    ("queries", re.compile(r"<top>|<topic\b", re.IGNORECASE)),
    ("run", re.compile(r"\s*\S+[ \t]+(Q0|0)[ \t]+\S+[ \t]+\d+[ \t]+\S+[ \t]+\S+[ \t]*$", re.M)),
    ("judgments", re.compile(r"\s*(\S+[ \t]+Q?\d+[ \t]+\S+[ \t]+-?\d+|query-id\t.*)[ \t]*$", re.M)),
]
SPLIT_NAME = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(dev|val)(?:id|idation)?|(test))(?![a-z])")
# For each use, the splits that may serve it, the best first.
_SPLITS = {"train": ["train", "unnamed", "dev", "test"], "dev": ["dev", "test", "unnamed", "train"]}
_SPLITS["test"] = ["test", "dev", "unnamed", "train"]
_UNREAD_FIELDS = r"<(docno|docid|dochdr|author|bib)>.*?</\1>"


@dataclasses.dataclass
class Collection:
    documents: dict[str, str] = dataclasses.field(default_factory=dict)
    queries: dict[str, str] = dataclasses.field(default_factory=dict)
    judgments: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    run: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The last two map a query to its documents' grades or scores."""


def part_of(path: Path, encoding: str) -> str | None:
    """The field of `Collection` that the file fills, if it is one of a collection's."""
    if not path.is_file() or container_of(path) not in ("", "tsv", "jsonl"):
        return None
    with open_text(path, encoding) as file:
        top = "".join(itertools.islice(filter(str.strip, file), 20))
    by_name = "queries" if _QUERIES_NAME.search(path.name) else "documents"
    if is_json_lines(path):
        _, fields = next(json_objects(path, encoding), ("", {}))
        return None if Record(fields, "").find(["query"]) else by_name
    for part, sign in _SIGNS:
        if sign.search(top) if top.lstrip().startswith("<") else sign.match(top):
            return part
    first = top.partition("\n")[0].lower().split("\t")
    return by_name if len(first) == 2 and "query" not in map(str.strip, first) else None


def is_judged(paths: Sequence[Path], reading: "Reading") -> bool:
    """Whether these files are a collection with judgments."""
    if len(paths) < 2 or reading.kind or reading.named.text:
        return False
    parts = {part_of(path, reading.encoding) for path in paths}
    # A line of prose can look like a judgment: `Chapter 1 verse 1`.
    return "judgments" in parts and bool(parts & {"documents", "queries"})


def one_split(paths: Sequence[Path], reading: "Reading") -> list[Path]:
    """Without the judgments and runs of other splits, which BEIR keeps side by side."""
    splits = {}
    for path in paths:
        folder, name = Path(str(path)).parent.name.lower(), path.name.lower()
        named = SPLIT_NAME.search(re.sub("qrels?|set", " ", name)) or SPLIT_NAME.fullmatch(folder)
        part = part_of(path, reading.encoding)
        if part == "judgments" or (named and part == "run"):
            splits[path] = part, (named[1] or named[3] or "dev") if named else "unnamed"
    judged = {path: split for path, (part, split) in splits.items() if part == "judgments"}
    if set(judged.values()) == {"unnamed"}:
        if len(judged) > 1:
            reading.notes.warn(
                f"The judgments of {', '.join(map(str, judged))} are merged. If some are held "
                "out, put train, dev or test in their names."
            )
        return list(paths)
    for chosen in [split for split in _SPLITS[reading.split] if split in judged.values()][:1]:
        own = ", ".join(str(path) for path in judged if judged[path] == chosen)
        tell = reading.notes.add if chosen == reading.split else reading.notes.warn
        tell(f"The judgments are those of the {chosen} split alone: {own}.")
        if len(set(judged.values())) > 1:
            return [path for path in paths if path not in splits or splits[path][1] == chosen]
    return list(paths)


def _plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[A-Za-z][^<>]*>", " ", markup)).split())


def _field(block: str, name: str) -> str:
    """TREC's topics leave their tags open, so a field ends at the next tag."""
    found = re.search(rf"<{name}>\s*(?:Number:|Topic:)?([^<]*)", block, re.IGNORECASE)
    return _plain(found[1]) if found else ""


def is_marked_up(path: Path, encoding: str) -> bool:
    """Whether it holds TREC's documents or topics."""
    return _opens_a_tag(path, encoding) and part_of(path, encoding) in ("documents", "queries")


def _opens_a_tag(path: Path, encoding: str) -> bool:
    return "".join(first_lines(path, 1, encoding)).lstrip().startswith("<")


def _marked_up(text: str, path: Path, line: int) -> Iterator[tuple[str, str, str]]:
    """`text` begins on that line of the file."""
    flags, at = re.IGNORECASE | re.DOTALL, 0
    starts = list(re.finditer(r"<(doc|top|topic)\b([^<>]*)>", text, flags))
    for start, end in zip(starts, [*(s.start() for s in starts[1:]), len(text)], strict=False):
        line, at = line + text.count("\n", at, start.start()), start.start()
        block, where = text[start.end() : end], f"{path}, line {line}"
        if not re.search(f"</{start[1]}>", block, flags):
            raise InputError(f"{where}: this <{start[1]}> is never closed.")
        if start[1].lower() == "doc":
            name, title = _field(block, "docno"), _field(block, "title")
            body = _plain(re.sub(_UNREAD_FIELDS, " ", block, flags=flags))
            # Cranfield's abstracts begin with their own titles.
            body = body.removeprefix(f"{title} ") if body.startswith(f"{title} {title}") else body
        else:
            name = _field(block, "num") or "".join(re.findall(r'number="([^"]*)"', start[2]))
            body = _field(block, "title") or _field(block, "query") or _field(block, "desc")
        yield where, name, body


def texts_with_ids(path: Path, encoding: str) -> Iterator[tuple[str, str, str]]:
    """The place, id and text of each document or query."""
    if is_json_lines(path):
        for where, fields in json_objects(path, encoding):
            record = Record(fields, where)
            name = str(record.get("_id", "id", "doc_id", "query_id"))
            yield where, name, f"{fields.get('title') or ''} {record.text('text', 'contents')}"
        return
    with open_text(path, encoding) as file:
        lines = (check_text(line, str(path)) for line in file)
        yield from (_tagged if _opens_a_tag(path, encoding) else _tabbed)(lines, path)


def _tagged(lines: Iterable[str], path: Path) -> Iterator[tuple[str, str, str]]:
    """It holds only the lines since the last that closed a document."""
    waiting, first = [], 1
    for number, line in enumerate(lines, 1):
        waiting.append(line)
        if line.rstrip()[-6:].lower() == "</doc>":
            yield from _marked_up("".join(waiting), path, first)
            waiting, first = [], number + 1
    yield from _marked_up("".join(waiting), path, first)


def _tabbed(lines: Iterable[str], path: Path) -> Iterator[tuple[str, str, str]]:
    for number, line in enumerate(lines, 1):
        name, tab, body = line.removesuffix("\n").partition("\t")
        is_header = number == 1 and re.fullmatch(r"(doc|query|[pq])?[-_ ]?id", name.strip().lower())
        if line.strip() and not is_header:
            yield f"{path}, line {number}", name if tab else "", body


def _numbers(path: Path, encoding: str, part: str) -> Iterator[tuple[str, str, str, float]]:
    """The place, query, document, and grade or score of each line."""
    form = "query Q0 document rank score name" if part == "run" else "query 0 document grade"
    with open_text(path, encoding) as file:
        widths = (len(form.split()),)
        for number, line in enumerate(file, 1):
            cells, where = line.split(), f"{path}, line {number}"
            if cells[:1] == ["query-id"]:
                widths = (3,)
            elif cells:
                try:
                    value = float(cells[4]) if part == "run" else int(cells[-1])
                except (ValueError, IndexError):
                    value = math.nan
                if len(cells) not in widths or not math.isfinite(value):
                    raise InputError(f"{where}: expected `{form}`, found {line.strip()!r:.60}.")
                yield where, cells[0], cells[1 if len(cells) == 3 else 2], value


def read_collection(paths: Sequence[Path], encoding: str) -> Collection:
    collection = Collection()
    for path in paths:
        if (part := part_of(path, encoding)) is None:
            raise InputError(f"{path} holds neither documents, queries, judgments nor a run.")
        found = getattr(collection, part)
        if part in ("run", "judgments"):
            for where, query, document, value in _numbers(path, encoding, part):
                if found.setdefault(query, {}).setdefault(document, value) != value:
                    raise InputError(f"{where}: gives query {query} and {document} a second value.")
            continue
        for where, name, text in texts_with_ids(path, encoding):
            if not name.strip() or found.setdefault(name.strip(), text.strip()) != text.strip():
                raise InputError(f"{where}: its id {name!r} is missing, or was used before.")
    return collection

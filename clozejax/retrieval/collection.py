"""A retrieval collection: documents, queries, judgments and a first-stage run.

The files may be TREC's, BEIR's or MS MARCO's. Each file's role is told from its first lines.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clozejax.errors import InputError, config_key, flag
from clozejax.io.cells import is_blank
from clozejax.io.detect import FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.retrieval import trec
from clozejax.retrieval.bm25 import bm25_scores
from clozejax.retrieval.id_tables import id_and_text_records

SPLIT_NAME = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(dev|val)(?:id|idation)?|(test))(?![a-z])")
# For each use, the splits that may serve it, the best first.
_SPLITS = {
    "train": ["train", "unnamed", "dev", "test"],
    "dev": ["dev", "test", "unnamed", "train"],
    "test": ["test", "dev", "unnamed", "train"],
}
_QUERIES_NAME = re.compile(r"quer|qry|topic", re.IGNORECASE)
_ROLES = {
    Format.TREC_DOCUMENTS: "documents",
    Format.TREC_TOPICS: "queries",
    Format.TREC_RUN: "run",
    Format.JUDGMENTS: "judgments",
}


def _has_two_columns(start: FileStart) -> bool:
    cells = start.first_line.lower().split("\t")
    return len(cells) == 2 and "query" not in map(str.strip, cells)


_GUESSES = (
    *trec.TAGGED,
    *trec.NUMBERS,
    Guess(Format.ID_AND_TEXT, _has_two_columns, instead_of=(Format.LINES, Format.TSV)),
)


@dataclasses.dataclass
class Collection:
    documents: dict[str, str] = dataclasses.field(default_factory=dict)
    queries: dict[str, str] = dataclasses.field(default_factory=dict)
    judgments: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """For each query, its documents' grades."""
    run: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """For each query, its documents' scores in the first stage."""

    def holds_query_as_document(self, query_id: str) -> bool:
        """Tells whether the document with a query's id is that query, and is not relevant."""
        is_relevant = self.judgments.get(query_id, {}).get(query_id, 0) > 0
        is_same = self.documents.get(query_id, "\0").endswith(self.queries[query_id])
        return is_same and not is_relevant

    def top_hits(
        self, query_id: str, ranked: Iterable[tuple[str, float]], depth: int
    ) -> dict[str, float]:
        """Returns a ranking's first documents with their scores, leaving out the query itself."""
        itself = query_id if self.holds_query_as_document(query_id) else None
        return dict(itertools.islice((hit for hit in ranked if hit[0] != itself), depth))

    def bm25_run(self, depth: int) -> dict[str, dict[str, float]]:
        ids, run = list(self.documents), {}
        scored = bm25_scores(list(self.documents.values()), list(self.queries.values()))
        for query_id, scores in zip(self.queries, scored, strict=True):
            ranked = ((ids[at], float(scores[at])) for at in np.argsort(-scores, kind="stable"))
            run[query_id] = self.top_hits(query_id, ranked, depth)
        return run


def role_of(source: Source, options: ReadOptions) -> str | None:
    """Returns the field of `Collection` that a source fills, if it is part of a collection."""
    if source.is_pipe:
        return None
    format = detect(source, options, _GUESSES)
    is_named_queries = source.path and _QUERIES_NAME.search(source.path.name)
    by_name = "queries" if is_named_queries else "documents"
    if format in (Format.JSON_LINES, Format.JSON, Format.RECORDS, Format.PARQUET, Format.ARROW):
        first = next(source.records(options, format=format), Record({}))
        is_columnar = format in (Format.PARQUET, Format.ARROW)
        return None if first.find("query") or (is_columnar and not first.find("_id")) else by_name
    return by_name if format == Format.ID_AND_TEXT else _ROLES.get(format)


def is_judged(sources: Sequence[Source], options: ReadOptions) -> bool:
    """Tells whether these sources are a collection with judgments."""
    if len(sources) < 2 or options.input_format or options.text_column:
        return False
    roles = {role_of(source, options) for source in sources}
    # A line of prose can look like a judgment: `Chapter 1 verse 1`.
    return "judgments" in roles and bool(roles & {"documents", "queries"})


def _split_of(source: Source) -> str:
    assert source.path
    name = re.sub("qrels?|set", " ", source.path.name.lower())
    match = SPLIT_NAME.search(name) or SPLIT_NAME.fullmatch(source.path.parent.name.lower())
    return (match[1] or match[3] or "dev") if match else "unnamed"


def sources_of_split(sources: Sequence[Source], options: ReadOptions, split: str) -> list[Source]:
    """Leaves out the judgments and runs of other splits, which BEIR keeps side by side."""
    roles = {source: role_of(source, options) for source in sources}
    judged = {x: _split_of(x) for x in sources if roles[x] == "judgments"}
    if set(judged.values()) <= {"unnamed"}:
        if len(judged) > 1:
            options.notes.warn(
                f"The judgments of {', '.join(map(str, judged))} are merged. If some are held "
                "out, put train, dev or test in their names."
            )
        return list(sources)
    chosen = next(name for name in _SPLITS[split] if name in judged.values())
    names = ", ".join(str(source) for source in judged if judged[source] == chosen)
    tell = options.notes.add if chosen == split else options.notes.warn
    tell(f"The judgments are those of the {chosen} split alone: {names}.")
    if len(set(judged.values())) == 1:
        return list(sources)
    others = {x for x in judged if judged[x] != chosen}
    others |= {x for x in sources if roles[x] == "run" and _split_of(x) not in (chosen, "unnamed")}
    return [source for source in sources if source not in others]


def with_title(record: Record, text: str) -> str:
    title = record.optional("title")
    return text if is_blank(title) or not title else f"{title} {text}".strip()


def _texts_with_ids(source: Source, options: ReadOptions) -> Iterator[Record]:
    match format := detect(source, options, _GUESSES):
        case Format.TREC_DOCUMENTS | Format.TREC_TOPICS:
            yield from trec.tagged_records(source, options.encoding)
        case Format.ID_AND_TEXT:
            yield from id_and_text_records(source, options)
        case _:
            for record in source.records(options, format=format):
                name = str(record.get("_id", "id", "doc_id", "query_id"))
                text = record.text("text", "contents")
                if options.legacy:  # It took a title of NaN for a word.
                    text = f"{record.fields.get('title') or ''} {text}"
                else:
                    text = with_title(record, text)
                yield Record({"id": name, "text": text}, record.where)


def _is_cranfield(ids: list[str]) -> bool:
    """Tells whether these are Cranfield's queries, all 225 or the first 180, with none missing."""
    first = ["1", "2", "4", "8", "9", "10", "12", "13", "15", "18", "22", "23"]
    return ids[: len(first)] == first and (len(ids), ids[-1]) in ((225, "365"), (180, "273"))


def _queries_by_id(collection: Collection, options: ReadOptions) -> Mapping[str, str]:
    """Returns the queries under the ids that the judgments and the run use."""
    used, by_number = collection.judgments.keys() | collection.run.keys(), collection.queries
    if not used <= by_number.keys():
        by_number = {re.sub("^0+(?=[0-9]+$)", "", name): x for name, x in by_number.items()}
    by_position = {str(at): text for at, text in enumerate(collection.queries.values(), 1)}
    may_be_positions = not used <= by_number.keys() and used <= by_position.keys()
    queries = by_position if options.query_ids == "position" else by_number
    may_guess = options.legacy or _is_cranfield(list(by_number))
    if options.query_ids == "auto" and may_be_positions and may_guess:
        options.notes.add("The judgments give each topic by its position among the queries.")
        queries = by_position
    if missing := sorted(used - queries.keys()):
        way_out = "Add those queries, or remove their judgments."
        if may_be_positions:
            way_out += (
                " If a topic's number is its position among the queries, give "
                f"{flag('query_ids', 'position')}, or {config_key('data.query_ids')}=position for "
                "training."
            )
        raise InputError(
            f"{len(missing)} topic(s) have no query, such as {missing[0]!r}. {way_out}"
        )
    return queries


def read_collection(
    sources: Sequence[Source], options: ReadOptions, split: str = "test", judged: bool = True
) -> Collection:
    """Reads one split of a collection. It keeps the `judged` queries, or those in the run."""
    collection = Collection()
    for source in sources_of_split(sources, options, split):
        if (role := role_of(source, options)) is None:
            raise InputError(f"{source} holds neither documents, queries, judgments nor a run.")
        table = getattr(collection, role)
        if role in ("run", "judgments"):
            trec.read_numbers(source, options.encoding, role == "run", table)
            continue
        for record in _texts_with_ids(source, options):
            name, text = record.fields["id"], record.fields["text"].strip()
            if not name.strip() or table.setdefault(name.strip(), text) != text:
                raise InputError(f"{record.where}: its id {name!r} is missing, or was used before.")
    for role in ("documents", "queries", "judgments") if judged else ("documents", "queries"):
        if not getattr(collection, role):
            raise InputError(
                f"There are no {role} in {', '.join(map(str, sources))}. Give a collection's files "
                "together: as a folder, or as a list with commas."
            )
    queries = _queries_by_id(collection, options)
    wanted = collection.judgments if judged else collection.run or queries
    collection.queries = {name: text for name, text in queries.items() if name in wanted}
    return collection

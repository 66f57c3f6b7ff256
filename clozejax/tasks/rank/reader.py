"""Pairs of a query and a document to rank: as flat records, or from a collection's first stage."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clozejax.errors import InputError
from clozejax.io.records import Record, container_of
from clozejax.retrieval.bm25 import bm25_scores
from clozejax.retrieval.collection import (
    Collection,
    is_judged,
    one_split,
    part_of,
    read_collection,
)
from clozejax.retrieval.metrics import trec_order
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import with_labels
from clozejax.tasks.reader import EVERY_LEVEL, Format, Item, Parts, Reading, by_file

_GRADES = ("label", "relevance")


class Candidate(NamedTuple):
    query_id: str
    doc_id: str
    judgments: Mapping[str, int] | None
    """All of its query's, also those of documents that the first stage missed."""


@dataclasses.dataclass(frozen=True)
class _Retrieved(Record):
    judgments: Mapping[str, int]


def _is_cranfield(ids: list[str]) -> bool:
    """Tells whether these are Cranfield's queries, all 225 or the first 180, with none missing."""
    first = ["1", "2", "4", "8", "9", "10", "12", "13", "15", "18", "22", "23"]
    return ids[: len(first)] == first and (len(ids), ids[-1]) in ((225, "365"), (180, "273"))


def _queries(collection: Collection, reading: Reading) -> dict[str, str]:
    """By the ids that the judgments and the run use."""
    how, used = reading.query_ids, collection.judgments.keys() | collection.run.keys()
    by_number = {re.sub("^0+(?=[0-9]+$)", "", k): text for k, text in collection.queries.items()}
    by_number = collection.queries if used <= collection.queries.keys() else by_number
    by_position = {str(at): text for at, text in enumerate(collection.queries.values(), 1)}
    may_be_positions = not used <= by_number.keys() and used <= by_position.keys()
    if how == "auto" and may_be_positions and (reading.legacy or _is_cranfield(list(by_number))):
        reading.notes.add("The judgments give each topic by its position among the queries.")
        how = "position"
    queries = by_position if how == "position" else by_number
    if missing := sorted(used - queries.keys()):
        way_out = "Add those queries, or remove their judgments."
        if may_be_positions:
            way_out += (
                " If a topic's number is its position among the queries, give --query-ids "
                "position, or --config.data.query_ids=position for training."
            )
        raise InputError(
            f"{len(missing)} topic(s) have no query, such as {missing[0]!r}. {way_out}"
        )
    wanted = collection.judgments if reading.labelled else collection.run or queries
    return {name: text for name, text in queries.items() if name in wanted}


def _is_itself(collection: Collection, query: str, text: str) -> bool:
    """Whether the document with a query's id is that query. Numbers alone may agree by chance."""
    is_judged = collection.judgments.get(query, {}).get(query, 0) > 0
    return collection.documents.get(query, "\0").endswith(text) and not is_judged


def best_others(
    collection: Collection, query: str, text: str, ranked: Iterable[tuple[str, float]], depth: int
) -> dict[str, float]:
    """The first documents of a ranking, with their scores, but for the query itself."""
    itself = query if _is_itself(collection, query, text) else None
    return dict(itertools.islice((hit for hit in ranked if hit[0] != itself), depth))


def bm25_run(collection: Collection, queries: dict[str, str], depth: int) -> dict[str, Any]:
    names, run = list(collection.documents), {}
    scored = bm25_scores(list(collection.documents.values()), list(queries.values()))
    for (query, text), scores in zip(queries.items(), scored, strict=True):
        ranked = ((names[at], float(scores[at])) for at in np.argsort(-scores, kind="stable"))
        run[query] = best_others(collection, query, text, ranked, depth)
    return run


def with_queries(paths: Sequence[Path], reading: Reading) -> tuple[Collection, dict[str, str]]:
    """A whole collection, and the queries that are wanted of it."""
    collection = read_collection(one_split(paths, reading), reading.encoding)
    for part in ("documents", "queries", *["judgments"] * reading.labelled):
        if not getattr(collection, part):
            raise InputError(
                f"There are no {part} in {', '.join(map(str, paths))}. Give a collection's files "
                "together: as a folder, or as a list with commas."
            )
    return collection, _queries(collection, reading)


def relevant_pairs(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    """Each query with each document that is judged relevant to it."""
    collection, queries = with_queries(paths, reading)
    for query, text in queries.items():
        grades = collection.judgments.get(query, {})
        for name in (name for name in grades if grades[name] > 0):
            if document := collection.documents.get(name):
                fields = {"query_id": query, "query": text, "doc_id": name, "text": document}
                yield Record(fields, f"query {query}, document {name}")
            else:
                reading.notes.skip("name a missing or empty document")


def _retrieved(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    collection, queries = with_queries(paths, reading)
    collection.run = collection.run or bm25_run(collection, queries, reading.depth)
    if missing := queries.keys() - collection.run.keys():
        reading.notes.warn(f"{len(missing)} judged queries are not in the run, and are left out.")
    for query, text in queries.items():
        scores, grades = collection.run.get(query, {}), collection.judgments.get(query, {})
        if _is_itself(collection, query, text):
            reading.notes.add("A query that is also a document is left out of its own candidates.")
            scores.pop(query, None)
        for document in trec_order(scores)[: reading.depth]:
            if document not in collection.documents:
                raise InputError(f"The run has {document!r} for query {query}: no such document.")
            fields = {"query_id": query, "query": text, "doc_id": document}
            fields |= {"text": collection.documents[document], "first_stage": scores[document]}
            graded = {"label": grades.get(document, 0)} if collection.judgments else {}
            yield _Retrieved(fields | graded, f"query {query}, document {document}", grades)


def _is_collection(paths: Sequence[Path], reading: Reading) -> bool:
    flat = reading.kind or reading.named.text
    parts = {part_of(path, reading.encoding) for path in paths}
    # Flat JSON Lines with the model's own columns look like documents and nothing else.
    return not flat and bool(parts - {None, "documents" if reading.columns.text else None})


def _records(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    if _is_collection(paths, reading):
        yield from _retrieved(paths, reading)
        return
    seen: dict[tuple[str, str], str] = {}
    for path in paths:
        names = reading.names("text", "query")
        kind = reading.kind or container_of(path) or "tsv"
        rows: Iterable[Record] = reading.records(path, names, kind)
        if reading.labelled:
            rows = list(rows)
            check_one_label_column(rows, _GRADES, reading, _grade)
            rows = with_labels(rows, reading, *_GRADES)
        for record in rows:
            query, document, _ = _item(record, reading).detail
            if (first := seen.setdefault((query, document), record.where)) != record.where:
                raise InputError(f"{record.where}: has the same query and document as {first}.")
            yield record


def _grade(record: Record, *columns: str) -> int:
    value = record.get(*columns)
    if isinstance(value, bool):
        return int(value)
    if not re.fullmatch(r"\s*-?[0-9]{1,9}([.,]0)?\s*", str(value)):
        raise InputError(f"{record.where}: a grade is a whole number, not {value!r:.40}.")
    return int(float(str(value).replace(",", ".")))


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is a `Candidate`. A text that has no id stands for itself."""
    texts = (
        record.text(*reading.names("text", "query")),
        record.text(*reading.names("pair", "text", "document", "passage")),
    )
    query, document = (
        str(record.get(name)).strip() if record.find([name]) else text
        for name, text in zip(("query_id", "doc_id"), texts, strict=True)
    )
    if not (query.strip() and texts[0].strip()) or (record.find(["doc_id"]) and not document):
        raise InputError(f"{record.where}: its query, query_id or doc_id is blank.")
    candidate = Candidate(query, document, getattr(record, "judgments", None))
    grade = _grade(record, *reading.names("label", *_GRADES)) if reading.labelled else None
    return Item(record, texts, grade, candidate)


def _parts(paths: Sequence[Path], reading: Reading) -> Parts:
    if not _is_collection(paths, reading):
        return by_file(paths, reading)
    return {", ".join(map(str, one_split(paths, reading))): list(paths)}


def _shown(item: Item) -> dict[str, Any]:
    query, document, _ = item.detail
    texts = {"query_id": query, "query": item.texts[0], "doc_id": document, "text": item.texts[1]}
    return texts | {"label": item.gold}


def _split_levels(paths: Sequence[Path], reading: Reading) -> int:
    """A collection's splits share its documents, and `one_split` chooses among them."""
    return 0 if is_judged(paths, reading) else EVERY_LEVEL


CANDIDATES = Format(_records, _item, _shown, _parts, split_levels=_split_levels)

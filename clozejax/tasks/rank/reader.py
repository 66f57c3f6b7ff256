"""Reading pairs of a query and a document to rank: flat records, or a collection's first stage."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.detect import Guess, detect
from clozejax.io.formats import Format
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.retrieval.collection import is_judged, read_collection, role_of, sources_of_split
from clozejax.retrieval.trec import trec_order
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import keep_labelled
from clozejax.tasks.reader import EVERY_LEVEL, Example, Reader, input_key

_GRADE_COLUMNS = ("label", "relevance")


@dataclasses.dataclass(frozen=True)
class RankExample(Example):
    """Its `texts` are the query and the document. One that has no id is its own id."""

    query_id: str = ""
    doc_id: str = ""
    grade: int = 0
    judgments: Mapping[str, int] | None = None
    """In a collection, all of its query's grades, also of documents that the first stage missed."""


@dataclasses.dataclass(frozen=True)
class _Retrieved(Record):
    judgments: Mapping[str, int] = dataclasses.field(default_factory=dict)


def _grade_in(record: Record, *columns: str) -> int:
    value = record.get(*columns)
    if isinstance(value, bool):
        return int(value)
    if not re.fullmatch(r"\s*-?[0-9]{1,9}([.,]0)?\s*", str(value)):
        raise InputError(f"{record.where}: a grade is a whole number, not {value!r:.40}.")
    return int(float(str(value).replace(",", ".")))


class RankReader(Reader[RankExample]):
    def _is_collection(self, sources: Sequence[Source]) -> bool:
        if self.options.input_format or self.options.text_column:
            return False
        roles = {role_of(source, self.options) for source in sources} - {None}
        # Flat JSON Lines with the model's own columns look like documents and nothing else.
        return bool(roles - {"documents"} if self.columns.text else roles)

    def parts(self, sources: Sequence[Source]) -> dict[str, list[Source]]:
        if not self._is_collection(sources):
            return super().parts(sources)
        name = ", ".join(map(str, sources_of_split(sources, self.options, self.split)))
        return {name: list(sources)}

    def split_levels(self, sources: Sequence[Source]) -> int:
        """A collection's splits share its documents, and it chooses among them itself."""
        return 0 if is_judged(sources, self.options) else EVERY_LEVEL

    def _retrieved(self, sources: Sequence[Source]) -> Iterator[Record]:
        """Yields each query with each of the first stage's best documents for it."""
        collection = read_collection(sources, self.options, self.split, self.labelled)
        run = collection.run or collection.bm25_run(self.options.depth)
        if missing := collection.queries.keys() - run.keys():
            self.notes.warn(f"{len(missing)} judged queries are not in the run, and are left out.")
        for query_id, query in collection.queries.items():
            scores, grades = run.get(query_id, {}), collection.judgments.get(query_id, {})
            if collection.holds_query_as_document(query_id):
                self.notes.add("A query that is also a document is left out of its own candidates.")
                scores.pop(query_id, None)
            for doc_id in trec_order(scores)[: self.options.depth]:
                if doc_id not in collection.documents:
                    raise InputError(
                        f"The run has {doc_id!r} for query {query_id}: no such document."
                    )
                fields: dict[str, Any] = {"query_id": query_id, "query": query, "doc_id": doc_id}
                fields |= {"text": collection.documents[doc_id], "first_stage": scores[doc_id]}
                if collection.judgments:
                    fields["label"] = grades.get(doc_id, 0)
                yield _Retrieved(fields, f"query {query_id}, document {doc_id}", grades)

    def part_records(self, sources: Sequence[Source]) -> Iterator[Record]:
        if self._is_collection(sources):
            yield from self._retrieved(sources)
            return
        first_seen: dict[tuple[str, str], str] = {}
        for record in super().part_records(sources):
            example = self.example(record)
            first = first_seen.setdefault((example.query_id, example.doc_id), record.where)
            if first != record.where:
                raise InputError(f"{record.where}: has the same query and document as {first}.")
            yield record

    def records(self, source: Source) -> Iterable[Record]:
        format = detect(source, self.options, [Guess(Format.TSV)])
        rows = source.records(self.options, self.column_names("text", "query"), format)
        if not self.labelled:
            return rows
        check_one_label_column(records := list(rows), _GRADE_COLUMNS, self, _grade_in)
        return keep_labelled(records, self, *_GRADE_COLUMNS)

    def example(self, record: Record) -> RankExample:
        query = record.text(*self.column_names("text", "query"))
        document = record.text(*self.column_names("pair", "text", "document", "passage"))
        query_id = str(record.get("query_id")).strip() if record.find("query_id") else query
        doc_id = str(record.get("doc_id")).strip() if record.find("doc_id") else document
        if not (query_id.strip() and query.strip()) or (record.find("doc_id") and not doc_id):
            raise InputError(f"{record.where}: its query, query_id or doc_id is blank.")
        grade = 0
        if self.labelled:
            grade = _grade_in(record, *self.column_names("label", *_GRADE_COLUMNS))
        judgments = record.judgments if isinstance(record, _Retrieved) else None
        return RankExample(record, (query, document), query_id, doc_id, grade, judgments)

    def describe(self, examples: Sequence[RankExample]) -> list[dict[str, Any]]:
        return [
            {
                "query_id": example.query_id,
                "query": example.texts[0],
                "doc_id": example.doc_id,
                "text": example.texts[1],
                "label": example.grade,
            }
            for example in examples
        ]

    def labels_in(self, examples: Sequence[RankExample]) -> Iterable[int]:
        return (example.grade for example in examples)

    def split_keys(self, examples: Sequence[RankExample]) -> list[list[Hashable]]:
        """Keeps a query's documents together."""
        if self.legacy:
            return [[example.query_id] for example in examples]
        return [[input_key(example.texts[0]), ("id", example.query_id)] for example in examples]

"""What a task's reader is: it turns sources into records, and each record into a typed example."""

import abc
import collections
import dataclasses
import sys
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from clozejax.errors import InputError
from clozejax.io.detect import Guess, detect
from clozejax.io.formats import Format
from clozejax.io.limits import check_length
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Source
from clozejax.tasks.labels.vocabulary import distinct, label_key
from clozejax.tasks.settings import Columns, Label
from clozejax.text.word_splitter import DEFAULT_SPLITTER, WordSplitter

EVERY_LEVEL = sys.maxsize


@dataclasses.dataclass(frozen=True)
class Example:
    """One input of a task. Each task's own example adds its label, which is None if not read."""

    record: Record
    texts: tuple[str, ...]
    """What the model reads: one text or two, a sentence's words, or a context and its options."""

    @property
    def characters(self) -> int:
        return sum(map(len, self.texts))


E = TypeVar("E", bound=Example)
R = TypeVar("R", bound="Reader[Any]")


def input_key(*texts: str) -> str:
    """Returns what copies of an input share, whatever their case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", " ".join(texts)).casefold().split())


@dataclasses.dataclass(frozen=True)
class Reader(abc.ABC, Generic[E]):
    """A subclass needs only `example`. Its fields say how to read, and what the model knows."""

    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    labelled: bool = True
    """Whether to read the labels, and skip the records that have none."""
    split: str = "test"
    """Which split to take from a folder that holds several: `train`, `dev` or `test`."""
    columns: Columns = dataclasses.field(default_factory=Columns)
    """The columns that training read. They are tried first, and need not exist."""
    known_labels: tuple[Label, ...] = ()
    """The labels of the model that the data is for, if it has been trained."""
    multi_label: bool = False
    splitter: WordSplitter = DEFAULT_SPLITTER
    markers: tuple[str, ...] = ()
    """The last two say how a tagger's raw text is split into words."""

    has_lists: ClassVar[bool] = False
    """Whether a record holds lists, so that a dict of lists may be one record and not columns."""
    min_held_out: ClassVar[int] = 1
    """The fewest groups of examples to hold out, unless that is over a quarter of them."""

    # What a task may override.

    def records(self, source: Source) -> Iterable[Record]:
        """Returns a source's records. By default, those of any table or of plain lines."""
        return source.records(self.options, self.column_names("text", "text"))

    def part_records(self, sources: Sequence[Source]) -> Iterable[Record]:
        """Returns the records of sources that are read together, such as a collection's files."""
        return (record for source in sources for record in self.records(source))

    @abc.abstractmethod
    def example(self, record: Record) -> E:
        """Makes a record's example, or refuses the record."""

    def resolve_labels(self, examples: list[E]) -> list[E]:
        """Decides what no single record shows, such as whether -1 is a label. It may drop some."""
        return examples

    def check(self, examples: Sequence[E]) -> None:
        """Refuses training data that cannot be what the user meant."""

    def describe(self, examples: Sequence[E]) -> list[dict[str, Any]]:
        """Returns the examples as the task learns them, for `preview`."""
        return [dict(example.record.fields) for example in examples]

    def labels_in(self, examples: Sequence[E]) -> Iterable[Label]:
        """Lists every label that the examples have, if labels are a choice that can be counted."""
        return ()

    def columns_of(self, examples: Sequence[E]) -> Columns:
        """Returns what a model must remember in order to read such examples again."""
        options = self.options
        return Columns(options.text_column, options.pair_column, options.label_column)

    def parts(self, sources: Sequence[Source]) -> dict[str, list[Source]]:
        """Groups the sources into named parts, which are measured apart."""
        return {source.name: [source] for source in sources}

    def split_levels(self, sources: Sequence[Source]) -> int:
        """Returns how many levels of names below the files' common folder may name splits."""
        return EVERY_LEVEL

    def split_keys(self, examples: Sequence[E]) -> list[list[Hashable]]:
        """Returns each example's keys. Those that share one stay on the same side of a hold-out."""
        if self.legacy:
            return [[index] for index in range(len(examples))]
        return [[input_key(*example.texts)] for example in examples]

    def classes_of(self, examples: Sequence[E]) -> list[Hashable]:
        """Returns each example's class, of which a hold-out takes equal shares."""
        return [None] * len(examples)

    def for_validation(self, train: Sequence[E]) -> Self:
        """Returns a reader of validation data that knows what these training examples decide."""
        return dataclasses.replace(
            self,
            options=dataclasses.replace(self.options, notes=self.notes.with_new_counts()),
            split="dev",
            columns=self.columns_of(train),
            known_labels=tuple(self.label_counts(train)),
        )

    # What all readers share.

    @property
    def notes(self) -> Notes:
        return self.options.notes

    @property
    def legacy(self) -> bool:
        return self.options.legacy

    def named_column(self, role: str) -> str:
        """Returns the `text`, `pair` or `label` column that the user has named, or ""."""
        return getattr(self.options, f"{role}_column")

    def column_names(self, role: str, *usual: str) -> list[str]:
        """Lists the names to look for as the `text`, `pair` or `label` column, the best first."""
        if named := self.named_column(role):
            return [named]
        return list(filter(None, [getattr(self.columns, role), *usual]))

    def as_reader(self, kind: type[R], **changes: Any) -> R:
        """Returns another task's reader with these settings."""
        return kind(**vars(self) | changes)

    def label_counts(self, examples: Sequence[E]) -> dict[Label, int]:
        written = collections.Counter(self.labels_in(examples))
        counts = collections.Counter[str]()
        for label, count in written.items():
            counts[label_key(label)] += count
        return {label: counts[label_key(label)] for label in distinct(written)}

    def table_or_json(self, source: Source, columns: Sequence[str]) -> Iterator[Record]:
        """Reads a table's rows, or the objects of JSON in any layout, whatever the file's name."""
        guesses = (
            Guess(Format.JSON, instead_of=(Format.JSON_LINES,)),
            Guess(Format.JSON, lambda start: start.first_line.lstrip()[:1] in "{["),
            Guess(Format.TSV),
        )
        return source.records(self.options, columns, detect(source, self.options, guesses))

    def _checked_example(self, record: Record) -> E:
        for value in record.fields.values():
            if isinstance(value, str):
                check_length(value, record.where)
        return self.example(record)

    def examples(self, sources: Sequence[Source]) -> Iterator[E]:
        """Yields all the examples. Without labels they are streamed, one for each record."""
        if self.labelled:
            return (example for part in self.read(sources).values() for example in part)
        return map(self._checked_example, self.part_records(sources))

    def read(self, sources: Sequence[Source]) -> dict[str, list[E]]:
        """Returns the labelled examples of each part."""
        # Spark leaves an empty file of this name beside its output.
        sources = [x for x in sources if not (x.path and x.path.name == "_SUCCESS")] or sources
        parts, part_of, examples = self.parts(sources), {}, []
        for name, part_sources in parts.items():
            for record in self.part_records(part_sources):
                part_of[id(record)] = name
                examples.append(self._checked_example(record))
        by_part: dict[str, list[E]] = {name: [] for name in parts}
        for example in self.resolve_labels(examples) if examples else ():
            by_part[part_of[id(example.record)]].append(example)
        skipped = self.notes.why_skipped and f"Rows were skipped: {self.notes.why_skipped}."
        if empty := [name for name in by_part if not by_part[name]]:
            raise InputError(f"{empty[0]} holds no examples. {skipped}".strip())
        if skipped:
            self.notes.warn(f"{', '.join(parts):.200}: {skipped}")
        return by_part


AnyReader = Reader[Any]

"""From a config's files or records to a task's training items and validation items."""

import collections
import csv
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.disk.cache import Cache, fingerprint
from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.io.digests import digest
from clozejax.io.files import STDIN
from clozejax.io.notes import Notes
from clozejax.io.split_names import split_named
from clozejax.tasks.classify.checks import check_apart
from clozejax.tasks.hold_out import hold_out
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.labels.vocabulary import distinct
from clozejax.tasks.reader import Columns, Item, Label, Reading
from clozejax.tasks.splits import check_one_split, dev_files, files_of_split
from clozejax.tasks.tag.entities import CHUNK_TAG, as_bio
from clozejax.tasks.task import Task

log = logging.getLogger(__name__)

_LABELS_LOGGED = 12


@dataclasses.dataclass(frozen=True)
class TaskData:
    train: list[Item]
    valid: dict[str, list[Item]]
    """By part, such as MNLI's matched and mismatched."""
    labelled: list[Item]
    """All that `data.train` holds, also what is held out of it."""
    fingerprints: dict[str, str]
    columns: Columns
    """What a model must remember in order to read such data again."""
    files: list[Path]


class Given(NamedTuple):
    """The data as the user gave it, with nothing held out."""

    train: list[Item]
    valid: dict[str, list[Item]]
    columns: Columns
    sources: dict[str, list[Path]]


def _glue_files(source: Any) -> dict[str, list[Path]]:
    """A GLUE folder stands for its `train.tsv` as training data, and else for its dev files."""
    if not isinstance(source, str) or not (train := as_path(source) / "train.tsv").is_file():
        return {}
    dev = sorted([*train.parent.glob("dev.tsv"), *train.parent.glob("dev_*matched.tsv")])
    return {"data.train": [train], "data.valid": dev} if dev else {}


def _sources(kind: type[Task], data: Any, reading: Reading) -> dict[str, list[Path]]:
    """Finds the files behind `data.train` and, if there are any, those to validate on."""
    sources = {}
    for key, source, split in (
        ("data.train", data.train, "train"),
        ("data.valid", data.valid, "dev"),
    ):
        if glue := _glue_files(source or data.train):
            sources[key] = glue[key]
            reading.notes.add(f"{key} is {', '.join(map(str, glue[key]))}.")
        elif source:
            wanted = dataclasses.replace(reading, split=split)
            sources[key] = files_of_split(source, kind.format, wanted)
        elif dev := dev_files(data.train, kind.format, reading):
            sources[key] = dev
            reading.notes.add(f"{key} is the dev split: {', '.join(map(str, dev)):.200}.")
    for path in (path for paths in sources.values() for path in paths):
        if path == STDIN or not path.is_file():
            raise InputError(f"{path}: a restart reads the data again, so it must be a file.")
    return sources


def named_columns(data: Any) -> Columns:
    """Gives what the config names. In `data.labels`, a name with a comma is quoted as in a CSV."""
    listed = next(csv.reader([data.labels.replace("\n", " ")], skipinitialspace=True), [])
    labels = tuple(name.strip() for name in listed if name.strip())
    if len(set(map(label_key, labels))) < len(labels):
        raise InputError(f"data.labels has a name twice: {data.labels}.")
    return Columns(data.text_column, data.pair_column, data.label_column, labels=labels)


def task_records(kind: type[Task], items: Sequence[Item]) -> list[dict[str, Any]]:
    """As the task learns them, which for tags with prefixes is BIO."""
    records = list(map(kind.format.shown, items))
    tags = {str(tag) for record in records for tag in record.get("tags", ())}
    if any("-" in tag and CHUNK_TAG.fullmatch(tag) for tag in tags):
        return [record | {"tags": as_bio(record["tags"])} for record in records]
    return records


def label_counts(kind: type[Task], items: Sequence[Item]) -> dict[Label, int]:
    """Each label or tag with its count. Numbers that are measured have none."""
    records = task_records(kind, items) if kind.format.has_labels else []
    golds = (record.get("tags", record.get("label", [])) for record in records)
    rows = (gold if isinstance(gold, list) else [gold] for gold in golds)
    written = collections.Counter(label for row in rows for label in row)
    counts: collections.Counter[str] = collections.Counter()
    for label, count in written.items():
        counts[label_key(label)] += count
    return {label: counts[label_key(label)] for label in distinct(written)}


def read_given(
    kind: type[Task], data: Any, multi_label: bool, notes: Notes, legacy: bool = False
) -> Given:
    """`data` is that section of the config. `notes` counts what `data.train` had skipped."""
    named = named_columns(data)
    reading = Reading(True, named=named, encoding=data.encoding, notes=notes, split="train")
    reading = dataclasses.replace(
        reading, depth=data.depth, query_ids=data.query_ids, multi_label=multi_label, legacy=legacy
    )
    sources = _sources(kind, data, reading)
    parts = kind.format.read(sources["data.train"], reading)
    train = [item for items in parts.values() for item in items]
    columns = dataclasses.replace(kind.columns_of(train) or named, labels=train[0].names)
    kind.format.check(train, reading)
    if not legacy:
        check_one_split(train)
    if len({split_named(name.rpartition("/")[2]) for name in parts} - {""}) > 1:
        notes.warn(
            f"data.train lists files of several splits, and all are trained on: {list(parts)}."
        )
    valid = {}
    if "data.valid" in sources:
        reading = dataclasses.replace(
            reading,
            columns=columns,
            known=tuple(label_counts(kind, train)),
            multi_label=multi_label or isinstance(train[0].gold, list),
            split="dev",
            notes=notes.apart(),
        )
        valid = kind.format.read(sources["data.valid"], reading)
        check_apart(train, [item for items in valid.values() for item in items], reading)
    return Given(train, valid, columns, sources)


def _short_preview(kind: type[Task], given: Given) -> str:
    counts, columns = label_counts(kind, given.train), given.columns
    names = ", ".join(repr(name) for name in (columns.text, columns.pair, columns.label) if name)
    commonest = collections.Counter(counts).most_common(_LABELS_LOGGED)
    labels = ", ".join(f"{label} {count:,}" for label, count in commonest)
    return (
        f"Read {len(given.train):,} examples{f' from the columns {names}' * bool(names)}. "
        f"{f'Labels: {labels}' * bool(labels)}{', …' * (len(counts) > _LABELS_LOGGED)}"
        f"\nThe first: {task_records(kind, given.train[:1])[0]!s:.300}"
    )


def read_task_data(
    kind: type[Task], data: Any, multi_label: bool = False, legacy: bool = False
) -> TaskData:
    """Reads a run's examples. `legacy` reads and splits them as `READER_VERSION` 1 did."""
    given = read_given(kind, data, multi_label, Notes(), legacy)
    log.info("%s", _short_preview(kind, given))
    train, valid = given.train, given.valid
    if not valid:
        train, held = hold_out(kind, train, data.hold_out, legacy)
        valid = {"held out": held}
    cache, prints = Cache.at(data.cache), {}
    for key, paths in given.sources.items():
        # In memory, the names of classes are no part of the records.
        classes = [own for path in paths if (own := getattr(path, "classes", None))]
        prints[key] = fingerprint([digest(path, cache) for path in paths] + classes)
    files = [path for paths in given.sources.values() for path in paths]
    return TaskData(train, valid, given.train, prints, given.columns, files)

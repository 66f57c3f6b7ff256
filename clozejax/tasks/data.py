"""From `data.train` and `data.valid` to a task's training and validation examples."""

import collections
import dataclasses
import logging
from typing import Generic

from clozejax.disk.cache import fingerprint
from clozejax.disk.paths import as_path
from clozejax.errors import InputError, printable
from clozejax.io.file_source import FileSource
from clozejax.io.find import find_sources
from clozejax.io.source import Data, Source
from clozejax.io.split_names import split_named
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.reader import AnyReader, E, Reader, input_key
from clozejax.tasks.settings import Columns
from clozejax.tasks.splits import check_one_split, dev_sources, sources_of_split

log = logging.getLogger(__name__)

_LABELS_LOGGED = 12


@dataclasses.dataclass(frozen=True)
class TaskData(Generic[E]):
    """The data as the user gave it, with nothing held out."""

    reader: Reader[E]
    train: list[E]
    valid: dict[str, list[E]]
    """By part, such as MNLI's matched and mismatched. It is empty if the user gave none."""
    columns: Columns
    """What a model must remember in order to read such data again."""
    sources: dict[str, list[Source]]
    """By config key."""

    def fingerprints(self) -> dict[str, str]:
        """Returns a hash of the contents behind each config key."""
        hashes = {}
        for key, sources in self.sources.items():
            names = [source.class_names for source in sources if source.class_names]
            hashes[key] = fingerprint([*(source.fingerprint() for source in sources), *names])
        return hashes

    def log_summary(self) -> None:
        summary, columns = f"Read {len(self.train):,} examples", self.columns
        if names := list(filter(None, (columns.text, columns.pair, columns.label))):
            summary += f" from the columns {', '.join(map(repr, names))}"
        summary += "."
        if counts := collections.Counter(self.reader.label_counts(self.train)):
            commonest = counts.most_common(_LABELS_LOGGED)
            summary += " Labels: " + ", ".join(f"{label} {count:,}" for label, count in commonest)
            if len(counts) > _LABELS_LOGGED:
                summary += ", …"
        first = self.reader.describe(self.train[:1])[0]
        log.info("%s\nThe first: %.300s", printable(summary), first)


def _glue_sources(data: Data) -> dict[str, list[Source]]:
    """Returns a GLUE folder's `train.tsv` and its dev files, or nothing for other data."""
    if not isinstance(data, str) or not (train := as_path(data) / "train.tsv").is_file():
        return {}
    dev = sorted([*train.parent.glob("dev.tsv"), *train.parent.glob("dev_*matched.tsv")])
    if not dev:
        return {}
    return {"data.train": [FileSource.at(train)], "data.valid": list(map(FileSource.at, dev))}


def _find_sources(reader: AnyReader, train: Data, valid: Data) -> dict[str, list[Source]]:
    """Finds the sources behind `data.train` and, if there are any, those to validate on."""
    sources = {}
    for key, data, split in (("data.train", train, "train"), ("data.valid", valid, "dev")):
        if glue := _glue_sources(data or train):
            sources[key] = glue[key]
            reader.notes.add(f"{key} is {', '.join(map(str, glue[key]))}.")
        elif data:
            of_split = dataclasses.replace(reader, split=split)
            sources[key] = sources_of_split(data, find_sources(data, reader.options), of_split)
        elif dev := dev_sources(train, reader):
            sources[key] = dev
            reader.notes.add(f"{key} is the dev split: {', '.join(map(str, dev)):.200}.")
    for source in (source for listed in sources.values() for source in listed):
        if source.is_pipe:
            raise InputError(f"{source}: a restart reads the data again, so it must be a file.")
    return sources


def read_task_data(reader: Reader[E], train_data: Data, valid_data: Data = "") -> TaskData[E]:
    """Reads and checks a run's examples. The reader's notes count the skipped training rows."""
    reader, labels = dataclasses.replace(reader, split="train"), reader.options.labels
    if len(set(map(label_key, labels))) < len(labels):
        raise InputError(f"data.labels has a name twice: {','.join(labels)}.")
    sources = _find_sources(reader, train_data, valid_data)
    parts = reader.read(sources["data.train"])
    train = [example for part in parts.values() for example in part]
    columns = reader.columns_of(train)
    reader.check(train)
    if not reader.legacy:
        check_one_split(train)
    if len({split_named(name.rpartition("/")[2]) for name in parts} - {""}) > 1:
        reader.notes.warn(
            f"data.train lists files of several splits, and all are trained on: {list(parts)}."
        )
    valid = {}
    if "data.valid" in sources:
        valid = reader.for_validation(train).read(sources["data.valid"])
        seen = {input_key(*example.texts) for example in train}
        is_seen = [input_key(*example.texts) in seen for part in valid.values() for example in part]
        if any(is_seen):
            reader.notes.warn(
                f"{sum(is_seen):,} of {len(is_seen):,} validation examples are also in the "
                "training data, which flatters their score."
            )
    return TaskData(reader, train, valid, columns, sources)

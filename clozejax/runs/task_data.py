"""From a config's files to a task's training items and validation items."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.data.cache import Cache, fingerprint
from clozejax.data.digests import digest
from clozejax.data.files import STDIN, find_files
from clozejax.data.labelled.items import Columns, Item, Reading
from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.problems.tasks.task import Task

log = logging.getLogger(__name__)

# More would only slow validation down.
_MOST_HELD_OUT = 5000


@dataclasses.dataclass(frozen=True)
class TaskData:
    train: list[Item]
    valid: dict[str, list[Item]]
    """By part, such as MNLI's matched and mismatched."""
    labelled: list[Item]
    """All that `data.train` holds, also what is held out of it."""
    fingerprints: dict[str, str]


def _sources(data: Any) -> dict[str, list[Path]]:
    """A GLUE folder stands for its `train.tsv` as training data, and else for its dev files."""
    sources = {}
    for key in ("train", "valid"):
        folder = as_path(data[key] or data.train)
        train, dev = (
            folder / "train.tsv",
            [*folder.glob("dev.tsv"), *folder.glob("dev_*matched.tsv")],
        )
        if train.is_file() and dev:
            sources[f"data.{key}"] = [train] if key == "train" else sorted(dev)
            log.info("data.%s is %s.", key, ", ".join(map(str, sources[f"data.{key}"])))
        elif data[key]:
            sources[f"data.{key}"] = find_files(data[key])
    for path in (path for paths in sources.values() for path in paths):
        if path == STDIN or not path.is_file():
            raise InputError(f"{path}: a restart reads the data again, so it must be a file.")
    return sources


def _hold_out(kind: type[Task], items: list[Item], share: float) -> tuple[list[Item], list[Item]]:
    """The same items under every seed, so that runs can be compared."""
    keys = [kind.group_of(item, index) for index, item in enumerate(items)]
    groups = list(dict.fromkeys(keys))
    if len(groups) < 2:
        raise InputError("data.train has too few examples to hold some out. Set data.valid.")
    count = max(round(len(groups) * min(share, _MOST_HELD_OUT / len(items))), 1)
    held = {groups[at] for at in np.random.default_rng(0).permutation(len(groups))[:count]}
    train = [item for item, key in zip(items, keys, strict=True) if key not in held]
    return train, [item for item, key in zip(items, keys, strict=True) if key in held]


def named_columns(data: Any) -> Columns:
    return Columns(data.text_column, data.pair_column, data.label_column)


def read_task_data(kind: type[Task], data: Any) -> TaskData:
    """`data` is that section of the config."""
    reading = Reading(
        labelled=True,
        named=named_columns(data),
        encoding=data.encoding,
        depth=data.depth,
        query_ids=data.query_ids,
    )
    sources = _sources(data)
    parts = kind.format.read(sources["data.train"], reading)
    train = labelled = [item for items in parts.values() for item in items]
    if "data.valid" in sources:
        columns = kind.columns_of(train) or reading.named
        reading = dataclasses.replace(reading, columns=columns)
        valid = kind.format.read(sources["data.valid"], reading)
    else:
        train, held = _hold_out(kind, train, data.hold_out)
        valid = {"held out": held}
    cache = Cache.at(data.cache)
    prints = {key: fingerprint([digest(x, cache) for x in paths]) for key, paths in sources.items()}
    return TaskData(train, valid, labelled, prints)

"""`tfds:NAME_OR_FOLDER#SPLIT`: a prepared TensorFlow Datasets split, read as a JSON Lines file.

Only folders are opened, so TFDS never runs a data set's code or looks for its public bucket.
"""

import dataclasses
import functools
import hashlib
import io
import json
import math
import os
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.disk.paths import as_path
from clozejax.errors import InputError

PREFIX = "tfds:"

_INFO = "dataset_info.json"
_RECORDS_AT_ONCE, _RECORDS_HASHED, _SLICE_BYTES = 4096, 64, 2**26


def _prepared_folder(name: str) -> Path:
    if (as_path(name) / _INFO).is_file():
        return as_path(name)
    root = as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    plain, _, version = name.partition(":") if "://" not in name else (name, "", "")
    for folder in (as_path(plain), root / plain):
        if (defaults := folder / ".config" / "metadata.json").is_file():
            folder /= json.loads(defaults.read_text())["default_config_name"]
        found = [file.parent for file in folder.glob(f"{version or '*'}/{_INFO}")]
        if found := [own for own in found if re.fullmatch(r"\d+\.\d+\.\d+", own.name)]:
            return max(found, key=lambda own: list(map(int, own.name.split("."))))
    raise InputError(f"{name} is not prepared in {root} (TFDS_DATA_DIR). {_how_to_prepare(name)}")


def _how_to_prepare(name: str) -> str:
    return f"Prepare it with: tfds build {name} --file_format=array_record"


def _plain(value: Any, feature: Any, numbered: bool) -> Any:
    """As JSON. A class has its name, unless `numbered`; a test set's -1 is None."""
    if isinstance(value, dict):
        plain = {name: _plain(part, feature[name], numbered) for name, part in value.items()}
        return {name: part for name, part in plain.items() if part is not None}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(part, feature, numbered) for part in value]
    if isinstance(value, bytes):
        return value.decode()
    if (names := getattr(feature, "names", None)) is not None:
        return None if value < 0 else value if numbered else names[value]
    return value


class _Lines(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._left = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count


@dataclasses.dataclass(frozen=True)
class DatasetSplit:
    """It has as much of a path's interface as the readers use."""

    source: str
    records: range
    builder: Any = dataclasses.field(compare=False)
    examples: Any = dataclasses.field(compare=False)
    sampled: list[bytes] = dataclasses.field(default_factory=list, compare=False)
    """The hash of a sample, once it is known. All slices of a split share it."""

    name = "split.jsonl"
    suffix = ".jsonl"

    def __str__(self) -> str:
        whole = len(self.records) == len(self.examples)
        return self.source if whole else f"{self.source} (after record {self.records.start})"

    def is_file(self) -> bool:
        return True

    def stat(self) -> Any:
        splits = self.builder.info.splits
        each = sum(split.num_bytes for split in splits.values()) / splits.total_num_examples
        return types.SimpleNamespace(st_size=round(each * len(self.records)))

    def slices(self) -> list["DatasetSplit"]:
        """Pieces that processes can share."""
        size = math.ceil(len(self.records) / max(self.stat().st_size // _SLICE_BYTES, 1))
        starts = range(0, len(self.records), size)
        return [dataclasses.replace(self, records=self.records[at : at + size]) for at in starts]

    def _blocks(self, records: range) -> Iterator[bytes]:
        info = self.builder.info
        # GLUE's own files number the classes of these tasks, and the second is the positive one.
        numbered = info.name == "glue" and not re.match("mnli|qnli|rte|ax", info.config_name or "")
        for at in range(0, len(records), _RECORDS_AT_ONCE):
            # Leaving closes the files that were opened, of which a large set has thousands.
            with self.examples.data_source:
                read = self.examples.__getitems__(records[at : at + _RECORDS_AT_ONCE])
            plain = [_plain(record, info.features, numbered) for record in read]
            if info.name == "glue":
                plain = [{k: x for k, x in own.items() if (k, x) != ("label", -1)} for own in plain]
            yield "".join(json.dumps(own) + "\n" for own in plain).encode()

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_Lines(self._blocks(self.records)))

    def digest(self) -> str:
        """Of its extent and a sample of the split, since a prepared version should not change."""
        if not self.sampled:
            step = max(len(self.examples) // _RECORDS_HASHED, 1)
            sample = b"".join(self._blocks(range(0, len(self.examples), step)))
            self.sampled.append(hashlib.sha256(sample).digest())
        extent = f"{self.builder.info.full_name} {self.records}".encode()
        return hashlib.sha256(extent + self.sampled[0]).hexdigest()


@functools.lru_cache(8)
def _builder(folder: Path) -> Any:
    try:
        import array_record  # noqa: F401
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError("tfds: sources need Linux and: pip install '.[tfds]'") from None
    return tfds.builder_from_directory(folder)


def open_split(source: str) -> DatasetSplit:
    name, _, split = source.removeprefix(PREFIX).rpartition("#")
    if not (name and split):
        raise InputError(f"{source} names no split. Write tfds:NAME_OR_FOLDER#train, for example.")
    builder = _builder(_prepared_folder(name))
    if builder.info.file_format.value != "array_record":
        raise InputError(
            f"{name} was prepared as {builder.info.file_format.value}, which clozejax cannot read. "
            f"{_how_to_prepare(builder.info.full_name.rpartition('/')[0])} --overwrite"
        )
    try:
        examples = builder.as_data_source(split=split)
    except (ValueError, KeyError, AssertionError, OSError, RuntimeError) as error:
        raise InputError(f"{source} cannot be read: {error!s:.300}") from None
    if not len(examples):
        raise InputError(f"{source} holds no examples.")
    return DatasetSplit(source, range(len(examples)), builder, examples)

"""`tfds:NAME_OR_FOLDER#SPLIT`: a prepared TensorFlow Datasets split.

Only folders are opened, so TFDS never runs a data set's code or looks for its public bucket.
"""

import dataclasses
import functools
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.io.formats import Format
from clozejax.io.memory import json_line
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record
from clozejax.io.source import Source

PREFIX = "tfds:"

_INFO = "dataset_info.json"
_RECORDS_AT_ONCE, _RECORDS_HASHED, _SHARD_BYTES = 4096, 64, 2**26


def _prepared_folder(name: str) -> Path:
    if (as_path(name) / _INFO).is_file():
        return as_path(name)
    root = as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    plain, _, version = name.partition(":") if "://" not in name else (name, "", "")
    for folder in (as_path(plain), root / plain):
        if (defaults := folder / ".config" / "metadata.json").is_file():
            folder /= json.loads(defaults.read_text())["default_config_name"]
        versions = [file.parent for file in folder.glob(f"{version or '*'}/{_INFO}")]
        if versions := [path for path in versions if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]:
            return max(versions, key=lambda path: list(map(int, path.name.split("."))))
    raise InputError(f"{name} is not prepared in {root} (TFDS_DATA_DIR). {_how_to_prepare(name)}")


def _how_to_prepare(name: str) -> str:
    return (
        "Prepare it, in an environment that has tensorflow, apache-beam and mlcroissant, with: "
        f"tfds build {name} --file_format=array_record"
    )


def _as_json(value: Any, feature: Any, numbered: bool) -> Any:
    """Converts a value. A class gets its name, unless `numbered`. A test set's -1 is None."""
    if isinstance(value, dict):
        plain = {name: _as_json(part, feature[name], numbered) for name, part in value.items()}
        return {name: part for name, part in plain.items() if part is not None}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_as_json(part, feature, numbered) for part in value]
    if isinstance(value, bytes):
        return value.decode()
    if (names := getattr(feature, "names", None)) is not None:
        return None if value < 0 else value if numbered else names[value]
    return value


@dataclasses.dataclass(frozen=True)
class TfdsSource(Source):
    """A prepared split, or a range of its records."""

    split: str
    indices: range
    builder: Any = dataclasses.field(compare=False)
    examples: Any = dataclasses.field(compare=False)
    sample_hash: list[bytes] = dataclasses.field(default_factory=list, compare=False)
    """Empty until it has been computed. All shards of a split share this list."""

    @property
    def name(self) -> str:
        is_whole = len(self.indices) == len(self.examples)
        return self.split if is_whole else f"{self.split} (after record {self.indices.start})"

    @property
    def size(self) -> int:
        splits = self.builder.info.splits
        each = sum(split.num_bytes for split in splits.values()) / splits.total_num_examples
        return round(each * len(self.indices))

    def shards(self) -> list["TfdsSource"]:
        count = math.ceil(len(self.indices) / max(self.size // _SHARD_BYTES, 1))
        starts = range(0, len(self.indices), count)
        return [dataclasses.replace(self, indices=self.indices[at : at + count]) for at in starts]

    def _rows(self, indices: range) -> Iterator[dict[str, Any]]:
        info = self.builder.info
        # GLUE's own files number the classes of these tasks, and the second is the positive one.
        numbered = info.name == "glue" and not re.match("mnli|qnli|rte|ax", info.config_name or "")
        for at in range(0, len(indices), _RECORDS_AT_ONCE):
            # Leaving closes the files that were opened, of which a large set has thousands.
            with self.examples.data_source:
                examples = self.examples.__getitems__(indices[at : at + _RECORDS_AT_ONCE])
            for example in examples:
                row = _as_json(example, info.features, numbered)
                if info.name == "glue" and row.get("label") == -1:
                    del row["label"]
                yield row

    def records(
        self, options: ReadOptions, columns: Sequence[str] = ("text",), format: Format | None = None
    ) -> Iterator[Record]:
        for index, row in zip(self.indices, self._rows(self.indices), strict=True):
            yield Record(row, f"{self.split}, record {index + 1}")

    def fingerprint(self) -> str:
        """Hashes its range and a sample of the split, since a prepared version does not change."""
        if not self.sample_hash:
            step = max(len(self.examples) // _RECORDS_HASHED, 1)
            sample = map(json_line, self._rows(range(0, len(self.examples), step)))
            self.sample_hash.append(hashlib.sha256(b"".join(sample)).digest())
        extent = f"{self.builder.info.full_name} {self.indices}".encode()
        return hashlib.sha256(extent + self.sample_hash[0]).hexdigest()


@functools.lru_cache(8)
def _builder(folder: Path) -> Any:
    try:
        import array_record  # noqa: F401
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError("tfds: sources need Linux and: pip install '.[tfds]'") from None
    return tfds.builder_from_directory(folder)


def open_split(source: str) -> TfdsSource:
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
    return TfdsSource(source, range(len(examples)), builder, examples)

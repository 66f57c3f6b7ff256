"""The saved-model format: `model.json`, `tokenizer.json`, and Orbax weights in `weights/`."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from clozejax.disk.atomic import (
    current,
    failures_of,
    replacing_folder,
    write_json,
    written_by_threads,
)
from clozejax.disk.checksums import checksum, file_checksum
from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import check_outside_runs, is_workdir, own_record, unchanged
from clozejax.disk.paths import files_in, local_copy, size_of
from clozejax.errors import InputError
from clozejax.families import FAMILIES, architecture_of
from clozejax.layers.architecture import Architecture, Params
from clozejax.objectives import OBJECTIVES
from clozejax.store.logs import root_logger_left_alone
from clozejax.store.migrations import MODEL_VERSION, upgrade_model
from clozejax.store.migrations import without_version as without_version
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Template
from clozejax.text.tokenizer import Tokenizer

MODEL_FILE = "model.json"
# Its fields that are no part of the description.
_OF_THE_FOLDER = ("checksums", "best")
_ORBAX_FILE = re.compile(
    r"weights/((ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32})|array_metadatas/process_\d+"
    r"|_(CHECKPOINT_)?METADATA|_sharding|commit_success\.txt)"
)


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """All that a model is, besides its weights and its vocabulary."""

    architecture: Architecture
    layout: str
    """The template of its special tokens."""
    special_tokens: dict[str, str]
    max_length: int
    objective: str | None = None
    """The objective whose word head the model has, if it has one."""
    sentence_pooling: dict[str, Any] | None = None
    """The fields of a sentence-transformers folder's `PoolingConfig`."""
    model_type: str | None = None
    """The Hugging Face family that it was imported from."""
    task: TaskSettings | None = None
    """The task whose head the model has, if it has one."""
    truncation_side: str = "right"
    model_max_length: int | None = None
    """The length that a published tokenizer cuts to, if that is less than `max_length`."""

    @property
    def tokenizer_length(self) -> int:
        """The length that an input is cut to where it is not read in windows."""
        if self.task:
            return self.task.max_length
        return self.model_max_length or self.max_length

    @property
    def pooling(self) -> PoolingConfig | None:
        return PoolingConfig(**self.sentence_pooling) if self.sentence_pooling else None

    def read_tokenizer(self, folder: Path) -> Tokenizer:
        kind = SpellingTokenizer if self.architecture.spelt else Tokenizer
        return kind.from_file(folder / "tokenizer.json", self.special_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": MODEL_VERSION} | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any], path: Path) -> "ModelConfig":
        """Reads the fields that any release stored. `path` is for messages."""
        try:
            fields = upgrade_model(values, path)
            _check_installed(fields, path)
            fields["task"] = fields.get("task") and TaskSettings.from_json(fields["task"])
            fields["architecture"] = architecture_of(**fields["architecture"])
            return cls(**fields)
        except (TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path} does not describe a model: {error}") from None


@dataclasses.dataclass(frozen=True)
class SavedModel:
    config: ModelConfig
    tokenizer: Tokenizer
    params: Params

    @property
    def template(self) -> Template:
        template = self.tokenizer.template(self.config.layout)
        return dataclasses.replace(template, truncation_side=self.config.truncation_side)

    @property
    def for_others(self) -> "SavedModel":
        """As other programs' formats have it: a task without a head leaves only its pooling."""
        if "head" in self.params:
            return self
        return dataclasses.replace(self, config=dataclasses.replace(self.config, task=None))


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(values, kind):
        raise InputError(f"{path} does not hold a JSON {kind.__name__}.")
    return values


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _check_installed(fields: JsonObject, path: Path) -> None:
    """Refuses a model whose family, objective or task is not registered."""
    for kind, name, registered in (
        ("family", fields["architecture"].get("encoder"), FAMILIES),
        ("objective", fields.get("objective"), OBJECTIVES),
        ("task", (fields.get("task") or {}).get("name"), TASKS),
    ):
        if isinstance(name, str) and name not in registered:
            raise InputError(
                f"{path} names the {kind} {name!r}, which comes from a plug-in that is not "
                "installed. Install the package that registers it through the entry-point group "
                "clozejax.plugins."
            )


def on_this_host() -> Any:
    """Orbax's options for work in which the other processes of a run take no part."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(index, {index}, f"host_{index}")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    options = {"multiprocessing_options": on_this_host()}
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options), **options)


@root_logger_left_alone()
def read_weights(folder: Path) -> Params:
    """An Orbax tree as NumPy arrays, whatever mesh it was saved from."""
    import orbax.checkpoint as ocp
    from etils import epath

    try:
        with local_copy(folder) as local, _checkpointer() as checkpointer:
            # The checkpointer would warn that a part of a step has no metadata of its own.
            tree = checkpointer.handler.metadata(epath.Path(local.absolute())).tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            return checkpointer.restore(local.absolute(), restore_args=as_numpy)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise InputError(f"{folder}: the weights are missing or damaged: {error!s:.200}") from None


def weights_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """Of the numbers, so it costs no second reading, and holds however they are stored."""
    return checksum(np.ascontiguousarray(arrays[name]).view(np.uint8) for name in sorted(arrays))


def finite_arrays(params: Params, folder: Path) -> dict[str, np.ndarray]:
    """The weights that are to be saved in `folder`, by their paths."""
    arrays = flatten_dict(jax.device_get(params), sep="/")
    if broken := [name for name in arrays if not np.isfinite(arrays[name]).all()]:
        raise InputError(
            f"The weights are not all finite (see {broken[0]}), so they are not written to "
            f"{folder}. Their training diverged: use an earlier checkpoint, or a lower rate."
        )
    return arrays


def has_model(folder: Path) -> bool:
    """Whether a model of ours is there, whatever else is."""
    return bool(own_record(current(folder) / MODEL_FILE))


def read_best(folder: Path) -> dict[str, Any] | None:
    """What `keep_model` was given as `best`, if there is a model and it was."""
    return own_record(current(folder) / MODEL_FILE).get("best")


def read_model(folder: Path, weights: bool = True) -> SavedModel:
    folder = current(folder)
    values = read_json(folder / MODEL_FILE)
    described = {key: value for key, value in values.items() if key not in _OF_THE_FOLDER}
    description = ModelConfig.from_json(described, folder / MODEL_FILE)
    tokenizer = description.read_tokenizer(folder)
    params = read_weights(folder / "weights") if weights else {}
    found = {"tokenizer.json": file_checksum(folder / "tokenizer.json")}
    found |= {"weights": weights_checksum(flatten_dict(params, sep="/"))} if weights else {}
    for name, own in found.items():
        if (values.get("checksums") or {}).get(name, own) != own:
            raise InputError(
                f"{folder / name} is damaged, or belongs to another model: it does not have the "
                f"checksum that {MODEL_FILE} gives. Copy or export the model again."
            )
    return SavedModel(description, tokenizer, params)


def _written(folder: Path) -> list[str]:
    record, mark = own_record(folder / MODEL_FILE), folder / ".partial" / "saving"
    # Up to version 2, an interrupted save left this in place of the record.
    interrupted = mark.is_file() and not size_of(mark) and not (folder / MODEL_FILE).exists()
    if not record and not interrupted:
        return []
    weights = [f"weights/{name}" for name in files_in(folder / "weights")]
    # Only a run writes in its own model/, and it must be able to mend it.
    checksums = (
        None if folder.name == "model" and is_workdir(folder.parent) else record.get("checksums")
    )
    tokenizer = unchanged(folder, ["tokenizer.json"], checksums)
    return [MODEL_FILE, *tokenizer, *filter(_ORBAX_FILE.fullmatch, weights)]


def _write(folder: Path, model: SavedModel, best: dict[str, Any] | None) -> None:
    arrays = finite_arrays(model.params, folder)
    with replacing_folder(folder, MODEL_FILE, _written) as staging:
        with failures_of(folder), written_by_threads(staging), _checkpointer() as checkpointer:
            checkpointer.save((staging / "weights").absolute(), jax.device_get(model.params))
        model.tokenizer.save(staging / "tokenizer.json")
        checksums = {
            "tokenizer.json": file_checksum(staging / "tokenizer.json"),
            "weights": weights_checksum(arrays),
        }
        stored = {"checksums": checksums} | ({"best": best} if best else {})
        write_json(staging / MODEL_FILE, model.config.to_json() | stored)


def keep_model(workdir: Path, model: SavedModel, best: dict[str, Any] | None = None) -> None:
    """Writes the `model/` of a run or a sweep, which only they may. `best` is stored with it."""
    _write(workdir / "model", model, best)


@root_logger_left_alone()
def write_model(folder: Path, model: SavedModel) -> None:
    check_outside_runs(folder)
    check_outside_runs(folder / "weights")
    _write(folder, model, None)

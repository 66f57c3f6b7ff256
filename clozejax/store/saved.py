"""Reads and writes a saved model: `model.json`, `tokenizer.json`, and Orbax's `weights/`."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from clozejax.corpus.mixture import DataPosition
from clozejax.disk.atomic import (
    current,
    failures_of,
    replacing_folder,
    write_json,
    written_by_threads,
)
from clozejax.disk.checksums import checksum, file_checksum
from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import check_outside_runs, is_workdir, read_our_json, unchanged
from clozejax.disk.paths import file_status, files_in, local_copy
from clozejax.errors import InputError
from clozejax.families import architecture_of
from clozejax.layers.architecture import Architecture, Params
from clozejax.logs import root_logger_left_alone
from clozejax.migrations import MODEL_VERSION, upgrade_model
from clozejax.objectives import ObjectiveSettings
from clozejax.plugins import check_installed
from clozejax.tasks.settings import TaskSettings
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Template
from clozejax.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

MODEL_FILE = "model.json"
# The fields of model.json that are not part of `ModelConfig`.
_FOLDER_FIELDS = ("checksums", "best")
_ORBAX_FILE = re.compile(
    r"weights/((ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32})|array_metadatas/process_\d+"
    r"|_(CHECKPOINT_)?METADATA|_sharding|commit_success\.txt)"
)


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Everything that defines a model, apart from its weights and its vocabulary."""

    architecture: Architecture
    layout: str
    """The pattern of its `Template`, which places the special tokens."""
    special_tokens: dict[str, str]
    max_length: int
    objective: str | None = None
    """The objective whose language-model head the model has, if it has one."""
    sentence_pooling: JsonObject | None = None
    """The fields of a sentence-transformers folder's `PoolingConfig`."""
    model_type: str | None = None
    """The Hugging Face `model_type` that it was imported from."""
    task: TaskSettings | None = None
    """The task whose head the model has, if it has one."""
    truncation_side: str = "right"
    model_max_length: int | None = None
    """The length that a Hugging Face tokenizer truncates to, if less than `max_length`."""
    objective_options: JsonObject = dataclasses.field(default_factory=dict)
    """The values of the config keys that a plug-in's objective brings."""
    whole_words: bool = False
    """Whether it is a one-pass model in which a token does not see the rest of its word."""

    @property
    def objective_settings(self) -> ObjectiveSettings:
        """The settings with which its objective scores text."""
        assert self.objective is not None
        return ObjectiveSettings(
            self.objective, whole_words=self.whole_words, options=self.objective_options
        )

    @property
    def tokenizer_length(self) -> int:
        """The length that an input is truncated to, unless it is read in windows."""
        if self.task:
            return self.task.max_length
        return self.model_max_length or self.max_length

    @property
    def pooling(self) -> PoolingConfig | None:
        return PoolingConfig(**self.sentence_pooling) if self.sentence_pooling else None

    def read_tokenizer(self, folder: Path) -> Tokenizer:
        tokenizer_class = SpellingTokenizer if self.architecture.reads_bytes else Tokenizer
        return tokenizer_class.from_file(folder / "tokenizer.json", self.special_tokens)

    def to_json(self) -> JsonObject:
        fields = dataclasses.asdict(self)
        # Only a plug-in has options. Without them, releases that know none can read the model.
        if not self.objective_options:
            del fields["objective_options"]
        if self.task and not self.task.options:
            del fields["task"]["options"]
        return {"format_version": MODEL_VERSION} | fields

    @classmethod
    def from_json(cls, values: JsonObject, path: Path) -> "ModelConfig":
        """Reads the fields that any release stored. `path` is for messages."""
        try:
            fields = upgrade_model(values, path)
            check_installed(
                path,
                family=fields["architecture"].get("encoder"),
                objective=fields.get("objective"),
                task=(fields.get("task") or {}).get("name"),
            )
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
    position: DataPosition = dataclasses.field(default_factory=DataPosition)
    """How far it had read its corpus, if it comes from a workdir. No saved model holds this."""

    @property
    def template(self) -> Template:
        template = self.tokenizer.template(self.config.layout)
        # A character CNN's tokens are words already.
        has_subwords = self.config.whole_words and not template.lexicon
        word_rule = self.tokenizer.word_rule if has_subwords else None
        return dataclasses.replace(
            template, truncation_side=self.config.truncation_side, word_rule=word_rule
        )

    @property
    def for_export(self) -> "SavedModel":
        """The model as exports hold it: a task without a head is dropped, and its pooling stays."""
        if "head" in self.params:
            return self
        return dataclasses.replace(self, config=dataclasses.replace(self.config, task=None))


def read_json(path: Path, kind: type = dict) -> Any:
    """Reads a JSON file, and refuses one that does not hold a value of the type `kind`."""
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(values, kind):
        raise InputError(f"{path} does not hold a JSON {kind.__name__}.")
    return values


def optional_json(path: Path) -> JsonObject:
    return read_json(path) if path.is_file() else {}


def single_host_options() -> "ocp.options.MultiprocessingOptions":
    """Returns Orbax's options for work in which the other processes of a run take no part."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(index, {index}, f"host_{index}")


def _checkpointer() -> "ocp.Checkpointer":
    import orbax.checkpoint as ocp

    options = {"multiprocessing_options": single_host_options()}
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options), **options)


@root_logger_left_alone()
def read_weights(folder: Path) -> Params:
    """Reads an Orbax tree as NumPy arrays, whatever mesh it was saved from."""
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
    """Returns a checksum of the arrays' values, which does not depend on how they are stored."""
    return checksum(np.ascontiguousarray(arrays[name]).view(np.uint8) for name in sorted(arrays))


def finite_arrays(params: Params, folder: Path) -> dict[str, np.ndarray]:
    """Returns the weights to save in `folder`, by their paths. Refuses any that are not finite."""
    arrays = flatten_dict(jax.device_get(params), sep="/")
    if broken := [name for name in arrays if not np.isfinite(arrays[name]).all()]:
        raise InputError(
            f"The weights are not all finite (see {broken[0]}), so they are not written to "
            f"{folder}. Their training diverged: use an earlier checkpoint, or a lower learning "
            "rate."
        )
    return arrays


def has_model(folder: Path) -> bool:
    """Returns whether the folder holds a model that clozejax saved. It may hold other files too."""
    return bool(read_our_json(current(folder) / MODEL_FILE))


def read_best(folder: Path) -> JsonObject | None:
    """Returns the `best` that `write_run_model` stored with the model in `folder`, if any."""
    return read_our_json(current(folder) / MODEL_FILE).get("best")


def read_model(folder: Path, weights: bool = True) -> SavedModel:
    """Reads a saved model, and checks its tokenizer and its weights against their checksums."""
    folder = current(folder)
    values = read_json(folder / MODEL_FILE)
    fields = {key: value for key, value in values.items() if key not in _FOLDER_FIELDS}
    config = ModelConfig.from_json(fields, folder / MODEL_FILE)
    tokenizer = config.read_tokenizer(folder)
    actual = {"tokenizer.json": file_checksum(folder / "tokenizer.json")}
    params = {}
    if weights:
        params = read_weights(folder / "weights")
        actual["weights"] = weights_checksum(flatten_dict(params, sep="/"))
    stored = values.get("checksums") or {}
    for name in actual:
        if name in stored and stored[name] != actual[name]:
            raise InputError(
                f"{folder / name} is damaged, or belongs to another model: it does not have the "
                f"checksum that {MODEL_FILE} gives. Copy or export the model again."
            )
    return SavedModel(config, tokenizer, params)


def _our_files(folder: Path) -> list[str]:
    """Lists the files of a model that clozejax saved in `folder`, which may be replaced."""
    record, mark = read_our_json(folder / MODEL_FILE), folder / ".partial" / "saving"
    # Up to version 2, an interrupted save left this in place of the record.
    status = file_status(mark)
    interrupted = status is not None and not status.size and not (folder / MODEL_FILE).exists()
    if not record and not interrupted:
        return []
    weights = [f"weights/{name}" for name in files_in(folder / "weights")]
    checksums = record.get("checksums")
    if folder.name == "model" and is_workdir(folder.parent):
        checksums = None  # Only a run writes in its model/, and it must be able to repair it.
    tokenizer = unchanged(folder, ["tokenizer.json"], checksums)
    return [MODEL_FILE, *tokenizer, *filter(_ORBAX_FILE.fullmatch, weights)]


def _write(folder: Path, model: SavedModel, best: JsonObject | None) -> None:
    arrays = finite_arrays(model.params, folder)
    with replacing_folder(folder, MODEL_FILE, _our_files) as staging:
        with failures_of(folder), written_by_threads(staging), _checkpointer() as checkpointer:
            checkpointer.save((staging / "weights").absolute(), jax.device_get(model.params))
        model.tokenizer.save(staging / "tokenizer.json")
        checksums = {
            "tokenizer.json": file_checksum(staging / "tokenizer.json"),
            "weights": weights_checksum(arrays),
        }
        fields = model.config.to_json() | {"checksums": checksums}
        if best:
            fields["best"] = best
        write_json(staging / MODEL_FILE, fields)


def write_run_model(workdir: Path, model: SavedModel, best: JsonObject | None = None) -> None:
    """Writes the `model/` of a run or a sweep, and stores its `best` step and metrics with it."""
    _write(workdir / "model", model, best)


@root_logger_left_alone()
def write_model(folder: Path, model: SavedModel) -> None:
    """Saves a model in a folder that the user named, which must not belong to a run's model."""
    check_outside_runs(folder)
    check_outside_runs(folder / "weights")
    _write(folder, model, None)

"""The saved-model format: `model.json`, `tokenizer.json`, and Orbax weights in `weights/`."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from clozejax.disk.paths import copy, is_remote, local_copy, remove_folder
from clozejax.errors import InputError, RunError
from clozejax.families import FAMILIES, architecture_of
from clozejax.layers.architecture import Architecture, Params
from clozejax.problems.task_settings import TaskSettings
from clozejax.text.layout import Layout
from clozejax.text.open_vocabulary import SpellingTokenizer
from clozejax.text.tokenizer import Tokenizer

MODEL_VERSION = 3
MODEL_FILE = "model.json"
# Up to version 2, a layout was stored by its name.
_NAMED_LAYOUTS = {name: family.template for name, family in FAMILIES.items()} | {
    name: own.template for family in FAMILIES.values() for name, own in family.published.items()
}


@dataclasses.dataclass(frozen=True)
class Description:
    """All that a model is, besides its weights and its vocabulary."""

    architecture: Architecture
    layout: str
    """The template of its special tokens."""
    special_tokens: dict[str, str]
    max_length: int
    objective: str | None = None
    """The objective whose word head the model has, if it has one."""
    sentence_pooling: dict[str, Any] | None = None
    """A sentence-transformers folder's `pool`, `normalize`, `max_length` and `lowercase`."""
    model_type: str | None = None
    """The Hugging Face family that it was imported from."""
    task: TaskSettings | None = None
    """The task whose head the model has, if it has one."""

    def read_tokenizer(self, folder: Path) -> Tokenizer:
        kind = SpellingTokenizer if self.architecture.spelt else Tokenizer
        return kind.from_file(folder / "tokenizer.json", self.special_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": MODEL_VERSION} | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any], path: Path) -> "Description":
        fields = without_version(values, MODEL_VERSION, path)
        try:
            fields["task"] = fields.get("task") and TaskSettings.from_json(fields["task"])
            fields["architecture"] = architecture_of(**fields["architecture"])
            fields["layout"] = _NAMED_LAYOUTS.get(fields["layout"], fields["layout"])
            return cls(**fields)
        except (TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path} does not describe a model: {error}") from None


@dataclasses.dataclass(frozen=True)
class SavedModel:
    description: Description
    tokenizer: Tokenizer
    params: Params

    @property
    def layout(self) -> Layout:
        return self.tokenizer.layout(self.description.layout)


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(values, kind):
        raise InputError(f"{path} does not hold a JSON {kind.__name__}.")
    return values


def write_json(path: Path, values: Any) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def without_version(values: dict[str, Any], version: int, path: Path) -> dict[str, Any]:
    """Each version only adds fields, whose defaults mean what the versions before it did."""
    fields = dict(values)
    if (found := fields.pop("format_version", None)) not in range(1, version + 1):
        raise InputError(
            f"{path} has format version {found}, and this clozejax reads up to {version}. "
            "If a newer one wrote it, upgrade."
        )
    return fields


def on_this_host() -> Any:
    """Orbax's options for work in which the other processes of a run take no part."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(index, {index}, f"host_{index}")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    options = {"multiprocessing_options": on_this_host()}
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options), **options)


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


def read_model(folder: Path, weights: bool = True) -> SavedModel:
    description = Description.from_json(read_json(folder / MODEL_FILE), folder / MODEL_FILE)
    tokenizer = description.read_tokenizer(folder)
    return SavedModel(description, tokenizer, read_weights(folder / "weights") if weights else {})


@contextlib.contextmanager
def replacing(folder: Path, marker: str, is_ours: bool) -> Iterator[Path]:
    """Gives a staging folder whose entries then move into `folder`, the `marker` file last.

    So a folder with its marker is whole. Only an earlier save of ours is ever replaced.
    """
    unfinished, remote = folder / ".partial", is_remote(folder)
    taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if taken and not is_ours and not unfinished.exists():
        raise InputError(f"{folder} exists and holds something else. Choose a new folder.")
    unfinished.mkdir(parents=True, exist_ok=True)
    (unfinished / "saving").write_text("")
    for leftover in unfinished.glob("tmp*"):
        remove_folder(leftover)
    with tempfile.TemporaryDirectory(dir=None if remote else unfinished) as staging:
        yield Path(staging)
        (folder / marker).unlink(missing_ok=True)
        for entry in sorted(Path(staging).iterdir(), key=lambda entry: entry.name == marker):
            remove_folder(folder / entry.name)
            (copy if remote else Path.replace)(entry, folder / entry.name)
    remove_folder(unfinished)


def write_model(folder: Path, model: SavedModel) -> None:
    with replacing(folder, MODEL_FILE, (folder / MODEL_FILE).is_file()) as staging:
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save((staging / "weights").absolute(), jax.device_get(model.params))
        except ValueError as error:  # How TensorStore reports a full disk.
            raise RunError(f"Could not write {folder}: {error!s:.300}") from None
        model.tokenizer.save(staging / "tokenizer.json")
        write_json(staging / MODEL_FILE, model.description.to_json())

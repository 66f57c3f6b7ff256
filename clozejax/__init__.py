"""Pretrain and use bidirectional text encoders in JAX."""

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from clozejax.errors import InputError

if TYPE_CHECKING:
    from clozejax import config
    from clozejax.families.two_tower import TwoTower, make_batch
    from clozejax.families.two_tower_words import TwoTowerConfig
    from clozejax.io.find import Files
    from clozejax.io.options import ReadOptions
    from clozejax.io.shares import Share
    from clozejax.model.filling import Blank, Filler
    from clozejax.model.model import Model
    from clozejax.model.proofreading import Finding, Proofread
    from clozejax.model.rescoring import Rescoring
    from clozejax.model.results import Score, Word

# Most of these modules import JAX, which `import clozejax` alone does not wait for.
_NAMES_BY_MODULE = {
    "families.two_tower": "TwoTower make_batch",
    "families.two_tower_words": "TwoTowerConfig",
    "io.find": "Files",
    "io.options": "ReadOptions",
    "io.shares": "Share",
    "model.filling": "Blank Filler",
    "model.model": "Model",
    "model.proofreading": "Finding Proofread",
    "model.rescoring": "Rescoring",
    "model.results": "Score Word",
}

__all__ = [
    "Blank",
    "Files",
    "Filler",
    "Finding",
    "InputError",
    "Model",
    "Proofread",
    "ReadOptions",
    "Rescoring",
    "Score",
    "Share",
    "TwoTower",
    "TwoTowerConfig",
    "Word",
    "config",
    "load",
    "make_batch",
    "train",
]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    if name == "config":
        return importlib.import_module("clozejax.config")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(importlib.import_module(f"clozejax.{module}"), name)
    raise AttributeError(f"module 'clozejax' has no attribute {name!r}")


def load(
    model: str | os.PathLike[str], *, precision: str = "float32", batch_size: int = 32
) -> "Model":
    """Loads any MODEL: a workdir, `WORKDIR@STEP`, a model's folder, or `hf:NAME[@REVISION]`."""
    from clozejax.model.model import Model
    from clozejax.store.locate import open_model
    from clozejax.store.runs import history_of

    return Model(
        open_model(model), precision=precision, batch_size=batch_size, history=history_of(model)
    )


def train(
    config: Any,
    init_from: "str | os.PathLike[str] | Model | None" = None,
    train: Any = None,
    valid: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Model":
    """Trains a model, or resumes the run in `workdir`. Without one, nothing stays on disk.

    `config` is any CONFIG or a `ConfigDict`, and `overrides` sets its keys: `{"train.epochs": 3}`.
    `train` and `valid` are a path, strings or dicts, a DataFrame or a `datasets.Dataset`.
    """
    from clozejax.runs.from_python import trained

    data = {"train": train, "valid": valid}
    with trained(config, init_from, data, workdir, overrides or {}) as folder:
        return load(folder)

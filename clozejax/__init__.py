"""Pretrain and use bidirectional text encoders in JAX."""

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from clozejax.errors import InputError

if TYPE_CHECKING:
    from clozejax import config
    from clozejax.model.model import Model

__all__ = ["InputError", "Model", "config", "load", "train"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """These import JAX, which `import clozejax` alone does not wait for."""
    if name == "config":
        return importlib.import_module("clozejax.config")
    if name == "Model":
        return importlib.import_module("clozejax.model.model").Model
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

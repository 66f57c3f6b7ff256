"""From any MODEL argument to a model."""

import os
from pathlib import Path

from clozejax.errors import InputError
from clozejax.store.runs import RUN_FILE, read_run
from clozejax.store.saved import MODEL_FILE, SavedModel, read_model


def open_model(source: str | os.PathLike[str]) -> SavedModel:
    """Reads a workdir, `WORKDIR@STEP` or an exported folder."""
    name = os.fspath(source)
    folder = Path(name).expanduser()
    if (folder / MODEL_FILE).is_file():
        return read_model(folder)
    if (folder / RUN_FILE).is_file():
        return read_run(folder)
    workdir, _, step = str(folder).rpartition("@")
    if step.isdecimal() and Path(workdir, RUN_FILE).is_file():
        return read_run(Path(workdir), int(step))
    if not folder.exists():
        raise InputError(f"{name}: no such model.")
    raise InputError(f"{name} is not a model: it has no {MODEL_FILE} or {RUN_FILE}.")

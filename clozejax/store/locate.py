"""From any MODEL argument to a model."""

import os

from clozejax.disk.paths import as_path, local_copy
from clozejax.errors import InputError
from clozejax.store.huggingface.hub import download
from clozejax.store.huggingface.reading import read_huggingface
from clozejax.store.runs import RUN_FILE, read_run
from clozejax.store.saved import MODEL_FILE, SavedModel, read_model


def open_model(source: str | os.PathLike[str], weights: bool = True) -> SavedModel:
    """Reads a workdir, `WORKDIR@STEP`, an exported or Hugging Face folder, or `hf:NAME`.

    A Hugging Face model's weights are read in any case, since they say which heads it has.
    """
    name = os.fspath(source)
    if name.startswith("hf:"):
        return read_huggingface(download(name.removeprefix("hf:")), name)
    folder = as_path(name)
    if (folder / MODEL_FILE).is_file():
        return read_model(folder, weights)
    if (folder / RUN_FILE).is_file():
        return read_run(folder, None, weights)
    if (folder / "sweep.json").is_file():
        return read_model(folder / "model", weights)
    if (folder / "config.json").is_file():
        with local_copy(folder) as local:
            return read_huggingface(local, name)
    workdir, _, step = str(folder).rpartition("@")
    if step.isdecimal() and (as_path(workdir) / RUN_FILE).is_file():
        return read_run(as_path(workdir), int(step), weights)
    if not folder.exists():
        raise InputError(f"{name}: no such model. For one on the Hugging Face hub, write hf:NAME.")
    raise InputError(f"{name} is not a model: it has no {MODEL_FILE}, {RUN_FILE} or config.json.")

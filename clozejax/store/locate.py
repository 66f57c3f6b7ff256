"""Finds and opens the model that a MODEL argument names."""

import os

from clozejax.disk.atomic import current
from clozejax.disk.nfs import refresh
from clozejax.disk.ownership import (
    ONNX_RECORD,
    is_run,
    is_sweep,
    json_object,
    read_our_json,
    run_at_step,
)
from clozejax.disk.paths import as_path, local_copy
from clozejax.errors import InputError
from clozejax.migrations import MODEL_VERSION, without_version
from clozejax.store.huggingface.hub import read_hub
from clozejax.store.huggingface.modules_file import MODULES_FILE
from clozejax.store.huggingface.reading import read_huggingface
from clozejax.store.runs import RUN_FILE, read_run
from clozejax.store.saved import MODEL_FILE, SavedModel, has_model, read_json, read_model


def open_model(source: str | os.PathLike[str], weights: bool = True) -> SavedModel:
    """Reads a workdir, `WORKDIR@STEP`, an exported or Hugging Face folder, or `hf:NAME`.

    A Hugging Face model's weights are read in any case, since they say which heads it has.
    """
    name = os.fspath(source)
    if name.startswith("hf:"):
        return read_hub(name.removeprefix("hf:"))
    folder = as_path(name)
    refresh(folder)
    if has_model(folder):
        if folder.name == "model" and read_our_json(folder.parent / RUN_FILE).get("finished"):
            return read_run(folder.parent, None, weights)
        return read_model(folder, weights)
    if is_run(folder):
        return read_run(folder, None, weights)
    if is_sweep(folder):
        return read_model(folder / "model", weights)
    is_huggingface = "format_version" not in json_object(folder / "config.json")
    if is_huggingface and any(
        (current(folder) / x).is_file() for x in ("config.json", MODULES_FILE)
    ):
        with local_copy(current(folder)) as local:
            return read_huggingface(local, name)
    for record in (folder / MODEL_FILE, folder / RUN_FILE, folder / "sweep.json"):
        if record.is_file():
            if "format_version" in (values := read_json(record)):
                without_version(values, MODEL_VERSION, record)
            raise InputError(f"{record} is damaged, or another program's.")
    if at_step := run_at_step(str(folder)):
        return read_run(*at_step, weights)
    if read_our_json(folder / ONNX_RECORD):
        raise InputError(f"{name} is an ONNX export, for onnxruntime. Give the model it came from.")
    if not folder.exists():
        raise InputError(f"{name}: no such model. For one on the Hugging Face hub, write hf:NAME.")
    raise InputError(f"{name} is not a model: it has no {MODEL_FILE}, {RUN_FILE} or config.json.")

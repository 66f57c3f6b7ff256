"""Reads modules.json, in which sentence-transformers lists a model's parts and their folders."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from clozejax.errors import InputError
from clozejax.store.saved import read_json

MODULES_FILE = "modules.json"


class Module(NamedTuple):
    kind: str
    """The name of its class. A class from another package keeps its full dotted name."""
    path: str
    """Its folder, relative to the model's."""


def _module(entry: object, folder: Path) -> Module:
    file = folder / MODULES_FILE
    fields = entry if isinstance(entry, dict) else {}
    kind, path = fields.get("type"), fields.get("path", "")
    if not (isinstance(kind, str) and isinstance(path, str) and path.isprintable()):
        raise InputError(f"{file} does not list modules, each with its type and its path.")
    relative = PurePosixPath(path)
    is_plain = not relative.is_absolute() and ".." not in relative.parts
    if not (is_plain and (folder / relative).resolve().is_relative_to(folder.resolve())):
        raise InputError(f"{file} has the path {path!r}, which leaves the model's folder.")
    is_builtin = kind.startswith("sentence_transformers.")
    return Module(kind.split(".")[-1] if is_builtin else kind, "/".join(relative.parts))


def read_modules(folder: Path) -> list[Module]:
    if (folder / MODULES_FILE).is_file():
        return [_module(entry, folder) for entry in read_json(folder / MODULES_FILE, list)]
    return [Module("Pooling", "1_Pooling")] if (folder / "1_Pooling/config.json").is_file() else []


def encoder_path(folder: Path) -> str:
    """Returns the subfolder that modules.json names for the encoder, such as `0_Transformer`."""
    modules = read_modules(folder)
    return modules[0].path if modules and modules[0].kind == "Transformer" else ""


def encoder_folder(folder: Path) -> Path:
    """Returns the folder with the encoder's config, weights and tokenizer."""
    inner = folder / encoder_path(folder)
    return inner if (inner / "config.json").is_file() else folder

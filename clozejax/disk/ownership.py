"""Tells which files clozejax wrote. We replace or delete only those whose contents prove it."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from clozejax.disk.checksums import file_checksum
from clozejax.disk.json_text import JsonObject
from clozejax.disk.paths import absolute, as_path, files_in, followed, is_remote
from clozejax.errors import InputError

ONNX_RECORD = "export.json"
# The fields that every release has put beside `format_version`.
_REQUIRED_FIELDS = {
    ONNX_RECORD: {"weights", "inputs", "outputs", "differences", "files"},
    "model.json": {"architecture", "layout", "special_tokens", "max_length"},
    "run.json": {"description", "data", "steps", "finished"},
    "sweep.json": {"best", "rates"},
}
_RUN_ENTRY = re.compile(
    r"(run|sweep|config|tokenizer)\.json|metrics\.jsonl|report\.html"
    r"|model|checkpoints|tensorboard|wandb|cache|compiled|damaged-\d+-\w{8}"
)
_PAGE_START = re.compile(
    rb'<!doctype html>\n<meta charset="utf-8">\n(<meta .*\n)+<title>clozejax: '
)


def json_object(path: Path) -> JsonObject:
    """Reads the JSON object in a file. A file that is missing or holds anything else gives `{}`."""
    try:
        values = json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, RecursionError):
        return {}
    return values if isinstance(values, dict) else {}


def read_our_json(path: Path) -> JsonObject:
    """Reads a metadata file such as `model.json`. It gives `{}` unless clozejax wrote the file."""
    values = json_object(path)
    is_ours = (
        type(values.get("format_version")) is int and _REQUIRED_FIELDS[path.name] <= values.keys()
    )
    return values if is_ours else {}


def checksums_of(folder: Path) -> dict[str, str]:
    return {name: file_checksum(folder / name) for name in files_in(folder)}


def unchanged(folder: Path, names: Iterable[str], checksums: object) -> list[str]:
    """Returns those of `names` that nobody has edited or replaced since they got `checksums`.

    A file without a checksum counts as unchanged, since earlier releases stored none.
    """
    stored = checksums if isinstance(checksums, dict) else {}

    def is_changed(name: str) -> bool:
        return (folder / name).is_file() and file_checksum(folder / name) != stored[name]

    return [name for name in names if not (stored.get(name) and is_changed(name))]


def is_run(folder: Path) -> bool:
    return bool(read_our_json(folder / "run.json"))


def run_at_step(name: str) -> tuple[Path, int] | None:
    """Returns the workdir and the step, if the name is `WORKDIR@STEP` and that is a run."""
    workdir, _, step = name.rpartition("@")
    return (as_path(workdir), int(step)) if step.isdecimal() and is_run(as_path(workdir)) else None


def is_sweep(folder: Path) -> bool:
    return bool(read_our_json(folder / "sweep.json"))


def is_workdir(folder: Path) -> bool:
    return is_run(folder) or is_sweep(folder)


def is_run_entry(path: Path) -> bool:
    """Returns whether `path` lies in a workdir, under one of the names that a run writes."""
    return bool(_RUN_ENTRY.fullmatch(path.name)) and is_workdir(path.parent)


def first_bytes(path: Path, count: int = 1024) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def is_page(path: Path) -> bool:
    """Returns whether a file is one of our HTML pages, which start with `report.page.opening`."""
    return path.is_file() and bool(_PAGE_START.match(first_bytes(path)))


def is_program(path: Path) -> bool:
    """Returns whether a file holds a training step, as `plan --program` writes it."""
    return bool(re.match(rb"HloModule jit__update,", first_bytes(path)))


def check_outside_runs(path: Path) -> None:
    """Refuses a path in a run's or a sweep's `model/` or `checkpoints/`, which only they write."""
    for place in (absolute(path), followed(path)):
        parts = place.parts
        # A bucket's path begins with "/", "gs" and the bucket.
        first = 3 if is_remote(place) else 1
        for depth, name in enumerate(parts[first:], first):
            if name in ("model", "checkpoints") and ".." not in parts[depth:]:
                run = place.parents[len(parts) - depth - 1]
                if is_workdir(run):
                    raise InputError(
                        f"{path} would change the {name}/ of the run {run}. Choose another place."
                    )


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses an output that is also one of the inputs."""

    def is_same(other: Path) -> bool:
        if is_remote(path) or is_remote(other):
            return str(path) == str(other)
        return other.exists() and path.samefile(other)

    if path.exists() and any(map(is_same, inputs)):
        raise InputError(f"{path} is also an input. Choose another name for the output.")


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Refuses to replace a file that is not ours, unless it is empty, as `mktemp` leaves one."""
    if path.exists() and not (path.is_file() and (is_ours(path) or not first_bytes(path, 1))):
        raise InputError(
            f"{path} exists, and nothing in it shows that clozejax wrote it. Move it, or choose "
            "another name."
        )

"""Choosing one split's files from a folder that holds several, such as train.csv and test.csv."""

from collections.abc import Sequence
from pathlib import Path

from clozejax.errors import InputError
from clozejax.io.files import Source, find_files, kind_of, listed_in
from clozejax.io.split_names import hints_at_held_out, joined_splits, split_named
from clozejax.io.tables import plain
from clozejax.tasks.classify.documents import path_below, top_folder
from clozejax.tasks.reader import Format, Item, Reading

# For each use, the splits that may serve it, the best first.
_SERVING = {"train": ["train"], "dev": ["dev", "test"], "test": ["test", "dev"]}
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "fold", "usage", "data_type")


def _by_split(paths: list[Path], form: Format, reading: Reading) -> dict[str, list[Path]]:
    """Groups a folder's files by the split that they are named for. Others are under ""."""
    if len(paths) < 2 or not (levels := form.split_levels(paths, reading)):
        return {}
    top = top_folder(paths)
    groups: dict[str, list[Path]] = {}
    names = {path: path_below(path, top)[:levels] for path in paths}
    joined = joined_splits({name for parts in names.values() for name in parts})
    for path in paths:
        splits = (joined.get(name) or split_named(name) for name in names[path])
        groups.setdefault(next(filter(None, splits), ""), []).append(path)
    if top.rpartition("/")[2] == "train" and "train" not in groups:
        return {}  # A name such as driving-test.conll says nothing there.
    # Several files to measure on are in order, unless one of them is for something else.
    is_mixed = "train" in groups or reading.split == "train"
    if reading.split == "dev" and {"dev", "test"} <= groups.keys():
        is_mixed = True
    if groups.keys() == {"train", ""} and reading.split == "train":
        kinds = set(map(kind_of, groups["train"]))
        alike = (name for path in groups[""] if kind_of(path) in kinds for name in names[path])
        return groups if any(map(hints_at_held_out, alike)) else {}
    return groups if is_mixed and len(groups) > 1 and groups.keys() & {"dev", "test"} else {}


def _listed(paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(map(str, paths[:3])) + more


def _chosen(source: Source, groups: dict[str, list[Path]], reading: Reading) -> list[Path]:
    serving = [split for split in _SERVING[reading.split] if split in groups]
    chosen = groups[serving[0]] if serving else []
    kinds = set(map(kind_of, chosen))
    unclear = [path for path in groups.get("", []) if kind_of(path) in kinds]
    if reading.split == "train" and (unclear or not chosen):
        held = groups.get("test") or groups.get("dev") or chosen
        cause = f"{unclear[0].name} is named for none" if unclear else "none is named train"
        raise InputError(
            f"{source} holds several splits, such as {held[0]}, and {cause}. List the files to "
            "train on, with commas, or put them in a folder called train and give that."
        )
    others = sorted({path for paths in groups.values() for path in paths} - set(chosen))
    reading.notes.add(
        f"{source} holds several splits. The {serving[0]} split is {_listed(chosen)}, without "
        f"{_listed(others)}."
    )
    return chosen


def files_of_split(source: Source, form: Format, reading: Reading) -> list[Path]:
    """Finds a source's files. A folder or a glob with several splits gives just `reading.split`.

    A file that the source names by itself is always among them.
    """
    files = find_files(source)
    if reading.legacy or len(files) < 2 or not form.split_levels(files, reading):
        return files
    wanted: set[str] = set()
    for part in listed_in(source):
        paths = find_files(part)
        groups = _by_split(paths, form, reading)
        wanted.update(map(str, _chosen(part, groups, reading) if groups else paths))
    return [path for path in files if str(path) in wanted]


def dev_files(source: Source, form: Format, reading: Reading) -> list[Path]:
    """Finds the dev split that lies beside the training split, in a source's folders and globs."""
    if reading.legacy or not form.split_levels(find_files(source), reading):
        return []
    groups = (_by_split(find_files(part), form, reading) for part in listed_in(source))
    return list(dict.fromkeys(path for group in groups for path in group.get("dev", [])))


def check_one_split(items: Sequence[Item]) -> None:
    """Refuses training examples that a column of their own divides into several splits."""
    for name in items[0].record.fields if items else ():
        if plain(name) not in _SPLIT_COLUMNS:
            continue
        splits = {split_named(str(item.record.fields.get(name))) for item in items}
        if "train" in splits and splits & {"dev", "test"}:
            raise InputError(
                f"{items[0].record.where}: the column {name!r} divides the rows into splits. Save "
                "each split as a file of its own or, to train on them all, remove the column."
            )

"""Choosing one split's files from a folder that holds several, such as train.csv and test.csv."""

import itertools
from collections.abc import Sequence

from clozejax.errors import InputError
from clozejax.io.find import entries_of, find_sources
from clozejax.io.record import column_key
from clozejax.io.source import Data, Source
from clozejax.io.split_names import hints_at_held_out, joined_splits, split_named
from clozejax.tasks.reader import AnyReader, Example

# For each use, the splits that may serve it, the best first.
_SERVING = {"train": ["train"], "dev": ["dev", "test"], "test": ["test", "dev"]}
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "fold", "usage", "data_type")


def common_folder(sources: Sequence[Source]) -> str:
    levels = zip(*(source.name.split("/")[:-1] for source in sources), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) or "."


def path_below(source: Source, folder: str) -> list[str]:
    """Returns the names that lead from the `common_folder` down to a file."""
    return source.name.removeprefix(f"{folder}/").split("/")


def _extension(source: Source) -> str:
    return source.file.extension if source.file else ""


def _by_split(sources: list[Source], reader: AnyReader) -> dict[str, list[Source]]:
    """Groups a folder's files by the split that they are named for, if one must be chosen.

    Files that are named for none are under "".
    """
    if len(sources) < 2 or not (levels := reader.split_levels(sources)):
        return {}
    top = common_folder(sources)
    groups: dict[str, list[Source]] = {}
    names = {source: path_below(source, top)[:levels] for source in sources}
    joined = joined_splits({name for parts in names.values() for name in parts})
    for source in sources:
        splits = (joined.get(name) or split_named(name) for name in names[source])
        groups.setdefault(next(filter(None, splits), ""), []).append(source)
    if top.rpartition("/")[2] == "train" and "train" not in groups:
        return {}  # A name such as driving-test.conll says nothing there.
    if groups.keys() == {"train", ""} and reader.split == "train":
        extensions = set(map(_extension, groups["train"]))
        alike = (name for x in groups[""] if _extension(x) in extensions for name in names[x])
        return groups if any(map(hints_at_held_out, alike)) else {}
    # Several files to measure on are in order, unless one of them is for something else.
    is_mixed = "train" in groups or reader.split == "train"
    if reader.split == "dev" and {"dev", "test"} <= groups.keys():
        is_mixed = True
    return groups if is_mixed and len(groups) > 1 and groups.keys() & {"dev", "test"} else {}


def _listed(sources: Sequence[Source]) -> str:
    more = f" and {len(sources) - 3:,} more" if len(sources) > 3 else ""
    return ", ".join(map(str, sources[:3])) + more


def _choose(data: Data, groups: dict[str, list[Source]], reader: AnyReader) -> list[Source]:
    serving = [split for split in _SERVING[reader.split] if split in groups]
    chosen = groups[serving[0]] if serving else []
    extensions = set(map(_extension, chosen))
    unclear = [source for source in groups.get("", []) if _extension(source) in extensions]
    if reader.split == "train" and (unclear or not chosen):
        held_out = groups.get("test") or groups.get("dev") or chosen
        cause = "none is named train"
        if unclear:
            cause = f"{unclear[0].name.rpartition('/')[2]} is named for none"
        raise InputError(
            f"{data} holds several splits, such as {held_out[0]}, and {cause}. List the files to "
            "train on, with commas, or put them in a folder called train and give that."
        )
    others = sorted({x for group in groups.values() for x in group} - set(chosen), key=str)
    reader.notes.add(
        f"{data} holds several splits. The {serving[0]} split is {_listed(chosen)}, without "
        f"{_listed(others)}."
    )
    return chosen


def sources_of_split(data: Data, sources: list[Source], reader: AnyReader) -> list[Source]:
    """Keeps, of the `sources` that were found for `data`, those of `reader.split`.

    Only a folder or a glob is chosen from. A file that `data` names by itself always stays.
    """
    if reader.legacy or len(sources) < 2 or not reader.split_levels(sources):
        return sources
    wanted: set[str] = set()
    for entry in entries_of(data):
        groups = _by_split(in_entry := find_sources(entry), reader)
        wanted.update(map(str, _choose(entry, groups, reader) if groups else in_entry))
    return [source for source in sources if source.name in wanted]


def dev_sources(data: Data, reader: AnyReader) -> list[Source]:
    """Finds the dev split that lies beside the training split, in the data's folders and globs."""
    if reader.legacy or not reader.split_levels(find_sources(data)):
        return []
    by_entry = (_by_split(find_sources(entry), reader) for entry in entries_of(data))
    return list(dict.fromkeys(source for groups in by_entry for source in groups.get("dev", [])))


def check_one_split(examples: Sequence[Example]) -> None:
    """Refuses training examples that a column of their own divides into several splits."""
    for name in examples[0].record.fields:
        if column_key(name) not in _SPLIT_COLUMNS:
            continue
        splits = {split_named(str(example.record.fields.get(name))) for example in examples}
        if "train" in splits and splits & {"dev", "test"}:
            raise InputError(
                f"{examples[0].record.where}: the column {name!r} divides the rows into splits. "
                "Save each split as a file of its own or, to train on them all, remove the column."
            )

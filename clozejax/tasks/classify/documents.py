"""Labelled texts in files without fields: fastText's lines, and a folder for each class."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clozejax.errors import InputError
from clozejax.io.files import check_text, first_lines, open_text
from clozejax.io.records import Record, container_of, has_fields, read_records
from clozejax.retrieval.collection import SPLIT_NAME
from clozejax.tasks.reader import Reading

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?: ,)?(?:\s+|$)")
_FASTTEXT_START = re.compile(r"__label__[^\s,]+,?\s")
# IMDb's folder of reviews without a label.
_UNLABELLED = ("unsup", "unlabelled", "unlabeled")


def is_fasttext(path: Path, reading: Reading) -> bool:
    if reading.kind or (kind := container_of(path)) not in ("", "csv", "tsv"):
        return False
    top = first_lines(path, 20, reading.encoding)
    if kind:  # Its name says that it is a table, so each line must say otherwise.
        return bool(top) and not reading.named.text and all(map(_FASTTEXT_START.match, top))
    return any(map(_FASTTEXT_LABEL.search, top))


def fasttext_records(path: Path, field: str, reading: Reading) -> Iterator[Record]:
    reading.notes.add(f"{path} is read as fastText's lines, with labels after __label__.")
    for line in read_records(path, [field], reading.encoding, "lines"):
        text = line.fields[field]
        labels = _FASTTEXT_LABEL.findall(text)
        if text.strip() or not reading.labelled:
            label = labels if len(labels) > 1 else "".join(labels)
            fields = {field: _FASTTEXT_LABEL.sub("", text).strip(), "label": label}
            yield Record(fields, line.where)


def top_folder(paths: Sequence[Path]) -> str:
    levels = zip(*(str(path.parent).split("/") for path in paths), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) or "."


def path_below(path: Path, top: str) -> list[str]:
    """Gives the names that lead from `top_folder` down to a file."""
    return str(path).removeprefix(f"{top}/").split("/")


def in_class_folders(paths: Sequence[Path]) -> list[Path]:
    """The files that lie in two or more folders side by side, if all are plain texts."""
    if len(paths) < 2 or not all(hasattr(path, "parent") for path in paths):
        return []
    top = top_folder(paths)
    inner = [path for path in paths if str(path.parent) != top]
    plain = len({path.parent for path in inner}) > 1 and not has_fields(inner[0])
    return inner if plain else []


def class_folder_records(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    inner = in_class_folders(paths)
    if len(splits := sorted({str(path.parent.parent) for path in inner})) > 1:
        raise InputError(
            f"There are folders of classes in {splits[0]} and in {splits[1]}. Give one of them "
            "as data.train, and another as data.valid."
        )
    if all(SPLIT_NAME.fullmatch(path.parent.name.lower()) for path in inner):
        raise InputError(
            f"The folders in {splits[0]} are splits, not classes. Give one of them as data.train, "
            "with a folder for each class in it, or a table with a text and a label in each row."
        )
    reading.notes.add("Each file is one text, and the name of its folder is its label.")
    reading.notes.keep(paths, set(inner).__contains__, "are files outside the classes' folders")
    for path in inner:
        with open_text(path, reading.encoding) as file:
            text = check_text(file.read(), str(path)).strip()
        label = None if path.parent.name in _UNLABELLED else path.parent.name
        yield Record({"text": text, "label": label}, str(path))

"""Labelled texts in a folder for each class, where each file is one text."""

import posixpath
from collections.abc import Iterator, Sequence

from clozejax.errors import InputError
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.source import Source
from clozejax.retrieval.collection import SPLIT_NAME
from clozejax.tasks.splits import common_folder

# IMDb has a folder of reviews without a label.
_UNLABELLED = ("unsup", "unlabelled", "unlabeled")


def _folder_of(source: Source) -> str:
    return posixpath.dirname(source.name) or "."


def in_class_folders(sources: Sequence[Source]) -> list[Source]:
    """Returns the files below the common folder, if those lie in two or more folders."""
    if len(sources) < 2 or not all(source.file for source in sources):
        return []
    top = common_folder(sources)
    inner = [source for source in sources if _folder_of(source) != top]
    return inner if len(set(map(_folder_of, inner))) > 1 else []


def class_folder_records(sources: Sequence[Source], options: ReadOptions) -> Iterator[Record]:
    inner = in_class_folders(sources)
    parents, classes = zip(*(posixpath.split(_folder_of(source)) for source in inner), strict=True)
    if len(splits := sorted({parent or "." for parent in parents})) > 1:
        raise InputError(
            f"There are folders of classes in {splits[0]} and in {splits[1]}. Give one of them "
            "as data.train, and another as data.valid."
        )
    if all(SPLIT_NAME.fullmatch(name.lower()) for name in classes):
        raise InputError(
            f"The folders in {splits[0]} are splits, not classes. Give one of them as data.train, "
            "with a folder for each class in it, or a table with a text and a label in each row."
        )
    options.notes.add("Each file is one text, and the name of its folder is its label.")
    options.notes.keep(sources, set(inner).__contains__, "are files outside the classes' folders")
    for source, name in zip(inner, classes, strict=True):
        text = check_text("".join(source.lines(options.encoding)), source.name).strip()
        yield Record({"text": text, "label": None if name in _UNLABELLED else name}, source.name)

"""Texts or pairs with a label or a number, from any table, GLUE's among them."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.files import first_lines
from clozejax.io.records import Record, all_fields, container_of
from clozejax.io.split_names import split_named
from clozejax.io.tables import plain
from clozejax.tasks.classify import documents
from clozejax.tasks.classify.checks import check_classes, check_texts
from clozejax.tasks.classify.labels import flag_columns, join_label_columns, settle_labels
from clozejax.tasks.classify.labels import several_labels as several_labels
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import NO_LABEL, with_labels, with_rejections
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.reader import (
    EVERY_LEVEL,
    Columns,
    Format,
    Item,
    Parts,
    Reading,
    by_file,
    each_file,
)

# A record is read by the first of these that it has.
LAYOUTS = [
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
    *((name,) for name in ("text", "sentence", "review", "content", "tweet", "comment", "message")),
    ("comment_text",),
]
LABEL_COLUMNS = (
    *("label", "labels", "gold_label", "is_duplicate", "quality", "class", "category"),
    *("sentiment", "target", "score", "rating", "cats", "accept"),
)
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@functools.lru_cache(16)
def _layouts(reading: Reading) -> list[tuple[str, ...]]:
    named, saved = reading.named, reading.columns
    layouts = [tuple(filter(None, (saved.text, saved.pair)))] * bool(saved.text) + LAYOUTS
    if named.text or named.pair:
        firsts = reading.names("text", *(layout[0] for layout in LAYOUTS))
        layouts = [(a, b) for a in firsts for b in reading.names("pair", "text_pair") if a != b]
        layouts += [(named.text,)] * (not named.pair)
    return [layout for layout in layouts if saved.texts in (0, len(layout))]


@functools.lru_cache(64)
def _columns(fields: tuple[str, ...], reading: Reading) -> Columns | None:
    record = Record(dict.fromkeys(fields), "")
    for layout in _layouts(reading):
        if all(found := [record.find([name]) or "" for name in layout]):
            label = record.find(reading.names("label", *LABEL_COLUMNS)) or ""
            return Columns(found[0], "".join(found[1:]), label, len(found))
    return None


def _kind(path: Path, firsts: Sequence[str], reading: Reading) -> str:
    """A file whose name says nothing is a table if it must be one, or has a header with tabs."""
    if kind := reading.kind or container_of(path):
        return kind
    cells = "".join(first_lines(path, 1, reading.encoding)).replace('"', "").split("\t")
    is_named = firsts[0].isdecimal() or set(map(plain, cells)) & set(map(plain, firsts))
    return "tsv" if reading.labelled or (len(cells) > 1 and is_named) else "lines"


def rows(path: Path, reading: Reading, firsts: Sequence[str] = ()) -> Iterator[Record]:
    """`firsts` are the names that the first text's column may have, if not the usual ones."""
    firsts = firsts or [layout[0] for layout in _layouts(reading)] or ["text"]
    if documents.is_fasttext(path, reading):
        return documents.fasttext_records(path, firsts[0], reading)
    return reading.records(path, firsts, _kind(path, firsts, reading))


def _class_in(record: Record, column: str) -> str:
    key = label_key(record.fields[column])
    if re.fullmatch(r"-?[0-9]*\.[0-9]{2,}(e-[0-9]+)?|-?0\.[0-9]", key):
        raise InputError(f"{record.where}: {key} is a measurement, not a class.")
    return key


def number_in(record: Record, column: str) -> float:
    value = record.fields[column]
    return number(int(value) if isinstance(value, bool) else value, record.where)


def _check_flag_columns(records: list[Record], column: str, reading: Reading) -> None:
    """Refuses to take one of several columns of flags for the label, unless it is called that."""
    flags = flag_columns(records)
    if reading.legacy or reading.names("label") or column not in flags or len(flags) < 3:
        return
    way_out = f"If each label has a column, list them in data.label_column: {','.join(flags)}."
    if "label" not in plain(column):
        raise InputError(
            f"{records[0].where}: any of {flags} could be the label. Name one with --label-column, "
            f"or with --config.data.label_column for training. {way_out}"
        )
    reading.notes.add(f"Only {column!r} is the label. {way_out}")


def _has_label_column(records: list[Record], reading: Reading) -> list[Record]:
    """Blank labels are left for `settle_labels`."""
    columns, names = all_fields(records), reading.names("label", *LABEL_COLUMNS)
    if not (column := columns.find(names)):
        _item(records[0], dataclasses.replace(reading, labelled=False))
        flags = flag_columns(records)
        listed = f" If each label has a column, list them: {','.join(flags)}." * (len(flags) > 1)
        raise InputError(
            f"{columns.where}: has no field {names[0]!r}, only {list(columns.fields)}. Name "
            f"another with --label-column, or with --config.data.label_column for training.{listed}"
        )
    _check_flag_columns(records, column, reading)
    check_one_label_column(records, LABEL_COLUMNS, reading, _class_in)
    return reading.notes.keep(records, lambda record: record.find([column]), NO_LABEL)


def by_class(paths: Sequence[Path], reading: Reading) -> bool:
    inner = [] if reading.kind or reading.named.text else documents.in_class_folders(paths)
    if not inner or not reading.labelled or documents.is_fasttext(inner[0], reading):
        return False
    firsts = [layout[0] for layout in LAYOUTS]
    return _kind(inner[0], firsts, dataclasses.replace(reading, labelled=False)) == "lines"


def split_levels(paths: Sequence[Path], reading: Reading) -> int:
    """A class's folder or one of its texts may be called `test`, and is no split for that."""
    if not by_class(paths, reading):
        return EVERY_LEVEL
    top = documents.top_folder(paths)
    above = {name for path in paths for name in documents.path_below(path, top)[:-2][:1]}
    return int("train" in map(split_named, above))


def _records(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    if by_class(paths, reading):
        yield from documents.class_folder_records(paths, reading)
        return
    for path in paths:
        found = rows(path, reading)
        yield from with_classes(list(found), reading) if reading.labelled else found


def with_classes(records: list[Record], reading: Reading) -> list[Record]:
    if records := with_rejections(records, reading):
        records = _has_label_column(list(join_label_columns(records, reading)), reading)
    return reading.notes.keep(records, is_no_header, "repeat the header")


def is_no_header(record: Record) -> bool:
    """A joined file keeps its headers through pandas, into JSON or a DataFrame."""
    return len(record.fields) < 2 or any(name != cell for name, cell in record.fields.items())


def _parts(paths: Sequence[Path], reading: Reading) -> Parts:
    if by_class(paths, reading):
        return {documents.top_folder(paths): list(paths)}
    return by_file(paths, reading)


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is the columns that it was found in."""
    columns = _columns(tuple(record.fields), reading)
    if reading.columns.texts == 1 and (record.fields.get("text_pair") or reading.named.pair):
        raise InputError(f"{record.where}: is a pair, but this model was trained on single texts.")
    if columns is None:
        layouts = (
            sorted(_layouts(reading), key=len) if not reading.named.pair else _layouts(reading)
        )
        wanted = " and ".join(map(repr, [*layouts, ("text", "text_pair")][0]))
        raise InputError(
            f"{record.where}: has no {wanted}, only {list(record.fields)}. Name the columns with "
            "--text-column and --pair-column, or with --config.data.text_column and "
            "--config.data.pair_column for training."
        )
    texts = tuple(record.text(name) for name in (columns.text, columns.pair) if name)
    gold = None
    if reading.labelled:
        gold = record.get(columns.label or reading.names("label", "label")[0])
    return Item(record, texts, gold, columns)


def number(value: Any, where: str) -> float:
    text = str(value).strip().replace("−", "-")
    found = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    if not math.isfinite(found):
        raise InputError(
            f"{where}: expected a plain number, such as 1234.5 or 1234,5, found {value!r:.40}."
        )
    return found


def _numeric_records(path: Path, reading: Reading) -> Iterator[Record]:
    found = rows(path, reading)
    if not reading.labelled:
        return found
    records = list(found)
    check_one_label_column(records, LABEL_COLUMNS, reading, number_in)
    return unambiguous(path, with_labels(records, reading, *LABEL_COLUMNS), reading)


def unambiguous(path: Path, records: list[Record], reading: Reading) -> Iterator[Record]:
    """Refuses a file in which `1,234` or `1.234` could be a thousand or one."""
    marks: dict[str, tuple[str, str]] = {}
    decimal, hundreds = set(), False
    for record in records:
        yield record
        gold = _item(record, reading).gold
        hundreds |= bool(re.fullmatch(r"\s*-?[1-9][0-9]{2}\s*", str(gold)))
        for mark in {".", ","} & set(gold if isinstance(gold, str) else ""):
            marks.setdefault(mark, (record.where, gold))
            decimal |= set() if _GROUPED.fullmatch(gold.strip()) else {mark}
    hundreds &= container_of(path) != "xlsx"  # A spreadsheet's numbers have a point.
    unclear = {",": "," not in decimal or "." in marks, ".": "." not in decimal and hundreds}
    for where, value in (marks[mark] for mark in marks if unclear[mark]):
        raise InputError(
            f"{where}: it is not clear whether {value!r} has decimals or thousands. Write the "
            "column with no separators, and with a decimal point as in 950.0."
        )


def _numeric_item(record: Record, reading: Reading) -> Item:
    item = _item(record, reading)
    if reading.labelled:
        return dataclasses.replace(item, gold=number(item.gold, record.where))
    return item


def _shown(item: Item) -> dict[str, Any]:
    return dict(zip(("text", "text_pair"), item.texts, strict=False)) | {"label": item.gold}


def _check(items: Sequence[Item], reading: Reading) -> None:
    check_texts(items, reading)
    check_classes(items, reading)


LABELS = Format(_records, _item, _shown, _parts, settle_labels, _check, split_levels=split_levels)
NUMBERS = Format(
    each_file(_numeric_records), _numeric_item, _shown, check=check_texts, has_labels=False
)

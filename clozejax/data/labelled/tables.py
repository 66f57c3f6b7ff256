"""Texts or pairs with a label or a number, from CSV, TSV or JSON Lines, GLUE's among them."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clozejax.data.labelled.items import Columns, Format, Item, Label, Reading, as_label, each_file
from clozejax.data.records import Record, read_records
from clozejax.errors import InputError

# A record is read by the first of these that it has.
_LAYOUTS = [
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
    *((name,) for name in ("text", "sentence", "review", "content", "tweet", "comment", "message")),
]
_LABELS = (
    *("label", "labels", "gold_label", "is_duplicate", "quality", "class", "category"),
    *("sentiment", "target", "score", "rating"),
)
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@functools.lru_cache(16)
def _layouts(reading: Reading) -> list[tuple[str, ...]]:
    named, saved = reading.named, reading.columns
    layouts = [tuple(filter(None, (saved.text, saved.pair)))] * bool(saved.text) + _LAYOUTS
    if named.text or named.pair:
        firsts = reading.names("text", *(layout[0] for layout in _LAYOUTS))
        layouts = [(a, b) for a in firsts for b in reading.names("pair", "text_pair") if a != b]
        layouts += [(named.text,)] * (not named.pair)
    return [layout for layout in layouts if saved.texts in (0, len(layout))]


@functools.lru_cache(64)
def _columns(fields: tuple[str, ...], reading: Reading) -> Columns | None:
    record = Record(dict.fromkeys(fields), "")
    for layout in _layouts(reading):
        if all(found := [record.find([name]) or "" for name in layout]):
            label = record.find(reading.names("label", *_LABELS)) or ""
            return Columns(found[0], "".join(found[1:]), label, len(found))
    return None


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    firsts = [layout[0] for layout in _layouts(reading)] or ["text"]
    return read_records(path, firsts, reading.encoding, reading.kind)


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is the columns that it was found in."""
    columns = _columns(tuple(record.fields), reading)
    if reading.columns.texts == 1 and (record.fields.get("text_pair") or reading.named.pair):
        raise InputError(f"{record.where}: is a pair, but this model was trained on single texts.")
    if columns is None:
        wanted = " and ".join(map(repr, [*_layouts(reading), ("text", "text_pair")][0]))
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


def several_labels(value: Any, where: str) -> list[Label]:
    """A list, or a cell in which commas, semicolons or bars part the labels. It may be empty."""
    if isinstance(value, str):
        listed = re.fullmatch(r"\s*\[(.*)\]\s*", value)  # As pandas writes a list.
        parts = _LISTED.findall(listed[1]) if listed else [[x] for x in re.split("[,;|]", value)]
        value = [label for label in map("".join, parts) if label.strip()]
    return [as_label(part, where) for part in (value if isinstance(value, list) else [value])]


def _number(value: Any, where: str) -> float:
    text = str(value).strip().replace("−", "-")
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{where}: expected a plain number, such as 1234.5 or 1234,5, found {value!r:.40}."
        )
    return number


def _numeric_records(path: Path, reading: Reading) -> Iterator[Record]:
    """Refuses a file in which `1,234` or `1.234` could be a thousand or one."""
    marks: dict[str, tuple[str, str]] = {}
    decimal, hundreds = set(), False
    for record in _records(path, reading):
        yield record
        gold = _item(record, reading).gold
        hundreds |= bool(re.fullmatch(r"\s*-?[1-9][0-9]{2}\s*", str(gold)))
        for mark in {".", ","} & set(gold if isinstance(gold, str) else ""):
            marks.setdefault(mark, (record.where, gold))
            decimal |= set() if _GROUPED.fullmatch(gold.strip()) else {mark}
    unclear = {",": "," not in decimal or "." in marks, ".": "." not in decimal and hundreds}
    for where, value in (marks[mark] for mark in marks if unclear[mark]):
        raise InputError(
            f"{where}: it is not clear whether {value!r} has decimals or thousands. Write the "
            "column with no separators, and with a decimal point as in 950.0."
        )


def _numeric_item(record: Record, reading: Reading) -> Item:
    item = _item(record, reading)
    if reading.labelled:
        return dataclasses.replace(item, gold=_number(item.gold, record.where))
    return item


LABELS = Format(each_file(_records), _item)
NUMBERS = Format(each_file(_numeric_records), _numeric_item)

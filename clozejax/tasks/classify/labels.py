"""A classifier's labels, from the many ways of writing them to a name or a list of names."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, spelt, whole
from clozejax.io.records import Record, all_fields
from clozejax.tasks.labels.filters import NO_LABEL, REFUSED, Rejected, are_names, by_name, names_of
from clozejax.tasks.labels.spellings import label_key, looks_missing, respellings, spelling_key
from clozejax.tasks.reader import Item, Label, Reading, as_label

_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")
# Two with a comma may be a decimal number, and `0;1` may list the labels 0 and 1.
_BARE_FLAGS = re.compile(r"[01]([ ,;|]+[01]){2,}|[01] [01]")
_BRACKETED = re.compile(r"\s*(\[[^':]*\]|\{[^':]*\})\s*")
_FLAGS = dict.fromkeys(["1", "true", "yes", "y", "x"], 1)
_FLAGS |= dict.fromkeys(["0", "false", "no", "n"], 0)
_ON_AND_OFF = ({"1", "0", "true", "false"}, {"1", "-1"}, {"yes", "no"})


def several_labels(value: Any, where: str) -> list[Label]:
    """A list, or a cell in which commas, semicolons or bars part the labels. It may be empty."""
    if isinstance(value, str):
        listed = re.fullmatch(r"\s*\[(.*)\]\s*", value)
        parts = _LISTED.findall(listed[1]) if listed else [[x] for x in re.split("[,;|]", value)]
        value = [label for label in map("".join, parts) if label.strip()]
    return [as_label(part, where) for part in (value if isinstance(value, list) else [value])]


def _flag(cell: Any) -> int | None:
    return _FLAGS.get(spelling_key(cell))


def flag_columns(records: Sequence[Record]) -> list[str]:
    """The columns that hold nothing but yes and no."""
    sample = records[:100]
    cells = {name: [x.fields.get(name) for x in sample] for name in all_fields(sample).fields}
    flags = {name: {_flag(x) for x in own if not is_blank(x)} for name, own in cells.items()}
    return [name for name, own in flags.items() if own and None not in own]


def join_label_columns(records: list[Record], reading: Reading) -> Iterator[Record]:
    """If the label's column is a list of columns, each record gets one field with their flags."""
    listed, fields = "".join(reading.names("label")), all_fields(records)
    columns = tuple(name.strip() for name in listed.split(","))
    is_there = reading.named.label or all(fields.find([name]) for name in columns)
    if len(columns) < 2 or fields.find([listed]) or not is_there:
        yield from records
        return
    for name in columns:
        fields.get(name)
    found = tuple(fields.find([name]) or "" for name in columns)
    rows = [[record.fields.get(name) for name in found] for record in records]
    blank_is_none = reading.legacy and not any(_flag(cell) == 0 for row in rows for cell in row)
    for record, row in zip(records, rows, strict=True):
        flags: Any = [0 if is_blank(cell) else _flag(cell) for cell in row]
        if all(whole(cell) == -1 or (is_blank(cell) and not blank_is_none) for cell in row):
            flags = None
        elif None in flags:
            at = flags.index(None)
            raise InputError(f"{record.where}: {found[at]!r} must be 0 or 1, not {row[at]!r:.40}.")
        joined = {**record.fields, listed: flags}
        yield dataclasses.replace(record, fields=joined, classes={listed: columns})


def _with_names(
    items: Sequence[Item], keys: set[str], reading: Reading
) -> Iterator[tuple[Item, tuple[str, ...]]]:
    """Each item with its `names`, and those again if its labels are numbers of them."""
    for (column, _), run in itertools.groupby(items, lambda x: (x.detail.label, x.record.classes)):
        own = list(run)
        names = names_of(own[0].record, column, reading)
        numbered = () if are_names(keys, own[0].record, column, names) else names
        yield from ((dataclasses.replace(x, names=names) if names else x, numbered) for x in own)


def _unlabelled(keys: set[str], item: Item, reading: Reading) -> set[str]:
    """Which of `-1` and `-` mean "no label" here, and are not a pole such as 1 or `+` is."""
    names, others = names_of(item.record, item.detail.label, reading), keys - {"-1", "-"}
    is_scale = others <= {"0", "1"} or any(re.match("-[0-9]", key) for key in others)
    absent = {
        "-1": item.detail.label in item.record.classes
        or not is_scale
        or ("0" in keys and bool(reading.known or reading.columns.labels))
        or ("0" in keys and len(names) not in (0, len(keys))),
        "-": "+" not in keys and (len(others) > 1 or bool(names or reading.known)),
    }
    own = set(map(label_key, (*names, *reading.known)))
    return {key for key in keys & absent.keys() if absent[key]} - own


def _one_label(items: list[Item], reading: Reading) -> Iterator[Item]:
    keys = {label_key(as_label(item.gold, item.record.where)) for item in items}
    absent = _unlabelled(keys, items[0], reading)
    for key in sorted(absent):
        reading.notes.add(f"The label {key} means no label. If it is one, list it in data.labels.")
    if absent:
        items = reading.notes.keep(items, lambda item: label_key(item.gold) not in absent, NO_LABEL)
    for item, numbered in _with_names(items, keys - absent, reading):
        gold = by_name(item.gold, numbered, item.record.where)
        yield item if gold is item.gold else dataclasses.replace(item, gold=gold)


def _are_flags(rows: Sequence[list[Label]], keys: set[str]) -> bool:
    """Lists of the labels 0 and 1 would differ in length, and repeat neither."""
    if not any({key.casefold() for key in keys} <= pair for pair in _ON_AND_OFF):
        return False
    return all(len(row) > 1 for row in rows) or any(len(set(row)) < len(row) for row in rows)


def _flagged(item: Item, row: list[Label], width: int, reading: Reading) -> Item:
    names = item.names
    if not names:
        names = tuple(map(str, range(width)))
        reading.notes.add(f"Labels are flags, named 0 to {width - 1}. data.labels can name them.")
    if len(row) != len(names):
        raise InputError(
            f"{item.record.where}: has {len(row)} flags, for {len(names)} labels. Each row needs "
            "a 0 or a 1 for every label, and data.labels, if set, a name for each."
        )
    gold = [name for name, flag in zip(names, row, strict=True) if _flag(flag)]
    return dataclasses.replace(item, gold=gold, names=names)


def _listed(item: Item, value: Any) -> list[Label]:
    where = item.record.where
    if isinstance(value, dict) and None not in map(_flag, value.values()):
        value = [name for name, flag in value.items() if _flag(flag)]
    labels = [] if is_blank(value) else several_labels(value, where)
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise InputError(f"{where}: expected labels, or a 0 or 1 for each, found {value!r:.40}.")
    return labels


def _is_filler(row: list[Label]) -> bool:
    """Such as [-1, -1, -1] or [-100, -100], which stands for flags that nobody has set."""
    return len(row) > 1 and len(set(row)) == 1 and (whole(row[0]) or 0) < 0


def _check_lists(items: list[Item], rows: list[list[Label]], reading: Reading) -> None:
    lengths = collections.Counter(map(len, rows))
    repeating = [at for at, row in enumerate(rows) if len(set(row)) < len(row)]
    if len(lengths) == 1 and 2 * len(repeating) > len(rows):
        raise InputError(
            f"{items[repeating[0]].record.where}: {rows[repeating[0]]!s:.40} has a place for each "
            "label, so every such list must hold only 0s and 1s. Or list the labels' names."
        )
    if lengths.keys() == {0, 1}:
        reading.notes.warn(
            f"{lengths[0]:,} row(s) say that no label applies, and all others have one. Leave "
            "blank the rows that have not been labelled yet."
        )


def _several(items: list[Item], values: list[Any], reading: Reading) -> Iterator[Item]:
    rows = list(map(_listed, items, values))
    if any(whole(label) == 0 for row in rows for label in row):
        pairs = list(zip(items, rows, strict=True))
        pairs = reading.notes.keep(pairs, lambda pair: not _is_filler(pair[1]), NO_LABEL)
        items, rows = [item for item, _ in pairs], [row for _, row in pairs]
    keys = {label_key(label) for row in rows for label in row}
    if are_flags := _are_flags(rows, keys):
        reading.notes.add("A text's labels are a row of 0s and 1s, with a place for each label.")
    else:
        _check_lists(items, rows, reading)
    for (item, numbered), row in zip(_with_names(items, keys, reading), rows, strict=True):
        if are_flags:
            yield _flagged(item, row, len(rows[0]), reading)
        else:
            gold = [by_name(label, numbered, item.record.where) for label in row]
            yield dataclasses.replace(item, gold=gold)


def _value(cell: Any, known: set[str]) -> Any:
    if not isinstance(cell, str) or cell in known:
        return cell
    return re.findall("[01]", cell) if _BARE_FLAGS.fullmatch(cell.strip()) else spelt(cell)


def _unquoted_lists(values: list[Any], known: set[str]) -> list[Any]:
    """Spark writes `[news, sport]` and PostgreSQL `{news,sport}`. `[a]` alone may be a name."""
    left = {x for x in values if isinstance(x, str) and x.strip()}
    if left & known or not any("," in x for x in left) or not all(map(_BRACKETED.fullmatch, left)):
        return values
    lists = {x: [name.strip(' "') for name in x.strip()[1:-1].split(",")] for x in left}
    return [lists.get(x, x) if isinstance(x, str) else x for x in values]


def _yes_or_no(items: list[Item], reading: Reading) -> list[Item] | None:
    """Gives two classes, X and `not X`, if the annotations all accept or reject one label X."""
    golds = [item.gold for item in items]
    if any(isinstance(spelt(x), list | dict) for x in golds) or len(set(map(label_key, golds))) > 1:
        return None
    label = str(as_label(golds[0], items[0].record.where))
    names = (label,) if reading.multi_label else (f"not {label}", label)
    if reading.known and set(names) != set(map(str, reading.known)):
        return None
    reading.notes.add(f"The annotations say yes or no to {label!r}: a rejected one is a no.")
    no, yes = ([], [label]) if reading.multi_label else (names[0], label)
    answers = (no if isinstance(item.record, Rejected) else yes for item in items)
    pairs = zip(items, answers, strict=True)
    return [dataclasses.replace(item, gold=gold, names=names) for item, gold in pairs]


def _is_unlabelled(item: Item, reading: Reading) -> bool:
    """Tells whether a cell is blank, or has a mark such as N/A that the listed labels lack."""
    if is_blank(item.gold) or not looks_missing(item.gold):
        return is_blank(item.gold)
    names = names_of(item.record, item.detail.label, reading)
    return bool(names) and spelling_key(item.gold) not in map(spelling_key, names)


def _respelt(items: list[Item], reading: Reading) -> list[Item]:
    """Gives each label one spelling, where there is no doubt which."""
    rows = [item.gold if isinstance(item.gold, list) else [item.gold] for item in items]
    listed = (items and items[0].names) or reading.known
    if not (changes := respellings(itertools.chain.from_iterable(rows), listed)):
        return items
    for key, label in changes.items():
        reading.notes.add(f"The label {key!a} is read as {label!a}.")
    rows = [[changes.get(label_key(label), label) for label in row] for row in rows]
    return [
        dataclasses.replace(item, gold=row if isinstance(item.gold, list) else row[0])
        for item, row in zip(items, rows, strict=True)
    ]


def _parsed(items: list[Item], reading: Reading) -> list[Item]:
    """Reads each cell as a label or, for all of them alike, as a list of labels."""
    known = set(map(str, reading.known))
    values = _unquoted_lists([_value(item.gold, known) for item in items], known)
    has_lists = any(isinstance(value, list | dict) for value in values)
    if reading.legacy and (has_lists or not reading.multi_label):
        # Its other blanks, among cells such as `news;sport`, said that no label applies.
        pairs = list(zip(items, values, strict=True))
        pairs = reading.notes.keep(pairs, lambda pair: not is_blank(pair[1]), NO_LABEL)
        items, values = [item for item, _ in pairs], [value for _, value in pairs]
    if not items:
        return []
    if has_lists and any(value is not item.gold for item, value in zip(items, values, strict=True)):
        reading.notes.add(f"The cells of {items[0].detail.label!r} are read as lists of labels.")
    several = has_lists or reading.multi_label
    return list(_several(items, values, reading) if several else _one_label(items, reading))


def settle_labels(items: list[Item], reading: Reading) -> list[Item]:
    """Drops the unlabelled items, and makes the others' `gold` a label or a list of labels."""
    if reading.legacy:
        return _parsed(items, reading)
    items = reading.notes.keep(items, lambda item: not _is_unlabelled(item, reading), NO_LABEL)
    if any(isinstance(item.record, Rejected) for item in items):
        if answers := _yes_or_no(items, reading):
            return answers
        reading.notes.add("Annotations whose 'answer' is 'reject' or 'ignore' are not read.")
        items = reading.notes.keep(items, lambda x: not isinstance(x.record, Rejected), REFUSED)
    return _respelt(_parsed(items, reading), reading)

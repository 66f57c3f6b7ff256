"""A classifier's labels, from the many ways of writing them to a name or a list of names.

An example arrives here with its cell as its `label`.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, parse_cell, whole_number
from clozejax.tasks.classify.example import C, ClassExample
from clozejax.tasks.classify.flags import are_flags, as_flag
from clozejax.tasks.labels.filters import NO_LABEL, NOT_ACCEPTED, NOT_ACCEPTED_NOTE, Rejected
from clozejax.tasks.labels.numbered import are_names, label_names, named_label
from clozejax.tasks.labels.spellings import looks_missing, respellings, spelling_key
from clozejax.tasks.labels.vocabulary import as_label, label_key
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.settings import Label

_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")
# Two with a comma may be a decimal number, and `0;1` may list the labels 0 and 1.
_BARE_FLAGS = re.compile(r"[01]([ ,;|]+[01]){2,}|[01] [01]")
_BRACKETED = re.compile(r"\s*(\[[^':]*\]|\{[^':]*\})\s*")


def several_labels(value: object, where: str) -> list[Label]:
    """Reads a list, or a cell with commas, semicolons or bars between labels. It may be empty."""
    if isinstance(value, str):
        if listed := re.fullmatch(r"\s*\[(.*)\]\s*", value):
            parts = list(map("".join, _LISTED.findall(listed[1])))
        else:
            parts = re.split("[,;|]", value)
        value = list(filter(str.strip, parts))
    return [as_label(part, where) for part in (value if isinstance(value, list) else [value])]


def _with_names(
    examples: Sequence[C], keys: set[str], reader: AnyReader
) -> Iterator[tuple[C, tuple[str, ...]]]:
    """Yields each example with its `label_names` set, and those again if labels index them."""
    runs = itertools.groupby(examples, lambda x: (x.columns.label, x.record.classes))
    for (column, _), (first, *others) in runs:
        names = label_names(first.record, column, reader)
        indexed = () if are_names(keys, first.record, column, names) else names
        for example in (first, *others):
            yield dataclasses.replace(example, label_names=names) if names else example, indexed


def _marks_of_no_label(keys: set[str], first: ClassExample, reader: AnyReader) -> set[str]:
    """Returns which of `-1` and `-` mean "no label" here, and are not the opposite of 1 or `+`."""
    names, known = label_names(first.record, first.columns.label, reader), reader.known_labels
    others = keys - {"-1", "-"}
    is_scale = others <= {"0", "1"} or any(re.match("-[0-9]", key) for key in others)
    means_none = {
        "-1": first.columns.label in first.record.classes
        or not is_scale
        or ("0" in keys and bool(known or reader.columns.labels))
        or ("0" in keys and len(names) not in (0, len(keys))),
        "-": "+" not in keys and (len(others) > 1 or bool(names or known)),
    }
    listed = set(map(label_key, (*names, *known)))
    return {key for key in keys & means_none.keys() if means_none[key]} - listed


def _with_one_label(examples: list[C], reader: AnyReader) -> Iterator[C]:
    keys = {label_key(as_label(example.label, example.record.where)) for example in examples}
    if marks := _marks_of_no_label(keys, examples[0], reader):
        for key in sorted(marks):
            reader.notes.add(
                f"The label {key} means no label. If it is one, list it in data.labels."
            )
        examples = reader.notes.keep(examples, lambda x: label_key(x.label) not in marks, NO_LABEL)
    for example, names in _with_names(examples, keys - marks, reader):
        label = named_label(example.label, names, example.record.where)
        yield example if label is example.label else example.with_label(label)


def _from_flags(example: C, flags: list[Label], width: int, reader: AnyReader) -> C:
    names = example.label_names
    if not names:
        names = tuple(map(str, range(width)))
        reader.notes.add(f"Labels are flags, named 0 to {width - 1}. data.labels can name them.")
    if len(flags) != len(names):
        raise InputError(
            f"{example.record.where}: has {len(flags)} flags, for {len(names)} labels. Each row "
            "needs a 0 or a 1 for every label, and data.labels, if set, a name for each."
        )
    labels: list[Label] = [name for name, flag in zip(names, flags, strict=True) if as_flag(flag)]
    return example.with_label(labels, label_names=names)


def _as_list(example: ClassExample, value: object) -> list[Label]:
    where = example.record.where
    if isinstance(value, dict) and None not in map(as_flag, value.values()):
        value = [name for name, flag in value.items() if as_flag(flag)]
    labels = [] if is_blank(value) else several_labels(value, where)
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise InputError(f"{where}: expected labels, or a 0 or 1 for each, found {value!r:.40}.")
    return labels


def _is_filler(row: list[Label]) -> bool:
    """Recognises a list such as [-1, -1, -1], which stands for flags that nobody has set."""
    return len(row) > 1 and len(set(row)) == 1 and (whole_number(row[0]) or 0) < 0


def _check_lists(examples: list[C], rows: list[list[Label]], reader: AnyReader) -> None:
    lengths = collections.Counter(map(len, rows))
    repeating = [at for at, row in enumerate(rows) if len(set(row)) < len(row)]
    if len(lengths) == 1 and 2 * len(repeating) > len(rows):
        raise InputError(
            f"{examples[repeating[0]].record.where}: {rows[repeating[0]]!s:.40} has a place for "
            "each label, so every such list must hold only 0s and 1s. Or list the labels' names."
        )
    if lengths.keys() == {0, 1}:
        reader.notes.warn(
            f"{lengths[0]:,} row(s) say that no label applies, and all others have one. Leave "
            "blank the rows that have not been labelled yet."
        )


def _with_several_labels(examples: list[C], values: list[Any], reader: AnyReader) -> Iterator[C]:
    rows = list(map(_as_list, examples, values))
    if any(whole_number(label) == 0 for row in rows for label in row):
        pairs = list(zip(examples, rows, strict=True))
        pairs = reader.notes.keep(pairs, lambda pair: not _is_filler(pair[1]), NO_LABEL)
        examples, rows = [example for example, _ in pairs], [row for _, row in pairs]
    keys = {label_key(label) for row in rows for label in row}
    if has_flags := are_flags(rows, keys):
        reader.notes.add("A text's labels are a row of 0s and 1s, with a place for each label.")
    else:
        _check_lists(examples, rows, reader)
    for (example, names), row in zip(_with_names(examples, keys, reader), rows, strict=True):
        if has_flags:
            yield _from_flags(example, row, len(rows[0]), reader)
        else:
            yield example.with_label([named_label(x, names, example.record.where) for x in row])


def _parse(cell: object, known: set[str]) -> object:
    if not isinstance(cell, str) or cell in known:
        return cell
    return re.findall("[01]", cell) if _BARE_FLAGS.fullmatch(cell.strip()) else parse_cell(cell)


def _parse_unquoted_lists(values: list[Any], known: set[str]) -> list[Any]:
    """Reads Spark's `[news, sport]` and PostgreSQL's `{news,sport}`. `[a]` alone may be a name."""
    texts = {value for value in values if isinstance(value, str) and value.strip()}
    has_commas = any("," in text for text in texts)
    if texts & known or not has_commas or not all(map(_BRACKETED.fullmatch, texts)):
        return values
    lists = {text: [name.strip(' "') for name in text.strip()[1:-1].split(",")] for text in texts}
    return [lists.get(value, value) if isinstance(value, str) else value for value in values]


def _parse_cells(examples: list[C], reader: AnyReader) -> list[C]:
    """Reads each cell as a label or, for all of them alike, as a list of labels."""
    known = set(map(str, reader.known_labels))
    values = _parse_unquoted_lists([_parse(example.label, known) for example in examples], known)
    has_lists = any(isinstance(value, list | dict) for value in values)
    pairs = list(zip(examples, values, strict=True))
    if reader.legacy and (has_lists or not reader.multi_label):
        # Its other blanks, among cells such as `news;sport`, said that no label applies.
        pairs = reader.notes.keep(pairs, lambda pair: not is_blank(pair[1]), NO_LABEL)
        examples, values = [example for example, _ in pairs], [value for _, value in pairs]
    if not examples:
        return []
    if has_lists and any(value is not example.label for example, value in pairs):
        reader.notes.add(f"The cells of {examples[0].columns.label!r} are read as lists of labels.")
    if has_lists or reader.multi_label:
        return list(_with_several_labels(examples, values, reader))
    return list(_with_one_label(examples, reader))


def _as_yes_or_no(examples: list[C], reader: AnyReader) -> list[C] | None:
    """Makes two classes, X and `not X`, if the annotations all accept or reject one label X."""
    cells = [example.label for example in examples]
    has_lists = any(isinstance(parse_cell(cell), list | dict) for cell in cells)
    if has_lists or len(set(map(label_key, cells))) > 1:
        return None
    label = str(as_label(cells[0], examples[0].record.where))
    names = (label,) if reader.multi_label else (f"not {label}", label)
    if reader.known_labels and set(names) != set(map(str, reader.known_labels)):
        return None
    reader.notes.add(f"The annotations say yes or no to {label!r}: a rejected one is a no.")
    no: Any
    yes: Any
    no, yes = ([], [label]) if reader.multi_label else (names[0], label)
    return [
        example.with_label(no if isinstance(example.record, Rejected) else yes, label_names=names)
        for example in examples
    ]


def _has_label(example: ClassExample, reader: AnyReader) -> bool:
    """Returns false for a blank cell, and for a mark such as N/A that the listed labels lack."""
    if is_blank(example.label) or not looks_missing(example.label):
        return not is_blank(example.label)
    names = label_names(example.record, example.columns.label, reader)
    return not names or spelling_key(example.label) in map(spelling_key, names)


def _with_one_spelling(examples: list[C], reader: AnyReader) -> list[C]:
    """Gives each label one spelling, where there is no doubt which."""
    listed = (examples and examples[0].label_names) or reader.known_labels
    changes = respellings((label for example in examples for label in example.labels), listed)
    for key, label in changes.items():
        reader.notes.add(f"The label {key!a} is read as {label!a}.")

    def respelt(example: C) -> C:
        labels = [changes.get(label_key(label), label) for label in example.labels]
        return example.with_label(labels if isinstance(example.label, list) else labels[0])

    return list(map(respelt, examples)) if changes else examples


def resolve_labels(examples: list[C], reader: AnyReader) -> list[C]:
    """Drops the unlabelled examples, and gives the others a label or a list of labels."""
    if reader.legacy:
        return _parse_cells(examples, reader)
    notes = reader.notes
    examples = notes.keep(examples, lambda example: _has_label(example, reader), NO_LABEL)
    if any(isinstance(example.record, Rejected) for example in examples):
        if answers := _as_yes_or_no(examples, reader):
            return answers
        notes.add(NOT_ACCEPTED_NOTE)
        examples = notes.keep(examples, lambda x: not isinstance(x.record, Rejected), NOT_ACCEPTED)
    return _with_one_spelling(_parse_cells(examples, reader), reader)

"""Signs that a classifier's labels were not read as they were meant, whatever the file's format."""

import collections
import re
from collections.abc import Mapping, Sequence

from clozejax.errors import InputError
from clozejax.io.options import ReadOptions
from clozejax.io.record import column_key
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.labels.spellings import alike, looks_missing, spelling_key
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.text_reader import FEW_EXAMPLES, is_prose

_ByLabel = Mapping[str, Sequence[ClassExample]]
"""The examples of each label, by its key."""


def check_classes(examples: Sequence[ClassExample], options: ReadOptions) -> None:
    first, by_label = examples[0], collections.defaultdict(list)
    for example in examples:
        for label in example.labels:
            by_label[label_key(label)].append(example)
    several, names = isinstance(first.label, list), first.label_names
    column = f"{first.record.where}: the column {first.columns.label!r}"
    way_out = f"Check data.label_column. The columns are {list(first.record.fields)}."
    if len(by_label) < (1 if several else 2):
        raise InputError(
            f"{column} holds {len(by_label)} distinct label(s), {list(by_label)}, so there is "
            f"nothing to tell apart. {way_out}"
        )
    if names:
        if stray := by_label.keys() - set(map(label_key, names)):
            raise InputError(f"The label {min(stray)!r} is not in data.labels: {names}.")
        if unseen := [name for name in names if label_key(name) not in by_label]:
            options.notes.warn(f"No example has the label(s) {unseen!s:.200}.")
    elif len(examples) >= FEW_EXAMPLES and len(by_label) > 0.8 * len(examples) and not several:
        raise InputError(
            f"{column} holds {len(by_label):,} distinct labels in {len(examples):,} examples, so "
            "it hardly names classes. For numbers, use finetune:regress; if they are classes, list "
            f"them in data.labels. {way_out}"
        )
    elif not options.legacy:
        _check_headers(examples, by_label)
        if not several:
            _check_lists(by_label)
        _check_spellings(by_label)


def _check_headers(examples: Sequence[ClassExample], by_label: _ByLabel) -> None:
    """Refuses a class whose only examples seem to be a table's header."""
    column = examples[0].columns.label
    for key, members in by_label.items():
        if column.isdecimal():
            is_alone = len(members) == 1 and members[0] is examples[0]
            is_header = is_alone and len(examples) >= FEW_EXAMPLES
        else:
            has_prose = any(is_prose(member.texts[0]) for member in members)
            is_header = column_key(key) == column_key(column) and not has_prose
        if is_header:
            raise InputError(
                f"{members[0].record.where}: may be a header, or an example of the class {key!r}. "
                "Remove the row or, if that is a class, list the classes in data.labels."
            )


def _split(key: str, separators: str) -> tuple[str, ...]:
    return tuple(sorted(spelling_key(part) for part in re.split(separators, key) if part.strip()))


def _check_lists(by_label: _ByLabel) -> None:
    """Refuses single labels such as `news;sport` whose parts recur as if each were a label."""
    lists = {key: parts for key in by_label if len(parts := _split(key, "[;|,#]")) > 1}
    singles = {spelling_key(key) for key in by_label if key not in lists}
    are_few = len(singles.union(*lists.values())) <= len(by_label)
    doubtful = [key for key, parts in lists.items() if are_few or singles.intersection(parts)]
    first_with: dict[tuple[str, ...], str] = {}
    for key in by_label:
        earlier = first_with.setdefault(parts := _split(key, r"[;|,#/+&]"), key)
        if len(parts) > 1 and spelling_key(earlier) != spelling_key(key):
            doubtful.append(key)
    if doubtful:
        raise InputError(
            f"{by_label[doubtful[0]][0].record.where}: {doubtful[0]!r} may be one label or a list "
            "of labels. For lists, separate the labels with ; and set task.multi_label=true. If "
            "each cell is one class, list the classes in data.labels."
        )


def _check_spellings(by_label: _ByLabel) -> None:
    """Refuses labels that may be spellings of one label, and marks that may mean no label."""
    groups, missing = alike(by_label), list(filter(looks_missing, by_label))
    doubts = [f"{' and '.join(map(ascii, group))} may be one label" for group in groups[:5]]
    doubts += [f"{key!r} may mean no label" for key in missing]
    if doubts:
        where = by_label[groups[0][1] if groups else missing[0]][0].record.where
        raise InputError(
            f"{where}: {'; '.join(doubts)}. Correct the cells, or list the classes in data.labels. "
            "What it lists stays apart, other spellings are read as the listed ones, and a mark "
            "such as N/A that it lacks is no label."
        )

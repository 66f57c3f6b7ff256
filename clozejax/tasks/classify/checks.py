"""Signs that training data was not read as it was meant, whatever the file's form."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

from clozejax.errors import InputError
from clozejax.io.cells import spelt
from clozejax.io.records import Record
from clozejax.io.tables import plain
from clozejax.tasks.labels.spellings import alike, label_key, looks_missing, spelling_key
from clozejax.tasks.reader import Item, Reading, input_key
from clozejax.tasks.tag.conll import LANGUAGE, TAGS
from clozejax.tasks.tag.tags import chunk_spelling

_FEW_EXAMPLES = 10
_TEXT_COLUMN = re.compile(r"(hypothesis|premise|question|sentence|text|passage)[ _]?\w?", re.I)
_NUMBER = re.compile(r"[-+]?[0-9][-0-9.,]*")

_ByLabel = Mapping[str, Sequence[Item]]
"""The examples of each label, by its key."""


def _columns(record: Record) -> str:
    return f"The columns are {list(record.fields)}."


def _is_prose(cell: object) -> bool:
    """Chinese, Japanese and Thai have no spaces."""
    return isinstance(cell, str) and (
        " " in cell or len(cell.encode(errors="replace")) > 2 * len(cell) > 8
    )


def check_texts(items: Sequence[Item], reading: Reading) -> None:
    """Of a classifier or a regression."""
    first, columns, notes = items[0].record, items[0].detail, reading.notes
    if len(items) >= _FEW_EXAMPLES and all(_NUMBER.fullmatch(x.texts[0].strip()) for x in items):
        raise InputError(
            f"{first.where}: every text in the column {columns.text!r} is a number. Check "
            f"data.text_column. {_columns(first)}"
        )
    if not (reading.legacy or any(text.strip() for item in items for text in item.texts)):
        raise InputError(
            f"{first.where}: every text in the column {columns.text!r} is empty. Check "
            f"data.text_column. {_columns(first)}"
        )
    if empty := sum(not item.texts[0].strip() for item in items):
        notes.warn(f"{empty:,} example(s) have an empty text.")
    sample = [item.record.fields for item in items[:100]]
    for name in [] if columns.pair else first.fields:
        prose = {x for fields in sample if _is_prose(x := fields.get(name))}
        is_usual = _TEXT_COLUMN.fullmatch(name)
        if name not in (columns.text, columns.label) and (is_usual or 2 * len(prose) > len(sample)):
            notes.warn(
                f"The column {name!r} is not read. If it is the second text of a pair, name it in "
                "data.pair_column."
            )


def check_classes(items: Sequence[Item], reading: Reading) -> None:
    first, column, several = items[0], items[0].detail.label, isinstance(items[0].gold, list)
    labelled = collections.defaultdict(list)
    for item in items:
        for label in item.gold if several else [item.gold]:
            labelled[label_key(label)].append(item)
    way_out = f"Check data.label_column. {_columns(first.record)}"
    if len(labelled) < 2 - several:
        raise InputError(
            f"{first.record.where}: the column {column!r} holds {len(labelled)} distinct label(s), "
            f"{list(labelled)}, so there is nothing to tell apart. {way_out}"
        )
    if first.names:
        if stray := labelled.keys() - set(map(label_key, first.names)):
            raise InputError(f"The label {min(stray)!r} is not in data.labels: {first.names}.")
        if unseen := [name for name in first.names if label_key(name) not in labelled]:
            reading.notes.warn(f"No example has the label(s) {unseen!s:.200}.")
    elif len(items) >= _FEW_EXAMPLES and len(labelled) > 0.8 * len(items) and not several:
        raise InputError(
            f"{first.record.where}: the column {column!r} holds {len(labelled):,} distinct labels "
            f"in {len(items):,} examples, so it hardly names classes. For numbers, use "
            f"finetune:regress; if they are classes, list them in data.labels. {way_out}"
        )
    elif not reading.legacy:
        _check_headers(items, labelled)
        if not several:
            _check_lists(labelled)
        _check_spellings(labelled)


def _check_headers(items: Sequence[Item], labelled: _ByLabel) -> None:
    """Refuses a class whose only examples seem to be a table's header."""
    column = items[0].detail.label
    for key, examples in labelled.items():
        if column.isdecimal():
            is_alone = len(examples) == 1 and examples[0] is items[0]
            is_header = is_alone and len(items) >= _FEW_EXAMPLES
        else:
            is_header = plain(key) == plain(column) and not any(
                _is_prose(item.texts[0]) for item in examples
            )
        if is_header:
            raise InputError(
                f"{examples[0].record.where}: may be a header, or an example of the class {key!r}. "
                "Remove the row or, if that is a class, list the classes in data.labels."
            )


def _parts(key: str, separators: str) -> list[str]:
    return sorted(spelling_key(part) for part in re.split(separators, key) if part.strip())


def _check_lists(labelled: _ByLabel) -> None:
    """Refuses single labels such as `news;sport` whose parts recur as if each were a label."""
    lists = {key: parts for key in labelled if len(parts := _parts(key, "[;|,#]")) > 1}
    singles = {spelling_key(key) for key in labelled if key not in lists}
    are_few = len(singles.union(*lists.values())) <= len(labelled)
    doubtful = [key for key, parts in lists.items() if are_few or singles.intersection(parts)]
    first: dict[tuple[str, ...], str] = {}
    for key in labelled:
        earlier = first.setdefault(tuple(_parts(key, r"[;|,#/+&]")), key)
        if len(_parts(key, r"[;|,#/+&]")) > 1 and spelling_key(earlier) != spelling_key(key):
            doubtful.append(key)
    if doubtful:
        raise InputError(
            f"{labelled[doubtful[0]][0].record.where}: {doubtful[0]!r} may be one label or a list "
            "of labels. For lists, separate the labels with ; and set task.multi_label=true. If "
            "each cell is one class, list the classes in data.labels."
        )


def _check_spellings(labelled: _ByLabel) -> None:
    """Refuses labels that may be spellings of one label, and marks that may mean no label."""
    groups, missing = alike(labelled), list(filter(looks_missing, labelled))
    doubts = [f"{' and '.join(map(ascii, group))} may be one label" for group in groups[:5]]
    doubts += [f"{key!r} may mean no label" for key in missing]
    if doubts:
        where = labelled[groups[0][1] if groups else missing[0]][0].record.where
        raise InputError(
            f"{where}: {'; '.join(doubts)}. Correct the cells, or list the classes in data.labels. "
            "What it lists stays apart, other spellings are read as the listed ones, and a mark "
            "such as N/A that it lacks is no label."
        )


def _check_tag_spellings(items: Sequence[Item], tags: set[str], reading: Reading) -> None:
    """Refuses tags, or types of entities, that differ only in their spelling."""
    usual = chunk_spelling(tags)

    def kind(tag: str) -> str:
        return usual[tag][2:] if tag in usual else tag

    listed = {kind(name) for name in items[0].names}
    for group in alike(sorted(set(map(kind, tags)))):
        if not listed.issuperset(group):
            item = next(x for x in items if group[1] in map(kind, map(label_key, x.gold)))
            raise InputError(
                f"{item.record.where}: {' and '.join(map(ascii, group))} may be one label. Correct "
                "the tags or, to keep them apart, list each spelling in data.labels."
            )


def check_tags(items: Sequence[Item], reading: Reading) -> None:
    words = {word for item in items for word in item.texts}
    tags = {label_key(tag) for item in items for tag in item.gold}
    where = items[0].record.where
    way_out = "Give the columns in data.text_column and data.label_column: in CoNLL, from 1."
    if all(map(_NUMBER.fullmatch, words)) and not reading.named.text:
        raise InputError(f"{where}: every word is a number. {way_out}")
    if len(words) > 1 and all(map(LANGUAGE.match, words)):
        raise InputError(f"{where}: each word has a language before it, as in en:Oslo. Remove it.")
    cells = [pair for item in items[:10] for pair in zip(item.texts, item.gold, strict=True)][:99]
    if 2 * sum(0 < a.count(" ") == str(b).count(" ") for a, b in cells) > len(cells):
        raise InputError(
            f"{where}: each line holds a whole sentence and its tags. Put a header above them: "
            "`text`, a tab, `tags`."
        )
    if stray := sorted(tags - usual.keys() if (usual := chunk_spelling(tags)) else []):
        reading.notes.warn(f"Tags with no prefix are read as entities too: {stray!s:.200}.")
    if "O" in tags and not usual:
        reading.notes.warn(
            "No tag has a prefix such as B- or I-, so words in a row with one tag are one entity. "
            "To tell neighbours apart, write B-PER and I-PER."
        )
    all_differ = len(words) == sum(len(item.texts) for item in items) >= 5 * _FEW_EXAMPLES
    if all_differ and not (reading.named.text or reading.legacy):
        raise InputError(f"{where}: no word comes twice. Are {items[0].texts[:3]} ids? {way_out}")
    if len(given := [name for name in items[0].record.fields if name in TAGS]) > 1:
        read = items[0].record.find(reading.names("label", *TAGS))
        reading.notes.add(f"Of {given}, {read!r} is read. data.label_column chooses another.")
    has_lists = any(isinstance(spelt(cell), list) for cell in items[0].record.fields.values())
    if (len(items) >= _FEW_EXAMPLES or not has_lists) and all(
        len(item.texts) == 1 for item in items
    ):
        raise InputError(
            f"{where}: every sentence has one word. If each row is a word, add a column "
            "`sentence_id` that says which sentence it is in."
        )
    if all(len(set(x.texts)) == 1 for x in items) and all(len(x.texts) > 2 for x in items[:2]):
        raise InputError(f"{where}: each sentence only repeats one word, like an id. {way_out}")
    if len(tags) < 2:
        raise InputError(
            f"{where}: there is only {len(tags)} distinct tag, {list(tags)}. {way_out}"
        )
    if len(tags) > max(len(words), 4) and not reading.named.label:
        raise InputError(
            f"{where}: there are {len(tags):,} distinct tags but only {len(words):,} distinct "
            f"words, such as {items[0].texts[:3]}, so the columns seem to be mixed up. {way_out}"
        )
    if not reading.legacy:
        _check_tag_spellings(items, tags, reading)


def check_apart(train: Iterable[Item], valid: Sequence[Item], reading: Reading) -> None:
    seen = {input_key(*item.texts) for item in train}
    if shared := sum(input_key(*item.texts) in seen for item in valid):
        reading.notes.warn(
            f"{shared:,} of {len(valid):,} validation examples are also in the training data, "
            "which flatters their score."
        )

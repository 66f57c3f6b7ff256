"""What an embedding learns from: pairs with any negatives, graded pairs, or texts in classes."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank, spelt, whole
from clozejax.io.records import Record, all_fields
from clozejax.io.tables import plain
from clozejax.retrieval.collection import is_judged, one_split
from clozejax.tasks.classify import reader as tables
from clozejax.tasks.embed import grades
from clozejax.tasks.labels.columns import check_one_label_column
from clozejax.tasks.labels.filters import accepted, with_labels
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.rank import reader as candidates
from clozejax.tasks.reader import Columns, Format, Item, Parts, Reading, strings

_ASKING = ("query", "question")
_ANSWERS = ("positive", "pos", "document", "passage", "answer", "context", "text")
_LAYOUTS = [(a, b) for a in ("anchor", *_ASKING) for b in _ANSWERS] + tables.LAYOUTS
_NEGATIVE = re.compile(r"(hard[_ ]?)?neg(ative)?s?[_ ]?[0-9]*", re.IGNORECASE)
_GRADES = ("score", "label", "similarity", "relevance", "gold_label", "is_duplicate", "quality")
_LATER_GRADES = ("labels", "scores")
"""Those that `legacy` reading does not know."""
# They share a row with their anchor, and attention costs its length squared.
_MOST_NEGATIVES = 7
_FORMS = {"pairs": "a pair", "grades": "a graded pair", "classes": "a text with a class"}


def text_key(text: str) -> str:
    """The same for duplicates."""
    return " ".join(text.casefold().split())


def form_of(items: Sequence[Item]) -> str:
    """Which of the three all these labelled items are."""
    forms = [
        "classes" if len(x.texts) == 1 else "pairs" if x.gold is None else "grades" for x in items
    ]
    for item, form in zip(items, forms, strict=True):
        if form != forms[0]:
            raise InputError(
                f"{item.record.where}: is {_FORMS[form]}, but {items[0].record.where} is "
                f"{_FORMS[forms[0]]}. Use one kind at a time."
            )
    return forms[0]


def asks(item: Item) -> bool:
    """Whether its first text is a query, and the others are documents."""
    columns = item.detail
    return bool(columns.pair) and (not columns.label or plain(columns.text) in _ASKING)


@functools.lru_cache(64)
def _columns(fields: tuple[str, ...], reading: Reading) -> Columns | None:
    """`pair` lists the positive's column and then the negatives', with commas."""
    record, named, saved = Record(dict.fromkeys(fields), ""), reading.named, reading.columns
    # A model that learnt from classes is still asked about pairs.
    own = [(saved.text, saved.pair or "text_pair"), (saved.text, saved.pair)] * bool(saved.text)
    layouts = own + [(*x, "")[:2] for x in _LAYOUTS]
    if named.text and named.label not in ("", grades.NO_GRADES):
        layouts = [("", "text_pair"), ("", "")]
    for first, second in layouts:
        first, second = named.text or first, named.pair or second
        others = [second] if record.find([second]) else list(filter(None, second.split(",")))
        found = [record.find([name.strip()]) or "" for name in (first, *others)]
        if not all(found) or len(set(found)) < len(found):
            continue
        if not others:
            label = record.find(reading.names("label", *tables.LABEL_COLUMNS)) or ""
            return Columns(found[0], "", label, 1)
        found += [
            name for name in fields if name not in found and _NEGATIVE.fullmatch(name.strip())
        ]
        usual = _GRADES if reading.legacy else _GRADES + _LATER_GRADES
        grade = record.find(reading.names("label", *usual)) if len(found) == 2 else ""
        grade = named.label or grade or ("" if reading.labelled else saved.label)
        if grade == grades.NO_GRADES and not record.find([grade]):
            grade = ""
        return Columns(found[0], ",".join(found[1 : 2 if grade else None]), grade, 2)
    return None


def _columns_in(record: Record, reading: Reading) -> Columns:
    columns = _columns(tuple(record.fields), reading)
    if columns is None or (reading.labelled and not (columns.pair or columns.label)):
        raise InputError(
            f"{record.where}: has the fields {list(record.fields)}, and embeddings learn from "
            "`anchor` and `positive`, with any `negative`; `text`, `text_pair` and `score`; or "
            "`text` and `label`. Name others with --text-column, --pair-column and "
            "--label-column, or with --config.data.text_column and so on for training."
        )
    return columns


def _answers(record: Record, columns: Columns) -> list[str]:
    return [columns.pair] if columns.pair in record.fields else columns.pair.split(",")


def _cell(record: Record, name: str) -> list[str]:
    """Its texts: one, a list, or none if it is blank."""
    value = spelt(record.fields.get(name))
    if isinstance(value, list) and all(isinstance(x, str) for x in value):
        return list(filter(str.strip, strings(record, name)))
    return [] if is_blank(record.fields.get(name)) else [record.text(name)]


def _pairs(records: list[Record], columns: Columns, reading: Reading) -> Iterator[Record]:
    """One for each of a record's positives."""
    positive = _answers(all_fields(records), columns)[0]
    for record in records:
        if not (_cell(record, columns.text) and (own := _cell(record, positive))):
            reading.notes.skip("have a blank anchor or positive")
            continue
        for text in own:
            yield dataclasses.replace(record, fields={**record.fields, positive: text})


def _graded(
    path: Path, records: list[Record], columns: Columns, reading: Reading
) -> Iterator[Record]:
    is_entailment = plain(columns.text) == "premise" or plain(columns.label) == "gold_label"
    if is_entailment and not reading.named.label:
        raise InputError(
            f"{records[0].where}: labels of entailment are not grades. Make each premise an "
            "`anchor`, with an entailment as its `positive` and a contradiction as `negative`."
        )
    records = list(grades.one_pair_each(records, columns))
    check_one_label_column(records, _GRADES + _LATER_GRADES, reading, tables.number_in)
    own = dataclasses.replace(reading, named=columns, columns=Columns())
    return tables.unambiguous(path, with_labels(records, own), own)


def _records(paths: Sequence[Path], reading: Reading) -> Iterator[Record]:
    if is_judged(paths, reading):
        yield from candidates.relevant_pairs(paths, reading)
        return
    if tables.by_class(paths, reading):
        yield from tables.LABELS.records(paths, reading)
        return
    firsts = reading.names("text", *dict.fromkeys(["text", *(layout[0] for layout in _LAYOUTS)]))
    for path in paths:
        rows = tables.rows(path, reading, firsts)
        if not reading.labelled:
            yield from rows
        elif records := list(filter(tables.is_no_header, rows)):
            columns = _columns_in(all_fields(records), reading)
            if not columns.pair:
                # The label's column is looked for again, which refuses a choice of two.
                text = dataclasses.replace(columns, label=reading.columns.label)
                yield from tables.with_classes(records, dataclasses.replace(reading, columns=text))
            elif columns.label:
                yield from _graded(path, records, columns, reading)
            else:
                records = accepted(records, reading)
                grades.check_ungraded(records, columns, reading)
                yield from _pairs(records, columns, reading)


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is the columns that it was found in."""
    columns = _columns_in(record, reading)
    texts, is_labelled = [record.text(columns.text)], columns.label and reading.labelled
    gold: Any = record.get(columns.label) if is_labelled else None
    if columns.pair:
        positive, *others = _answers(record, columns)
        negatives = [text for name in others for text in _cell(record, name)]
        if negatives[_MOST_NEGATIVES:]:
            reading.notes.warn(f"Only an example's first {_MOST_NEGATIVES} negatives are used.")
        texts += [record.text(positive), *negatives[:_MOST_NEGATIVES]]
        if is_labelled:
            gold = tables.number(int(gold) if isinstance(gold, bool) else gold, record.where)
    return Item(record, tuple(texts), gold, columns)


def _settle(items: list[Item], reading: Reading) -> list[Item]:
    form = form_of(items)
    if form == "grades" and len({item.gold for item in items}) == 1 and items[0].gold > 0:
        reading.notes.add("All pairs have the same grade, so they are taken as positives.")
        return [dataclasses.replace(item, gold=None) for item in items]
    if form == "classes":
        items = tables.LABELS.settle(items, reading)
        if items and isinstance(items[0].gold, list):
            raise InputError(f"{items[0].record.where}: a text must have one class, not a list.")
        if reading.legacy and items and not items[0].names:
            items = [dataclasses.replace(item, gold=_legacy_class(item.gold)) for item in items]
    return items


def _legacy_class(label: Any) -> str:
    """Under reader version 1, `01`, `1` and `true` were one class, which sorted as `1`."""
    return label_key(label) if whole(label) is None else str(whole(label))


def _check(items: Sequence[Item], reading: Reading) -> None:
    form = form_of(items)
    (tables.LABELS if form == "classes" else tables.NUMBERS).check(items, reading)
    if form == "grades" and len({item.gold for item in items}) < 2:
        raise InputError(f"Every pair has the grade {items[0].gold:g}, so none is more alike.")
    if form == "classes" and len({item.gold for item in items}) == len(items):
        raise InputError("No class has two texts, so there is nothing to bring together.")


def _shown(item: Item) -> dict[str, Any]:
    first, *others = item.texts
    if not others:
        return {"text": first, "label": item.gold}
    if item.gold is not None:
        return {"text": first, "text_pair": others[0], "score": item.gold}
    negatives = {"negative": others[1:] if others[2:] else others[1]} if others[1:] else {}
    return {"anchor": first, "positive": others[0]} | negatives


def _parts(paths: Sequence[Path], reading: Reading) -> Parts:
    if is_judged(paths, reading):
        return {", ".join(map(str, one_split(paths, reading))): list(paths)}
    return tables.LABELS.parts(paths, reading)


def _split_levels(paths: Sequence[Path], reading: Reading) -> int:
    return 0 if is_judged(paths, reading) else tables.split_levels(paths, reading)


RELATED = Format(_records, _item, _shown, _parts, _settle, _check, split_levels=_split_levels)

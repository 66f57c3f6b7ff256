"""Signs that a tagger's training data was not read as it was meant, whatever the file's format."""

from collections.abc import Sequence

from clozejax.errors import InputError
from clozejax.io.cells import parse_cell
from clozejax.tasks.labels.spellings import alike
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.tag.conll_columns import LANGUAGE
from clozejax.tasks.tag.example import TAG_COLUMNS, TagExample
from clozejax.tasks.tag.schemes import usual_spellings
from clozejax.tasks.text_reader import FEW_EXAMPLES, NUMBER

_WAY_OUT = "Give the columns in data.text_column and data.label_column: in CoNLL, from 1."


def check_tags(examples: Sequence[TagExample], reader: AnyReader) -> None:
    words = {word for example in examples for word in example.texts}
    tags = {label_key(tag) for example in examples for tag in example.tags}
    first, notes = examples[0], reader.notes
    _check_words(examples, words, reader)
    if len(tags) < 2:
        raise InputError(
            f"{first.record.where}: there is only {len(tags)} distinct tag, {list(tags)}. "
            f"{_WAY_OUT}"
        )
    if len(tags) > max(len(words), 4) and not reader.options.label_column:
        raise InputError(
            f"{first.record.where}: there are {len(tags):,} distinct tags but only {len(words):,} "
            f"distinct words, such as {first.texts[:3]}, so the columns seem to be mixed up. "
            f"{_WAY_OUT}"
        )
    usual = usual_spellings(tags)
    if usual and (stray := sorted(tags - usual.keys())):
        notes.warn(f"Tags with no prefix are read as entities too: {stray!s:.200}.")
    if "O" in tags and not usual:
        notes.warn(
            "No tag has a prefix such as B- or I-, so words in a row with one tag are one entity. "
            "To tell neighbours apart, write B-PER and I-PER."
        )
    if len(columns := [name for name in first.record.fields if name in TAG_COLUMNS]) > 1:
        read = first.record.find(*reader.column_names("label", *TAG_COLUMNS))
        notes.add(f"Of {columns}, {read!r} is read. data.label_column chooses another.")
    if not reader.legacy:
        _check_spellings(examples, tags, usual)


def _check_words(examples: Sequence[TagExample], words: set[str], reader: AnyReader) -> None:
    """Refuses words that seem to be something else: numbers, ids or whole sentences."""
    first, is_named = examples[0], bool(reader.options.text_column)
    where = first.record.where
    if all(map(NUMBER.fullmatch, words)) and not is_named:
        raise InputError(f"{where}: every word is a number. {_WAY_OUT}")
    if len(words) > 1 and all(map(LANGUAGE.match, words)):
        raise InputError(f"{where}: each word has a language before it, as in en:Oslo. Remove it.")
    cells = [pair for x in examples[:10] for pair in zip(x.texts, x.tags, strict=True)][:99]
    if 2 * sum(0 < word.count(" ") == str(tag).count(" ") for word, tag in cells) > len(cells):
        raise InputError(
            f"{where}: each line holds a whole sentence and its tags. Put a header above them: "
            "`text`, a tab, `tags`."
        )
    all_differ = len(words) == sum(len(example.texts) for example in examples) >= 5 * FEW_EXAMPLES
    if all_differ and not (is_named or reader.legacy):
        raise InputError(f"{where}: no word comes twice. Are {first.texts[:3]} ids? {_WAY_OUT}")
    has_lists = any(isinstance(parse_cell(cell), list) for cell in first.record.fields.values())
    are_single_words = all(len(example.texts) == 1 for example in examples)
    if are_single_words and (len(examples) >= FEW_EXAMPLES or not has_lists):
        raise InputError(
            f"{where}: every sentence has one word. If each row is a word, add a column "
            "`sentence_id` that says which sentence it is in."
        )
    repeat_one_word = all(len(set(example.texts)) == 1 for example in examples)
    if repeat_one_word and all(len(example.texts) > 2 for example in examples[:2]):
        raise InputError(f"{where}: each sentence only repeats one word, like an id. {_WAY_OUT}")


def _check_spellings(examples: Sequence[TagExample], tags: set[str], usual: dict[str, str]) -> None:
    """Refuses tags, or types of entities, that differ only in their spelling."""

    def kind(tag: str) -> str:
        return usual[tag][2:] if tag in usual else tag

    listed = set(map(kind, examples[0].label_names))
    for group in alike(sorted(set(map(kind, tags)))):
        if not listed.issuperset(group):
            example = next(x for x in examples if group[1] in map(kind, map(label_key, x.tags)))
            raise InputError(
                f"{example.record.where}: {' and '.join(map(ascii, group))} may be one label. "
                "Correct the tags or, to keep them apart, list each spelling in data.labels."
            )

"""Labels that are numbers which stand for names, as with `data.labels` or a `ClassLabel`."""

from collections.abc import Iterable, Sequence

from clozejax.errors import InputError
from clozejax.io.cells import whole_number
from clozejax.io.record import Record
from clozejax.tasks.labels.spellings import spelling_key
from clozejax.tasks.labels.vocabulary import as_label
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.settings import Label


def _folded(labels: Iterable[Label]) -> set[str]:
    return {str(label).casefold() for label in labels}


def label_names(record: Record, column: str, reader: AnyReader) -> tuple[str, ...]:
    """Returns what a column's numbers stand for: by `data.labels`, the data, or training."""
    in_data, known = record.classes.get(column, ()), reader.known_labels
    if in_data and known and not _folded(in_data) & _folded(known):
        in_data = ()  # The model knows its labels by other names, so the numbers say more.
    listed = () if set(reader.options.labels) == set(in_data) else reader.options.labels
    return listed or in_data or reader.columns.labels


def are_names(keys: set[str], record: Record, column: str, names: Sequence[str]) -> bool:
    """Tells whether labels such as 1 to 5 are the names themselves, and not their indices."""
    are_listed = set(map(spelling_key, keys)) <= set(map(spelling_key, names))
    return column not in record.classes and are_listed


def named_label(label: object, names: Sequence[str], where: str) -> Label:
    """Returns the name that a number stands for. Any other label stays as it is."""
    number = whole_number(label)
    if number is None or not names:
        return as_label(label, where)
    if not 0 <= number < len(names):
        raise InputError(
            f"{where}: has the label {number}, but data.labels names 0 to {len(names) - 1}: "
            f"{', '.join(names):.200}. Name them all, counting from 0, or list them as written."
        )
    return names[number]

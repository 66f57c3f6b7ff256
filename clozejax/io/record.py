"""A record is one row, line or object of the user's data, with its place for messages."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from clozejax.errors import InputError, config_key, flag, flag_or_key

ClassNames = Mapping[str, tuple[str, ...]]
"""For each column whose integers stand for names, those names in order."""


def column_key(name: object) -> str:
    """Returns a column's name without its letter case or the spaces round it."""
    return "_".join(str(name).casefold().split())


def check_text(text: str, where: str) -> str:
    """Refuses what decodes but is not text: binary data, UTF-16 read as UTF-8, half a character."""
    if "\0" in text:
        raise InputError(
            f"{where}: holds a NUL character, so it is binary or in another encoding. Name that "
            f"with {flag_or_key('encoding')}."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: holds {text[error.start]!r}, half of a character.") from None
    return text


@dataclasses.dataclass(frozen=True)
class Record:
    fields: Mapping[str, Any]
    where: str = ""
    classes: ClassNames = dataclasses.field(default_factory=dict, kw_only=True, compare=False)

    def find(self, *names: str) -> str:
        """Returns the first of these fields that the record has, as it spells it, or else "".

        Letter case and the spaces round a name do not matter.
        """
        for name in names:
            if name in self.fields:
                return name
            for field in self.fields:
                if column_key(field) == column_key(name):
                    return field
        return ""

    def optional(self, *names: str) -> object:
        """Returns the value of the first of these fields that the record has, or else None."""
        return self.fields[field] if (field := self.find(*names)) else None

    def get(self, *names: str) -> object:
        """Returns the value of the first of these fields, and refuses a record that has none."""
        if not (field := self.find(*names)):
            raise InputError(
                f"{self.where}: has no field {names[0]!r}, only {list(self.fields)}. Name another "
                f"with an option such as {flag('text_column')}, or with a key such as "
                f"{config_key('data.text_column')} for training."
            )
        return self.fields[field]

    def text(self, *names: str) -> str:
        """Returns a field that must be text. Null or NaN is an empty text, as it is in a CSV."""
        value = self.get(*names)
        if value is None or value != value:
            return ""
        if not isinstance(value, str):
            raise InputError(f"{self.where}: {names[0]!r} must be a string, not {value!r:.40}.")
        return check_text(value, self.where)

    def with_fields(self, changes: Mapping[str, Any]) -> "Record":
        return dataclasses.replace(self, fields={**self.fields, **changes})


def all_fields(records: Sequence[Record]) -> Record:
    """Returns a record with every field that any of them has, to look columns up in."""
    return Record({name: None for record in records for name in record.fields}, records[0].where)


def merge_fields(result: dict[str, Any], fields: Mapping[str, Any], *used: str) -> dict[str, Any]:
    """Adds an input's other fields to its result. One that would clash becomes `input_NAME`."""
    others = {}
    for name, value in fields.items():
        if name not in used:
            while name in result or name in others:
                name = f"input_{name}"
            others[name] = value
    return others | result

"""How the user wants data to be read. Flags, Python's keywords and config keys all become this."""

import codecs
import dataclasses
from collections.abc import Mapping
from typing import Any

from clozejax.errors import InputError, flag, require
from clozejax.io.notes import Notes

READER_VERSION = 2
"""The version of the rules that turn files into examples and hold some out.

A run keeps the version that it began with. Version 1 is that of the releases up to 0.2.
"""
INPUT_FORMATS = (
    *("lines", "csv", "tsv", "jsonl", "parquet", "arrow", "xlsx"),
    *("conll", "brackets", "text", "markdown", "html"),
)
QUERY_IDS = ("auto", "number", "position")


def _flag(default: Any, help: str, choices: tuple[str, ...] = ()) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """An empty column is looked for under its usual names. One that is named must exist."""

    encoding: str = _flag("utf-8", "the encoding of the files (default: utf-8)")
    input_format: str = _flag(
        "",
        "the format of a pipe, or of a file whose extension does not say. Only search takes "
        "markdown and html",
        INPUT_FORMATS,
    )
    text_column: str = _flag("", "the field that holds the text (default: text)")
    pair_column: str = _flag("", "the field that holds a pair's second text")
    label_column: str = _flag("", "the field that holds the label")
    context_column: str = _flag("", "a field that comes before the text, unscored")
    id_column: str = _flag("", "the field that holds a document's id (default: doc_id or id)")
    query_column: str = _flag("", "the field that holds a query (default: query or text)")
    good_column: str = _flag("", "a minimal pair's good sentence (default: sentence_good)")
    bad_column: str = _flag("", "a minimal pair's bad sentence (default: sentence_bad)")
    paragraphs: bool = _flag(False, "read paragraphs, as training does, and not lines")
    depth: int = _flag(100, "how many of a first stage's documents to rank (default: 100)")
    query_ids: str = _flag("auto", "whether a query goes by its own id or its position", QUERY_IDS)
    labels: tuple[str, ...] = ()
    """The classes, or the names of labels that are given by number or as flags, in order."""
    legacy: bool = False
    """Whether to read as `READER_VERSION` 1 did, without the later refusals."""
    notes: Notes = dataclasses.field(default_factory=Notes, compare=False)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "ReadOptions":
        """Picks the options out of a command's flags or a method's arguments."""
        return cls(**{name: arguments[name] for name in FLAGS if name in arguments})

    def __post_init__(self) -> None:
        for name, field in FLAGS.items():
            value, choices = getattr(self, name), field.metadata["choices"]
            if (
                field.default == ""
            ):  # In Python, None leaves a column unset, and it may be a number.
                object.__setattr__(self, name, "" if value is None else str(value))
            if choices and value and value not in choices:
                raise InputError(
                    f"{flag(name)} must be one of {', '.join(choices)}, not {value!r}."
                )
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"{self.encoding!r} is not an encoding that Python knows.") from None
        require(
            hasattr(self.depth, "__index__") and self.depth > 0,
            f"{flag('depth')} must be a whole number above 0, not {self.depth!r}.",
        )


FLAGS = {field.name: field for field in dataclasses.fields(ReadOptions) if field.metadata}
"""The options that are also flags of the commands, and keywords of a model's methods."""

"""When two labels are one label, and when they only look as if they might be."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from clozejax.io.cells import whole
from clozejax.tasks.reader import Label

# What R, pandas, SQL, Excel and people write in place of a value. "none" is often a real class.
_MISSING = re.compile(
    r"(?i:n/?a|n\.a\.|<na>|nan|null|#n/a|#(?:value|ref|null|num|div/0)!|#name\?)|None|\?|\\N|-100"
)


def label_key(label: Any) -> str:
    """Gives a label's identity: labels with one key are one class, in the checks and in training.

    `1`, `"1"` and `"1.0"` have one key, which is how a label fares in a spreadsheet.
    """
    text = str(label).lower() if isinstance(label, bool) else str(label).strip()
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text)


def spelling_key(label: Any) -> str:
    """Gives what labels share if they may be spellings of one, as `01` and `1` or `Up` and `up.`"""
    key = label_key(label)
    if (number := whole(key)) is not None:
        return str(number)
    visible = re.sub("[\u00ad\u200b\u2060\ufeff]", "", unicodedata.normalize("NFKC", key))
    words = re.sub(r"(?<=[^\W_])[-_\s]+(?=[^\W_])", " ", " ".join(visible.casefold().split()))
    return re.sub(r"(?<=\w)\.$", "", words)


def looks_missing(cell: Any) -> bool:
    """Tells whether a cell holds a mark such as `N/A`, which may or may not be a label."""
    return isinstance(cell, str | int | float) and bool(_MISSING.fullmatch(label_key(cell)))


def alike(keys: Iterable[str]) -> list[list[str]]:
    """Gives the groups of two or more labels that differ only in their spelling."""
    groups = collections.defaultdict(list)
    for key in keys:
        groups[spelling_key(key)].append(key)
    return [group for group in groups.values() if len(group) > 1]


def respellings(labels: Iterable[Label], listed: Sequence[Label]) -> dict[str, Label]:
    """Maps the keys of labels that are surely other spellings to the labels that they spell.

    Those are labels that resemble just one of the `listed` ones, and labels that differ from an
    earlier one only in the spaces between their words or in how their accents are encoded.
    """
    exact, resembled = set(map(label_key, listed)), collections.defaultdict(list)
    for name in listed:
        resembled[spelling_key(name)].append(name)
    first: dict[str, Label] = {}
    changes = {}
    for key, label in {label_key(label): label for label in labels}.items():
        if key in exact:
            continue
        if len(names := resembled[spelling_key(key)]) == 1:
            changes[key] = names[0]
        else:
            earlier = first.setdefault(" ".join(unicodedata.normalize("NFC", key).split()), label)
            if earlier != label:
                changes[key] = earlier
    return changes

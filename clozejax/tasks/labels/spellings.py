"""Labels that look as if they might be one label, or might mean no label."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from clozejax.io.cells import whole_number
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.settings import Label

# What R, pandas, SQL, Excel and people write in place of a value. "none" is often a real class.
_MISSING = re.compile(
    r"(?i:n/?a|n\.a\.|<na>|nan|null|#n/a|#(?:value|ref|null|num|div/0)!|#name\?)|None|\?|\\N|-100"
)


def spelling_key(label: object) -> str:
    """Returns what labels share if they may be one, as `01` and `1` or `Up` and `up.` do."""
    key = label_key(label)
    if (number := whole_number(key)) is not None:
        return str(number)
    visible = re.sub("[\u00ad\u200b\u2060\ufeff]", "", unicodedata.normalize("NFKC", key))
    words = re.sub(r"(?<=[^\W_])[-_\s]+(?=[^\W_])", " ", " ".join(visible.casefold().split()))
    return re.sub(r"(?<=\w)\.$", "", words)


def looks_missing(cell: object) -> bool:
    """Tells whether a cell holds a mark such as `N/A`, which may or may not be a label."""
    return isinstance(cell, str | int | float) and bool(_MISSING.fullmatch(label_key(cell)))


def alike(keys: Iterable[str]) -> list[list[str]]:
    """Returns the groups of two or more labels that differ only in their spelling."""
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

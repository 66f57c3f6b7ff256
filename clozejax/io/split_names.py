"""The names that people give to the training, validation and test splits of their data."""

import re
from collections.abc import Collection

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)"
    r"|(?P<dev>dev(?:el|elopment)?|val(?:id|idation)?|eval(?:uation)?|testa)"
    r"|(?P<test>test(?:ing|b)?|hold[-_ ]?out|held[-_ ]?out))(?:set|data)?(?![a-z])"
)


def split_named(name: str) -> str:
    """Gives `train`, `dev` or `test` if a file's, a folder's or a sheet's name has just one."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    splits = {str(match.lastgroup) for match in _SPLIT.finditer(words)}
    return splits.pop() if len(splits) == 1 else ""


def joined_splits(names: Collection[str]) -> dict[str, str]:
    """Finds the splits of names such as `imdbtrain` and `imdbtest`, by their likeness."""
    by_spelling = {name.lower(): name for name in names}
    splits: dict[str, str] = {}
    for spelling, name in by_spelling.items():
        for word in ("test", "dev", "val", "valid") if "train" in spelling else ():
            if twin := by_spelling.get(spelling.replace("train", word)):
                splits |= {name: "train", twin: split_named(word)}
    return splits


def hints_at_held_out(name: str) -> bool:
    """Says whether a name that gives no one split, such as `tst` or `val_test`, may be one."""
    return bool(re.search("te?st|val|dev|h[eo]ld|unseen|blind", name.lower()))

"""The names that people give to the training, validation and test splits of their data."""

import re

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

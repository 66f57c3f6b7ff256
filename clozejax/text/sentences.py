"""Finds where sentences end, by a cheap rule that only chooses where long text is split."""

import re

_CLOSERS = "\"'”’»)\\]"
_ABBREVIATIONS = ["Mr", "Mrs", "Ms", "Dr", "St", "Jr", "Sr", "vs", "No", "Prof"]
_NOT_ABBREVIATED = "".join(rf"(?<!\b{word}\.)" for word in [*_ABBREVIATIONS, "[A-Z]"])
_END = re.compile(
    rf"[.!?…]{_NOT_ABBREVIATED}[{_CLOSERS}]{{0,3}}(?=\s++[^a-z])|[。！？।][{_CLOSERS}」』]{{0,3}}"
)


def sentence_ends(text: str) -> list[int]:
    """Returns the offset after each sentence's last character, except at the end of the text."""
    return [match.end() for match in _END.finditer(text) if match.end() < len(text)]

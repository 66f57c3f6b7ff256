"""The sentences of prose as people save it: hard-wrapped, with curly quotes, or as Markdown.

Markup is overwritten with as many other characters, so each that is left keeps its place.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clozejax.text.sentences import sentence_ends

_DROPPED, _BREAK = "\0", "\1"
_PLAIN = str.maketrans("‘’“”\r", "''\"\"\n") | dict.fromkeys((0xFEFF, 0xAD, 0x200B), _DROPPED)

# In the order in which they apply. Group 1, where there is one, is what stays.
_MARKUP = [
    (_BREAK, r"(?s)\A\0?---[ \t]*\n\w+:.*?\n---"),  # Front matter.
    (_BREAK, r"(?s)^[\0 \t>]*+(?:```+[^`\n]*\n|~~~\w).*?(?:^[ \t>]*+(?:```+|~~~+)|\Z)"),  # Code.
    (_DROPPED, r"(?s)<!--.*?(?:-->|\Z)"),
    (_DROPPED, r"^[\0 \t]*+>[ \t>]*"),  # A quotation.
    (_BREAK, r"^[\0 \t]*+(?:[-*+•]|\d{1,3}[.)]) +(?:\[[ xX]\] )?|\|"),  # An item; a cell.
    # A heading; a line without words; a link's address.
    (_BREAK, r"^[\0 \t]*+(?:#{1,6} (.*)|[-=*_~:+ \t\x01]*+|\[[^\]\n]+\]: .*)\n"),
    (_DROPPED, r"!?\[([^\[\]\x01]{0,500})\](?:\((?:[^()\n]|\([^()\n]*\)){0,999}\)|\[[^\[\]\n]*\])"),
    (_DROPPED, r"</?[a-zA-Z][\w-]*(?: [^<>]{0,500})?/?>|\[\^\w+\]"),  # A tag; a footnote.
    (_DROPPED, r"`+|~~|(?<![\s*])\*++|(?<!\*)\*++(?!\s)|\b_++|(?<!_)_++\b"),  # Code; emphasis.
    # A hyphen at a line's end, and the spaces of a corpus that writes `do n't , he said .`
    (_DROPPED, r"(?<=\w-)[ \t]*\n[ \t]*|(?<=\w) (?=n't\b|'(?:s|re|ve|ll|d|m)\b|[,.](?:\s|\Z))"),
]
# Code; an address, a path or a file's name; a word that a line's end has cut.
_NOT_PROSE = re.compile(
    r"`[^`\n]+`|(?<![^\s(\[])[^\s()\[\]]*?(?:[/\\@=<>{}&#$]|[^\W_]_[^\W_]|\w\.[a-z])[^\s()\[\]]*"
    r"|\b\w+-[ \t]*\n\s*\w+"
)


class Sentence(NamedTuple):
    text: str
    places: np.ndarray
    """Where each of its characters stands in the prose."""
    is_prose: np.ndarray
    """False for those of code and addresses, which give context but are nobody's mistake."""


def _overwritten(filler: str, match: re.Match[str]) -> str:
    if not match.lastindex:
        return filler * len(match[0])
    return (
        filler * (match.start(1) - match.start()) + match[1] + filler * (match.end() - match.end(1))
    )


def sentences_in(prose: str) -> Iterator[Sentence]:
    plain = prose.replace("\r\n", " \n").translate(_PLAIN)
    is_prose = np.ones(len(plain), bool)
    for match in _NOT_PROSE.finditer(plain):
        is_prose[match.start() : match.end()] = False
    plain += "\n"
    for filler, pattern in _MARKUP:
        plain = re.sub(pattern, functools.partial(_overwritten, filler), plain, flags=re.MULTILINE)
    for block in re.finditer(f"[^{_BREAK}]+", plain):
        places, spaced = [], True
        for at, character in enumerate(block[0], block.start()):
            if character != _DROPPED and not (spaced and character.isspace()):
                places.append(at)
                spaced = character.isspace()
        text = re.sub(r"\s", " ", "".join(map(plain.__getitem__, places))).rstrip()
        for start, end in itertools.pairwise([0, *sentence_ends(text), len(text)] if text else []):
            start += text[start] == " "
            own = np.array(places[start:end])
            yield Sentence(text[start:end], own, is_prose[own])

"""Finds the sentences in prose as people save it: hard-wrapped, curly-quoted or in Markdown.

Markup is overwritten with as many filler characters, so every other character keeps its offset.
"""

import enum
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clozejax.text.markdown import ProseBlock, markdown_blocks
from clozejax.text.sentences import sentence_ends


class Syntax(enum.Enum):
    PLAIN = enum.auto()
    """Plain text, in which no markup hides anything."""
    MARKDOWN = enum.auto()
    PASTED = enum.auto()
    """Markdown in which an indented block is prose, as it is in a program's string."""


_DROPPED, _BREAK = "\0", "\1"
_TO_PLAIN_CHARACTERS = str.maketrans("‘’“”\r", "''\"\"\n") | dict.fromkeys(
    (0xFEFF, 0xAD, 0x200B), _DROPPED
)

# Each list is in the order in which its rules apply. Group 1, where there is one, is what stays.
_PLAIN_TEXT_RULES = [
    (_DROPPED, r"^[\0 \t]*+>[ \t>]*"),  # A quotation.
    (_BREAK, r"^[\0 \t]*+(?:[-*+•]|\d{1,3}[.)]) +|\|"),  # An item; a cell.
    (_BREAK, r"^[\0 \t]*+(?:#{1,6} (.*)|[-=*_~:+`^ \t\x01]*+)\n"),  # A heading; no words.
    (_DROPPED, r"`+|(?<![\s*])\*++|(?<!\*)\*++(?!\s)|\b_++|(?<!_)_++\b"),  # Emphasis.
]
_MARKDOWN_RULES = [
    (_DROPPED, r"\A\[[ xX]\] |\A\[\^\w+\]:|\[\^\w+\]"),  # A box to tick; a footnote.
    (_BREAK, r"^• +"),
]
# A hyphen at a line's end, and the spaces of a corpus that writes `do n't , he said .`
_JOINING_RULE = (
    _DROPPED,
    r"(?<=\w-)[ \t]*\n[ \t]*|(?<=\w)[ \n](?=n't\b|'(?:s|re|ve|ll|d|m)\b|[,.](?:\s|\Z))",
)


def _not_words(edges: str, signs: str) -> re.Pattern[str]:
    """Matches an address, a path or a file's name, and a word that a line's end has cut."""
    return re.compile(
        rf"(?<![^{edges}])[^{edges}]*?(?:[{signs}]|[^\W_]_[^\W_]|\w\.[a-z])[^{edges}]*"
        r"|\b\w+-[ \t]*\n\s*\w+"
    )


_NOT_WORDS_IN_MARKDOWN = _not_words(r"\s()\[\]", r"/\\@=<>{}&#$")
_NOT_WORDS_IN_PLAIN_TEXT = _not_words(r"\s()\[\]<>{}`", r"/\\@=&#$")
# Such as ﬁ, which text from a PDF has.
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


class ProseSentence(NamedTuple):
    text: str
    starts: np.ndarray
    ends: np.ndarray
    """Where each of its characters starts and ends in the prose: `é` may be `&eacute;` there."""
    is_prose: np.ndarray
    """False for the characters of code and addresses, which are context but never mistakes."""


def _overwritten(filler: str, match: re.Match[str]) -> str:
    """Returns a match overwritten with `filler`, except for its group 1 if it has one."""
    if not match.lastindex:
        return filler * len(match[0])
    return (
        filler * (match.start(1) - match.start()) + match[1] + filler * (match.end() - match.end(1))
    )


def _letters(text: str, start: int, end: int) -> Iterator[tuple[str, int, int]]:
    """Yields the characters as a model knows them, each with its first and last offset in `text`.

    A letter is composed with its accents, a ligature is spelt out, and white space is one space.
    """
    offset, after_space = start, True
    while offset < end:
        character, last = text[offset], offset
        if character.isspace():
            if not after_space:
                yield " ", offset, offset
            after_space = True
        elif character != _DROPPED:
            while last + 1 < end and _continues(text[last + 1]):
                last += 1
            for letter in unicodedata.normalize(
                "NFC", text[offset : last + 1].translate(_LIGATURES)
            ):
                yield letter, offset, last
            after_space = False
        offset = last + 1


@functools.cache
def _continues(character: str) -> bool:
    """Returns whether a character is an accent, or continues a Hangul syllable."""
    return unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff"


def _sentences(block: ProseBlock, syntax: Syntax) -> Iterator[ProseSentence]:
    is_plain = syntax is Syntax.PLAIN
    plain = block.text.replace("\r\n", " \n").translate(_TO_PLAIN_CHARACTERS)
    starts, ends, is_prose = map(np.array, block[1:])
    not_words = _NOT_WORDS_IN_PLAIN_TEXT if is_plain else _NOT_WORDS_IN_MARKDOWN
    for match in not_words.finditer(plain):
        is_prose[match.start() : match.end()] = False
    plain += "\n"
    for filler, pattern in [*(_PLAIN_TEXT_RULES if is_plain else _MARKDOWN_RULES), _JOINING_RULE]:
        plain = re.sub(pattern, functools.partial(_overwritten, filler), plain, flags=re.MULTILINE)
    for run in re.finditer(f"[^{_BREAK}]+", plain):
        letters = list(_letters(plain, *run.span()))
        text = "".join(letter for letter, _, _ in letters).rstrip()
        if not text:
            continue
        for start, end in itertools.pairwise([0, *sentence_ends(text), len(text)]):
            if text[start] == " ":
                start += 1
            first, last = np.array([letter[1:] for letter in letters[start:end]]).T
            yield ProseSentence(text[start:end], starts[first], ends[last], is_prose[first])


def sentences_in(prose: str, syntax: Syntax) -> Iterator[ProseSentence]:
    """Yields the sentences of a text, without its markup."""
    if syntax is Syntax.PLAIN:
        size = len(prose)
        blocks = iter([ProseBlock(prose, range(size), range(1, size + 1), [True] * size)])
    else:
        blocks = markdown_blocks(prose, indented_code=syntax is Syntax.MARKDOWN)
    for block in blocks:
        yield from _sentences(block, syntax)

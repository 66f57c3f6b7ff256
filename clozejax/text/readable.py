"""A file's text as it reads: without markup or hard wraps, and with its offsets in the file."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from clozejax.text.markdown import ProseBlock

_BLANK_LINE = re.compile(r"(?>\r\n?|\n)[^\S\r\n]*+[\r\n]")
# White space at either end, a line break after a hyphen, and all of a run but its first character.
_SPARE_SPACE = re.compile(r"\A\s+|\s++\Z|(?<=\w-)[ \t]*+[\r\n]\s*|(?<=\s)\s+")
_BETWEEN_BLOCKS = "\n\n"


class ReadableText(NamedTuple):
    text: str
    starts: np.ndarray
    ends: np.ndarray
    """Where each of its characters starts and ends in the file."""


def plain_blocks(text: str) -> Iterator[ProseBlock]:
    """Yields the paragraphs of plain text."""
    borders = [0, *(match.end() for match in _BLANK_LINE.finditer(text)), len(text)]
    for start, end in itertools.pairwise(borders):
        is_prose = [True] * (end - start)
        yield ProseBlock(text[start:end], range(start, end), range(start + 1, end + 1), is_prose)


def readable_text(blocks: Iterable[ProseBlock]) -> ReadableText:
    """Puts each block on one line, with a blank line between them."""
    lines, offsets = [], [np.zeros((2, 0), np.int32)]
    for block in blocks:
        if not block.text.strip():
            continue
        is_kept = np.ones(len(block.text), bool)
        for match in _SPARE_SPACE.finditer(block.text):
            is_kept[match.start() : match.end()] = False
        lines.append(re.sub(r"\s", " ", _SPARE_SPACE.sub("", block.text)))
        kept = np.array([block.starts, block.ends], np.int32)[:, is_kept]
        offsets += [kept, np.full((2, len(_BETWEEN_BLOCKS)), kept[1, -1])]
    text = _BETWEEN_BLOCKS.join(lines)
    return ReadableText(text, *np.hstack(offsets)[:, : len(text)])

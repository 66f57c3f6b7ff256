"""Cuts a document into examples, in bounded memory and linear time."""

import re
from collections.abc import Iterator
from typing import TextIO

from clozejax.io.record import check_text
from clozejax.text.sentences import sentence_ends

LONGEST_EXAMPLE = 8192
"""In characters. A paragraph is cut once it has grown past this, at a sentence's end if it can."""
DOCUMENT_CHUNK = 2**16
"""In characters. A whole document is tokenised in chunks of about this size."""

# Where a cut changes no token: before a single space between words, or else before any white space.
_CHUNK_ENDS = (re.compile(r"(?s).*\S(?= \S)"), re.compile(r"(?s).*\S(?=\s)"))


def _cut(text: str, legacy: bool) -> list[str]:
    """Splits an over-long text. The last part is its unfinished remainder."""
    ends = sentence_ends(text)
    # Where there are no blank lines, a line that ends with a sentence probably ends a paragraph.
    cuts = [end for end in ends if text[end] == "\n"]
    if not legacy:
        cuts = [end for end in cuts[-1:] if len(text) - end <= LONGEST_EXAMPLE // 2]
    cuts = cuts or ends[-1:]
    if not cuts or len(text) - cuts[-1] > LONGEST_EXAMPLE // 2:
        space = max(text.rfind(" "), text.rfind("\n"))
        cuts.append(space if len(text) - space <= LONGEST_EXAMPLE // 2 else len(text))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def split_examples(file: TextIO, by_line: bool, where: str, legacy: bool = False) -> Iterator[str]:
    """Yields paragraphs, which blank lines separate, or lines. Runs of white space become one."""

    def parts() -> Iterator[str]:
        pending, number, line_is_blank = "", 1, True
        while chunk := file.readline(LONGEST_EXAMPLE):
            check_text(chunk, f"{where}, line {number}")
            line_is_blank = line_is_blank and chunk.isspace()
            line_ends = chunk.endswith("\n")
            pending += chunk[:-1].rstrip() + "\n" if line_ends else chunk
            if len(pending) > LONGEST_EXAMPLE:
                *finished, pending = _cut(pending, legacy)
                yield from finished
            if line_ends:
                if by_line or line_is_blank:
                    yield pending
                    pending = ""
                number, line_is_blank = number + 1, True
        yield pending

    return filter(None, (" ".join(part.split()) for part in parts()))


def document_chunks(file: TextIO, where: str) -> Iterator[str]:
    """Yields a document in chunks that, joined, are its text. A blank document gives none."""
    pending, is_first = "", True
    while text := file.read(DOCUMENT_CHUNK):
        pending += check_text(text, where)
        if len(pending) > DOCUMENT_CHUNK:
            matches = (pattern.match(pending, len(pending) // 2) for pattern in _CHUNK_ENDS)
            end = next((match.end() for match in matches if match), len(pending))
            yield pending[:end]
            pending, is_first = pending[end:], False
    if pending.strip() or (pending and not is_first):
        yield pending

"""Tells hard-wrapped prose from a file with a text on each line, and joins its lines."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

_SENTENCE_END = re.compile(r"""[.!?:…。！？।]["'”’»)\]」』]{0,3}\s*$""")
_INNER_END = re.compile(r"\w\w[.!?] +\w")
_WIDTHS = range(40, 133)
# A paragraph is cut at the first sentence's end after so many characters, and anywhere after that.
_LONG_PARAGRAPH, _LONGEST_PARAGRAPH = 5_000, 50_000


def _ends_sentence(line: str) -> bool:
    return _SENTENCE_END.search(line[-20:]) is not None


def is_hard_wrapped(first_lines: Sequence[str]) -> bool:
    """Says whether most lines within a paragraph are full, and stop in the middle of a sentence."""
    lines = [line.rstrip() for line in first_lines]
    width = max(map(len, lines), default=0)
    inner = [(line, after) for line, after in itertools.pairwise(lines) if line and after]
    if not inner or width not in _WIDTHS:
        return False
    full = sum(len(line) + 1 + len(after.split()[0]) > 0.85 * width for line, after in inner)
    unfinished = [after for line, after in inner if not _ends_sentence(line)]
    # Headlines and posts are unfinished too, but no later line finishes them.
    is_finished_later = any(_ends_sentence(x) or _INNER_END.search(x) for x in unfinished)
    return is_finished_later and full >= 0.75 * len(inner) and len(unfinished) >= 0.5 * len(inner)


def paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields each paragraph with the number of its first line. Its line breaks stay in it."""
    first, text = 0, ""
    for number, line in enumerate(itertools.chain(lines, [""]), 1):
        if line.strip():
            first, text = first if text else number, text + line
            if len(text) < (_LONG_PARAGRAPH if _ends_sentence(line) else _LONGEST_PARAGRAPH):
                continue
        if text:
            yield first, text.removesuffix("\n")
        text = ""

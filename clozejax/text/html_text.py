"""Extracts the text of a page of HTML, keeping each character's offset."""

import collections
import html
import re
from html.parser import HTMLParser

from markdown_it.common.html_blocks import block_names

from clozejax.text.markdown import ProseBlock

_UNREAD_TAGS = ("script", "style", "template", "svg", "noscript")
# A site's menus and footers are on each of its pages, so they say nothing of one.
_MENU_TAGS, _MENU_ROLES = ("nav", "footer"), ("navigation", "search", "contentinfo")
_VOID_TAGS = [
    "area",
    "base",
    "br",
    "col",
    "embed",
    "hr",
    "img",
    "input",
    "link",
    "meta",
    "source",
    "track",
    "wbr",
]
_BLOCK_TAGS = (*block_names, "pre", "button")
_ENTITY_OR_TEXT = re.compile(r"(&#?[0-9A-Za-z]{1,32};?)|&?[^&]+|&")


class _Page(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.blocks: list[ProseBlock] = []
        self._source = source
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]
        self._open: list[tuple[str, bool]] = []
        """The elements that have not ended, each with whether its text is read."""
        self._open_counts = collections.Counter[str]()
        self._parts: list[str] = []
        self._starts: list[int] = []
        self._ends: list[int] = []

    @property
    def _offset(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _add(self, text: str, start: int, end: int) -> None:
        self._parts.append(text)
        if len(text) == end - start:
            self._starts += range(start, end)
            self._ends += range(start + 1, end + 1)
        else:
            self._starts += [start] * len(text)
            self._ends += [end] * len(text)

    def end_block(self) -> None:
        if text := "".join(self._parts):
            self.blocks.append(ProseBlock(text, self._starts, self._ends, [True] * len(text)))
        self._parts, self._starts, self._ends = [], [], []

    @property
    def _is_read(self) -> bool:
        return not self._open or self._open[-1][1]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        is_menu = tag in _MENU_TAGS or attributes.get("role") in _MENU_ROLES
        is_permalink = "headerlink" in (attributes.get("class") or "").split()
        if tag not in _VOID_TAGS:
            is_skipped = tag in _UNREAD_TAGS or is_menu or is_permalink
            # The main text is read even after a menu that was never closed.
            self._open.append((tag, tag == "main" or (self._is_read and not is_skipped)))
            self._open_counts[tag] += 1
        if tag == "br":
            self._add("\n", self._offset, self._offset + 1)
        elif tag in _BLOCK_TAGS:
            self.end_block()

    def handle_endtag(self, tag: str) -> None:
        has_ended = not self._open_counts[tag]
        while not has_ended:
            innermost, _ = self._open.pop()
            self._open_counts[innermost] -= 1
            has_ended = innermost == tag
        if tag in _BLOCK_TAGS:
            self.end_block()

    def handle_data(self, data: str) -> None:
        if not self._is_read:
            return
        for run in _ENTITY_OR_TEXT.finditer(self._source, self._offset, self._offset + len(data)):
            self._add(html.unescape(run[0]) if run[1] else run[0], *run.span())


def html_blocks(source: str) -> list[ProseBlock]:
    """Returns the text of each paragraph, heading, item or cell."""
    page = _Page(source)
    # Without its entities, each run of text is as long in the parser as in the source.
    # The parser fails on an unknown `<![...`, which a browser takes for a comment.
    page.feed(source.replace("&", " ").replace("<![", "<! "))
    page.close()
    page.end_block()
    return page.blocks

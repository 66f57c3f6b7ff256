"""Extracts the text of a page of HTML, keeping each character's offset."""

import html
import re
from html.parser import HTMLParser

from markdown_it.common.html_blocks import block_names

from clozejax.text.markdown import ProseBlock

# A site's menus are on each of its pages, so they say nothing of one.
_UNREAD_TAGS = ("script", "style", "template", "svg", "nav")
_BLOCK_TAGS = (*block_names, "pre", "button")
_ENTITY_OR_TEXT = re.compile(r"(&#?[0-9A-Za-z]{1,32};?)|&?[^&]+|&")


class _Page(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.blocks: list[ProseBlock] = []
        self._source = source
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]
        self._open_unread: list[str] = []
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

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNREAD_TAGS:
            self._open_unread.append(tag)
        if tag == "br":
            self._add("\n", self._offset, self._offset + 1)
        elif tag in _BLOCK_TAGS:
            self.end_block()

    def handle_endtag(self, tag: str) -> None:
        if tag in self._open_unread:
            del self._open_unread[self._open_unread.index(tag) :]
        if tag in _BLOCK_TAGS:
            self.end_block()

    def handle_data(self, data: str) -> None:
        if self._open_unread:
            return
        for run in _ENTITY_OR_TEXT.finditer(self._source, self._offset, self._offset + len(data)):
            self._add(html.unescape(run[0]) if run[1] else run[0], *run.span())


def html_blocks(source: str) -> list[ProseBlock]:
    """Returns the text of each paragraph, heading, item or cell."""
    page = _Page(source)
    # Without its entities, each run of text is as long in the parser as in the source.
    page.feed(source.replace("&", " "))
    page.close()
    page.end_block()
    return page.blocks

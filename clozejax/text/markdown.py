"""Extracts the prose of Markdown with a CommonMark parser, keeping each character's offset.

markdown-it-py tells which lines a block has, but not where a token stands. So a block's content is
found again in its lines, and then each token in that content.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt, rules_block
from markdown_it.common.html_blocks import block_names
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from clozejax.errors import require

# The parser drops whatever is nested deeper. A list takes two levels.
_DEEPEST = 100
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
# YAML or TOML. It is no part of CommonMark, which would read it as a rule and a heading. Each line
# of YAML has a key, or is indented, a comment or an item.
_FRONT_MATTER = re.compile(
    r"""(?sx) ---[ \t]*\r?[\r\n] (?:\#[^\r\n]*\r?[\r\n])*+ ["']?\w[^\r\n:]*:
        [^\r\n]*+ (?: [\r\n]++ (?: [ \t\#\]}] | -[ \t] | ["']?[\w@$][^\r\n:]*: ) [^\r\n]*+ )*+
        [\r\n]++ (?:---|\.\.\.)[ \t]*(?=[\r\n]|\Z)
    | \+\+\+[ \t]*[\r\n] .*? (?<=[\r\n])\+\+\+[ \t]*(?=[\r\n]|\Z)"""
)
_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9-]*)")
_UNREAD_TAGS = ("pre", "script", "style", "textarea")
_CODE_TAGS = ("code", "kbd", "samp", "tt", "var")
_SPACES = re.compile(r"[ \t]*")


class _TextRun(NamedTuple):
    """A run of text as it reads, with its start and end in the source."""

    text: str
    start: int
    end: int
    is_prose: bool = True


class ProseBlock(NamedTuple):
    """A paragraph, a heading or a cell. The lists have an entry for each character of `text`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]
    is_prose: Sequence[bool]
    """False for inline code and addresses."""


def _note_link_end(state: StateInline, silent: bool) -> bool:
    """Records where the preceding link ended. It is an inline rule that consumes nothing."""
    if not silent and state.tokens and state.tokens[-1].type in ("link_close", "image"):
        state.tokens[-1].meta.setdefault("end", state.pos)
    return False


def _table(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """Runs the parser's rule for tables, and also records the column where each row begins."""
    is_table = rules_block.table(state, first, last, silent)
    if is_table and not silent:
        for line in range(first, state.line):
            start = state.bMarks[line] + state.tShift[line]
            column = start - state.src.rfind("\n", 0, start) - 1
            state.env.setdefault("columns", {})[line] = column
    return is_table


@functools.cache
def _parser(indented_code: bool) -> MarkdownIt:
    """Builds a parser of CommonMark, with GitHub's tables and strikethrough."""
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
    parser.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
    parser.inline.ruler.before("text", "note_link_end", _note_link_end)
    # Joining would hide how long an escape or an entity is in the source.
    return parser.disable(["text_join"] if indented_code else ["text_join", "code"])


@functools.cache
def _html_parser() -> MarkdownIt:
    """Builds the parser for a block of HTML, in which only tags and entities are markup."""
    parser = MarkdownIt("zero", {"html": True})
    return parser.enable(["html_inline", "entity"]).disable("text_join")


def _text_runs(
    tokens: Sequence[Token], content: str, offset: int = 0
) -> Iterator[_TextRun | Token]:
    """Locates each inline token in `content`, and yields its text. An HTML tag stays a token."""
    in_autolink = False
    for token in tokens:
        kind, size = token.type, len(token.content)
        if token.markup == "autolink":
            in_autolink = kind == "link_open"
            if in_autolink:
                end = content.index(">", offset)
                yield _TextRun(content[offset + 1 : end], offset + 1, end, is_prose=False)
                offset = end + 1
        elif in_autolink:
            continue
        elif kind == "text":
            yield _TextRun(token.content, offset, offset + size)
            offset += size
        elif kind == "text_special":
            end = offset + len(token.markup)
            yield _TextRun(token.content, end - size if token.info == "escape" else offset, end)
            offset = end
        elif kind in ("softbreak", "hardbreak"):
            offset = content.index("\n", offset)
            yield _TextRun("\n", offset, offset + 1)
            offset = _SPACES.match(content, offset + 1).end()  # type: ignore[union-attr]
        elif kind == "code_inline":
            offset, closed = offset + len(token.markup), token.content + token.markup
            # The parser takes a space off each end, if both have one.
            padding = int(content[offset : offset + len(closed)].replace("\n", " ") != closed)
            yield _TextRun(token.content, offset + padding, offset + padding + size, is_prose=False)
            offset += len(closed) + 2 * padding
        elif kind == "html_inline":
            token.meta["start"] = offset
            yield token
            offset += size
        elif kind == "image":
            for run in _text_runs(token.children or [], token.content):
                if isinstance(run, _TextRun):
                    yield run._replace(start=run.start + offset + 2, end=run.end + offset + 2)
            offset = token.meta.get("end", offset)
        elif kind == "link_close":
            offset = token.meta.get("end", offset)
        else:
            offset += len(token.markup or "[")


def _without_tags(
    parts: list[_TextRun | Token], is_block: bool, with_code: bool
) -> Iterator[list[_TextRun]]:
    """Groups runs of text, split at tags such as `<p>`, without what `<pre>` and the like hold."""
    tags = {index: _TAG.match(x.content) for index, x in enumerate(parts) if isinstance(x, Token)}
    last_closed = {tag[2].lower(): index for index, tag in tags.items() if tag and tag[1]}
    runs: list[_TextRun] = []
    open_tag = ""
    for index, part in enumerate(parts):
        if isinstance(part, _TextRun):
            if open_tag not in _UNREAD_TAGS or (with_code and open_tag == "pre"):
                runs.append(part._replace(is_prose=False) if open_tag else part)
            continue
        if not (tag := tags[index]):
            continue
        is_closing, name = bool(tag[1]), tag[2].lower()
        if open_tag:
            open_tag = "" if is_closing and name == open_tag else open_tag
        elif name in _UNREAD_TAGS + _CODE_TAGS and not is_closing:
            # In a sentence, a tag that is never closed is being talked about.
            open_tag = name if is_block or last_closed.get(name, index) > index else ""
        elif name == "br":
            runs.append(_TextRun("\n", part.meta["start"], part.meta["start"] + 1))
        elif name in block_names:
            yield runs
            runs = []
    yield runs


def _joined(runs: list[_TextRun], offsets: list[int]) -> ProseBlock:
    """Joins runs of text into a block. `offsets` maps the block's content to the source."""
    starts, ends, is_prose = [], [], []
    for text, start, end, span_is_prose in runs:
        if len(text) == end - start:
            starts += offsets[start:end]
            ends += [offset + 1 for offset in offsets[start:end]]
        else:  # An entity.
            starts += [offsets[start]] * len(text)
            ends += [offsets[end - 1] + 1] * len(text)
        is_prose += [span_is_prose] * len(text)
    return ProseBlock("".join(run.text for run in runs), starts, ends, is_prose)


def _offsets_in_lines(content: str, lines: Sequence[re.Match[str]]) -> list[int]:
    """Returns the offset in the source of each character of a block's `content`.

    Each line of `content` is the end of a line of the source, apart from its white space.
    """
    offsets: list[int] = []
    remaining = iter(lines)
    for text in content.split("\n"):
        words = text.strip()
        if not (line := next((line for line in remaining if words in line[1]), None)):
            break  # After a block's last line end.
        start = line.start() + line[1].rfind(words) - text.find(words)
        # Where the parser has made spaces of a tab, they are more than the line has room for.
        offsets += [
            min(max(offset, line.start()), line.end(1))
            for offset in range(start, start + len(text))
        ]
        offsets.append(line.end(1))
    return offsets


def _offsets_in_cell(content: str, source: str, start: int) -> list[int]:
    """Returns the offset in the source of each character of a cell, where `|` is escaped."""
    offset, offsets = source.index(content.replace("|", "\\|"), start), []
    for character in content:
        if character == "|":
            offset += 1
        offsets.append(offset)
        offset += 1
    return offsets


def _code_block(token: Token, lines: Sequence[re.Match[str]]) -> ProseBlock:
    assert token.map is not None
    (first, last), code = token.map, token.content.rstrip()
    offsets = _offsets_in_lines(code, lines[first + (token.type == "fence") : last])
    return _joined([_TextRun(code, 0, len(code), is_prose=False)], offsets)


def markdown_blocks(
    markdown: str, indented_code: bool = True, with_code: bool = False
) -> Iterator[ProseBlock]:
    """Yields each block's prose and, `with_code`, the blocks of code too.

    An indented block is prose, unless `indented_code`.
    """
    source = markdown.replace("\0", "\ufffd")
    first = int(source.startswith("\ufeff"))
    if front_matter := _FRONT_MATTER.match(source, first):
        first = front_matter.end()
    lines, env = list(_LINE.finditer(source, first)), dict[str, dict[int, int]]()
    tokens = _parser(indented_code).parse(source[first:], env)
    require(
        all(token.level < _DEEPEST - 1 for token in tokens),
        "The Markdown's lists or quotations are nested too deeply. Name the file .txt.",
    )
    cursor = 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        if with_code and token.type in ("fence", "code_block") and token.content.strip():
            yield _code_block(token, lines)
        if token.type not in ("inline", "html_block") or not token.content:
            continue
        assert token.map is not None
        content, inline, block_lines = token.content, token.children, lines[slice(*token.map)]
        if before and before.type in ("th_open", "td_open"):
            row = block_lines[0].start() + env["columns"][token.map[0]]
            offsets = _offsets_in_cell(content, source, max(cursor, row))
            cursor = offsets[-1] + 1
        elif before and before.type == "heading_open" and "#" in before.markup:
            start = source.index(
                content, source.index("#", block_lines[0].start()) + len(before.markup)
            )
            offsets = list(range(start, start + len(content)))
        else:
            offsets = _offsets_in_lines(content, block_lines)
        if is_block := token.type == "html_block":
            inline = _html_parser().parseInline(content)[0].children
        parts = list(_text_runs(inline or [], content))
        is_unparsed = is_block and not any(isinstance(part, Token) for part in parts)
        if is_unparsed and (not with_code or content.lstrip().startswith("<!--")):
            continue  # A comment or a tag that is never closed.
        groups = _without_tags(parts, is_block, with_code)
        yield from (_joined(runs, offsets) for runs in groups if runs)

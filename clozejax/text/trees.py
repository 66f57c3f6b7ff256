"""Holds constituency trees as words, tags and labelled spans. Reads and writes Penn brackets."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from clozejax.errors import InputError

TOKEN = re.compile(r"[()]|[^ \t\r\n()]+")
ROOTS = ("TOP", "ROOT", "")

_ESCAPES = {"(": "-LRB-", ")": "-RRB-", "{": "-LCB-", "}": "-RCB-", "[": "-LSB-", "]": "-RSB-"}
_UNESCAPES = {escape: bracket for bracket, escape in _ESCAPES.items()}


class Span(NamedTuple):
    start: int
    end: int
    label: str


@dataclasses.dataclass(frozen=True)
class Tree:
    words: tuple[str, ...]
    tags: tuple[str, ...]
    spans: tuple[Span, ...]
    """Parents before their children. Neither the root's bracket nor the tags are among them."""
    root: str = "TOP"

    def without(self, tags: Container[str]) -> "Tree":
        """Drops the words that have these tags, and the spans that are then empty."""
        kept = [tag not in tags for tag in self.tags]
        new_index = list(itertools.accumulate(kept, initial=0))
        spans = (Span(new_index[start], new_index[end], label) for start, end, label in self.spans)
        words, kept_tags = (tuple(itertools.compress(x, kept)) for x in (self.words, self.tags))
        return Tree(words, kept_tags, tuple(s for s in spans if s.start < s.end), self.root)

    def cleaned(self) -> "Tree":
        """Removes traces, function tags and indices: `NP-SBJ-1` and `NP=2` become `NP`."""
        tree = self.without(["-NONE-"])
        spans = (s._replace(label=re.sub(r"^([^-=]+)[-=].*", r"\1", s.label)) for s in tree.spans)
        return dataclasses.replace(tree, spans=tuple(spans))

    def chains(self) -> list[Span]:
        """Merges each unary chain into one span, whose label joins its labels, top first."""
        labels = collections.defaultdict(list)
        for start, end, label in self.spans:
            labels[start, end].append(label)
        return [Span(*bounds, " ".join(chain)) for bounds, chain in labels.items()]

    def brackets(self) -> str:
        """Writes the tree in Penn brackets, on one line."""
        opening, closing = [""] * len(self.words), [""] * len(self.words)
        for start, end, label in self.spans:
            opening[start] += f"({label} "
            closing[end - 1] += ")"
        leaves = zip(opening, self.tags, map(_escaped, self.words), closing, strict=True)
        return f"({self.root}" + "".join(" {}({} {}){}".format(*leaf) for leaf in leaves) + ")"


def from_chains(chains: Iterable[Span]) -> tuple[Span, ...]:
    """Undoes `Tree.chains`, given its spans in any order."""
    ordered = sorted(chains, key=lambda span: (span.start, -span.end))
    return tuple(span._replace(label=label) for span in ordered for label in span.label.split())


def _escaped(word: str) -> str:
    return re.sub(r"[()]", lambda match: _ESCAPES[match[0]], re.sub(r"\s", "_", word)) or "_"


def _unescaped(word: str) -> str:
    return re.sub("-[LR][RCS]B-", lambda match: _UNESCAPES[match[0]], word)


def read_tree(text: str, where: str) -> Tree:
    """Parses one tree in Penn brackets. `where` names its place in messages."""
    tokens = [*TOKEN.findall(text), "", "", "", ""]
    words: list[str] = []
    tags: list[str] = []
    spans: list[Span] = []
    unclosed: list[int] = []
    cursor = 0
    while not cursor or unclosed:
        token, label, word, after = tokens[cursor : cursor + 4]
        if token == ")" and unclosed:
            index = unclosed.pop()
            spans[index] = spans[index]._replace(end=len(words))
            cursor += 1
        elif token == "(" and label not in "()" and word not in "()" and after == ")":
            words.append(_unescaped(word))
            tags.append(label)
            cursor += 4
        elif token == "(":
            unclosed.append(len(spans))
            spans.append(Span(len(words), 0, "" if label in "()" else label))
            cursor += 1 if label in "()" else 2
        else:
            fault = f"{token!r:.40} is not in a bracket (TAG word)" if token else "it ends too soon"
            raise InputError(f"{where}: not a tree: {fault}.")
    if tokens[cursor]:
        raise InputError(f"{where}: not one tree: {tokens[cursor]!r:.40} follows its last bracket.")
    root = spans.pop(0).label if spans and spans[0].label in ROOTS else "TOP"
    named = tuple(span for span in spans if span.label and span.start < span.end)
    return Tree(tuple(words), tuple(tags), named, root)

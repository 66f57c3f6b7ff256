"""Reading trees in Penn brackets, from their own files or from records; or sentences to parse."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank
from clozejax.io.detect import FileStart, Guess, detect
from clozejax.io.formats import Format
from clozejax.io.record import Record, check_text
from clozejax.io.source import Source
from clozejax.tasks.labels.filters import keep_labelled
from clozejax.tasks.reader import Example, Reader
from clozejax.tasks.tag.reader import read_sentence
from clozejax.text.trees import TOKEN, Tree, read_tree
from clozejax.text.word_splitter import as_in_treebanks

_TREEBANK_NAME = re.compile(r"\.(ptb|mrg|trees?|gld|tst|parse)(\.|$)", re.IGNORECASE)
_OPENS_A_TREE = re.compile(r"\s*\(\s*([^\s()]*\s*\(|[A-Z]*\s*$)")
_COMMENT = re.compile(r"\s*(#|\*x\*)")


@dataclasses.dataclass(frozen=True)
class ParseExample(Example):
    """Its `texts` are the sentence's words."""

    tags: tuple[str, ...] = ()
    """The parts of speech that came with the words, if any did."""
    tree: Tree | None = None


def trees_of(examples: Sequence[ParseExample]) -> list[Tree]:
    return [example.tree for example in examples if example.tree]


def _tree_records(source: Source, encoding: str) -> Iterator[Record]:
    tokens: list[str] = []
    depth, where = 0, ""
    for number, line in enumerate(source.lines(encoding), 1):
        if not depth and _COMMENT.match(line):
            continue
        for token in TOKEN.findall(check_text(line, f"{source}, line {number}")):
            if not depth:
                where = f"{source}, line {number}"
                if token != "(":
                    raise InputError(f"{where}: {token!r:.40} stands outside any tree.")
            tokens.append(token)
            depth += {"(": 1, ")": -1}.get(token, 0)
            if not depth:
                text = " ".join(tokens).replace("( ", "(").replace(" )", ")")
                yield Record({"tree": text}, where)
                tokens = []
    if depth:
        raise InputError(f"{where}: the tree that starts here lacks {depth} closing bracket(s).")


class ParseReader(Reader[ParseExample]):
    has_lists = True

    def _holds_trees(self, start: FileStart) -> bool:
        is_named = _TREEBANK_NAME.search(start.file.path.name)
        return bool(self.labelled or is_named or _OPENS_A_TREE.match(start.first_line))

    def records(self, source: Source) -> Iterable[Record]:
        format = detect(source, self.options, [Guess(Format.BRACKETS, self._holds_trees)])
        if format == Format.BRACKETS:
            records = _tree_records(source, self.options.encoding)
        else:
            columns = [*self.column_names("text", "text"), *self.column_names("label", "tree")]
            records = source.records(self.options, [*columns, "words"], format)
        return keep_labelled(list(records), self, "tree") if self.labelled else records

    def example(self, record: Record) -> ParseExample:
        names = self.column_names("label", "tree")
        if not self.labelled and (record.find("words") or is_blank(record.optional(*names))):
            return ParseExample(record, read_sentence(record, self, as_in_treebanks).words)
        tree = read_tree(record.text(*names), record.where).cleaned()
        return ParseExample(record, tree.words, tree.tags, tree if self.labelled else None)

    def describe(self, examples: Sequence[ParseExample]) -> list[dict[str, Any]]:
        return [{"words": tree.words, "tree": tree.brackets()} for tree in trees_of(examples)]

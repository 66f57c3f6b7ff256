"""Trees in Penn brackets, in files of their own or in JSON Lines; or sentences to be parsed."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.cells import is_blank
from clozejax.io.files import check_text, open_text
from clozejax.io.records import Record, container_of, plain_lines
from clozejax.tasks.labels.filters import labelled_rows
from clozejax.tasks.reader import Format, Item, Reading
from clozejax.tasks.tag.reader import sentence_of
from clozejax.text.trees import TOKEN, read_tree
from clozejax.text.word_splitter import as_in_treebanks

_NAMED = re.compile(r"\.(ptb|mrg|trees?|gld|tst|parse)(\.|$)", re.IGNORECASE)
_OPENS_A_TREE = re.compile(r"\s*\(\s*([^\s()]*\s*\(|[A-Z]*\s*$)")
_COMMENT = re.compile(r"\s*(#|\*x\*)")


def _trees(lines: Iterable[str], path: Path) -> Iterator[Record]:
    tokens: list[str] = []
    depth, where = 0, ""
    for number, line in enumerate(lines, 1):
        if not depth and _COMMENT.match(line):
            continue
        for token in TOKEN.findall(check_text(line, f"{path}, line {number}")):
            if not depth:
                where = f"{path}, line {number}"
                if token != "(":
                    raise InputError(f"{where}: {token!r:.40} stands outside any tree.")
            tokens.append(token)
            depth += (token == "(") - (token == ")")
            if not depth:
                text = " ".join(tokens).replace("( ", "(").replace(" )", ")")
                yield Record({"tree": text}, where)
                tokens = []
    if depth:
        raise InputError(f"{where}: the tree that starts here lacks {depth} closing bracket(s).")


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    kind = reading.kind or container_of(path)
    names = [*reading.names("text", "text"), *reading.names("label", "tree")]
    if kind not in ("", "brackets", "conll"):
        yield from reading.records(path, [*names, "words"], kind)
        return
    with open_text(path, reading.encoding) as file:
        known = reading.labelled or kind == "brackets" or _NAMED.search(path.name)
        top = [] if known else list(itertools.islice(file, 20 if path.is_file() else 1))
        lines = itertools.chain(top, file)
        if known or _OPENS_A_TREE.match(next(filter(str.strip, top), "")):
            yield from _trees(lines, path)
        else:
            yield from plain_lines(lines, path, names[0])


def _item(record: Record, reading: Reading) -> Item:
    """Its `gold` is a `Tree`, and its `detail` the parts of speech that came with it, if any."""
    names = reading.names("label", "tree")
    has_tree = not is_blank(record.fields.get(record.find(names) or ""))
    if not reading.labelled and (record.find(["words"]) or not has_tree):
        return Item(record, sentence_of(record, reading, as_in_treebanks).words)
    tree = read_tree(record.text(*names), record.where).cleaned()
    return Item(record, tree.words, tree if reading.labelled else None, tree.tags)


def _shown(item: Item) -> dict[str, Any]:
    return {"words": item.texts, "tree": item.gold.brackets()}


TREES = Format(labelled_rows(_records, "tree"), _item, _shown, has_labels=False, words=True)

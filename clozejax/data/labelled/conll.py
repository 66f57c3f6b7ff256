"""Tagged sentences, from CoNLL's columns, JSON Lines or, to be tagged, plain text."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from clozejax.data.files import check_text, is_json_lines, kind_of, open_text
from clozejax.data.labelled.items import Format, Item, Reading, as_label, each_file, strings
from clozejax.data.records import Record, plain_lines, read_records
from clozejax.errors import InputError
from clozejax.text.words import Sentence

_NAMED = re.compile(r"\.(conll\w*|iob2?|bio(es)?)(\.|$)", re.IGNORECASE)
_CHUNK_TAG = re.compile(r"O|[BIESLU]-\S+")
_COMMENT = re.compile(r"# \S+( \S+)? = ")
_WORDS, _TAGS = ("words", "tokens"), ("tags", "ner_tags", "labels")


def _cells(line: str) -> list[str]:
    """Only tabs and spaces part cells. Where there are tabs, the word may hold a space."""
    word, tab, rest = line.strip(" \n").partition("\t")
    if tab:
        return [word.strip(" "), *re.findall(r"[^ \t]+", rest)]
    return re.findall(r"[^ ]+", word)


def _column(named: str, default: int, cells: list[str], where: str) -> str:
    if named and not (named.isdecimal() and 1 <= int(named) <= len(cells)):
        raise InputError(
            f"{where}: CoNLL's columns go by number, here 1 to {len(cells)}, not {named!r}."
        )
    return cells[int(named) - 1 if named else default]


def _sentences(lines: Iterable[str], path: Path, reading: Reading) -> Iterator[Record]:
    def ends(line: tuple[int, str]) -> bool:
        return not line[1].strip() or line[1].lstrip().startswith("-DOCSTART-")

    text, label = (
        getattr(reading.named, role) or re.sub(r".*\D.*", "", getattr(reading.columns, role))
        for role in ("text", "label")
    )
    width = 0
    numbered = (line for line in enumerate(lines, 1) if not _COMMENT.match(line[1]))
    for is_gap, group in itertools.groupby(numbered, ends):
        if is_gap:
            continue
        rows, words, tags = list(group), [], []
        for number, line in rows:
            where = f"{path}, line {number}"
            cells = _cells(check_text(line, where))
            width = width or len(cells)
            if len(cells) != width:
                raise InputError(f"{where}: has {len(cells)} column(s), the lines above {width}.")
            if reading.labelled and width == 1:
                raise InputError(f"{where}: has no tag. Expected a word, a space or tab, a tag.")
            words.append(_column(text if width > 1 else "", 0, cells, where))
            if reading.labelled or (width > 1 and not (label.isdecimal() and int(label) > width)):
                tags.append(_column(label, -1, cells, where))
        fields = {"words": words} | ({"tags": tags} if tags else {})
        yield Record(fields, f"{path}, the sentence at line {rows[0][0]}")


def _look_like_columns(top: list[str]) -> bool:
    """A single line is never enough, so that a pipe of sentences is always read as those."""
    if any(line.startswith("-DOCSTART-") for line in top):
        return True
    rows = [_cells(line) for line in top if line.strip() and not _COMMENT.match(line)]
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    tags = [row[-1] for row in rows]
    chunks = "O" in tags and all(map(_CHUNK_TAG.fullmatch, tags))
    return chunks or (len(rows) >= 5 and "".join(tags).isupper())


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    kind = reading.kind or ("jsonl" if is_json_lines(path) else kind_of(path))
    names = reading.names("text", "text")
    if kind == "jsonl" or (kind in ("csv", "lines") and not reading.labelled):
        yield from read_records(path, names, reading.encoding, kind)
        return
    with open_text(path, reading.encoding) as file:
        in_columns = reading.labelled or kind == "conll" or _NAMED.search(path.name)
        top = [] if in_columns else list(itertools.islice(file, 20 if path.is_file() else 1))
        lines = itertools.chain(top, file)
        if in_columns or _look_like_columns(top):
            yield from _sentences(lines, path, reading)
        elif kind == "tsv":
            yield from read_records(path, names, reading.encoding, kind)
        else:
            yield from plain_lines(lines, path, names[0])


def sentence_of(record: Record, reading: Reading, treebank: bool = False) -> Sentence:
    """From a list of words, or from raw text."""
    names = reading.names("text", *_WORDS, "text")
    if reading.named.text.isdecimal():
        names = [*names, "words"]
    if isinstance(record.get(*names), str) and not reading.labelled:
        return Sentence.of_text(record.text(*names), treebank)
    return Sentence.of_words(strings(record, *names))


def _item(record: Record, reading: Reading) -> Item:
    """Its `detail` is a `Sentence`."""
    sentence, tags = sentence_of(record, reading), None
    if reading.labelled:
        numbered = ["tags"] * reading.named.label.isdecimal()
        tags = record.get(*reading.names("label", *_TAGS), *numbered)
        if not isinstance(tags, list) or len(tags) != len(sentence.words):
            raise InputError(
                f"{record.where}: has {len(sentence.words)} words, so it needs a list of as many "
                f"tags, not {tags!r:.60}."
            )
        tags = [as_label(tag, record.where) for tag in tags]
    return Item(record, sentence.words, tags, sentence)


TAGGED = Format(each_file(_records), _item, words=True)

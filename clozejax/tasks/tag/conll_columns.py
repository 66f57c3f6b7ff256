"""Telling a CoNLL file's columns apart by what they hold, to find the words and the tags."""

import dataclasses
import re
from collections.abc import Iterable

from clozejax.errors import InputError
from clozejax.io.record import column_key
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.tag.example import TAG_COLUMNS, WORD_COLUMNS
from clozejax.tasks.tag.schemes import usual_spellings

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
INDEX = re.compile(r"[0-9]+([-.][0-9]+)?")
LANGUAGE = re.compile(r"^[A-Za-z]{2,6}([-_][A-Za-z]+)*:(?=.)")
_NUMERIC = re.compile(r"[0-9][-0-9._:]*")
_SPACED_TYPE = re.compile(r"(.*? )([BIESLUM][-_].*)")


def split_cells(line: str) -> list[str]:
    """Splits a line at tabs and spaces. Where there are tabs, the word may hold a space."""
    word, tab, rest = line.strip(" \n").partition("\t")
    if tab:
        return [word.strip(" "), *re.findall(r"[^ \t]+", rest)]
    return re.findall(r"[^ ]+", word)


def _split_wide_cells(line: str) -> list[str]:
    """Splits a line in which any cell between tabs may hold a space, or a last tag's type may."""
    if "\t" in line:
        return [cell.strip(" \n") for cell in line.split("\t")]
    spaced = _SPACED_TYPE.fullmatch(line.strip(" \n"))
    return [*split_cells(spaced[1]), spaced[2]] if spaced else split_cells(line)


def _attributes(cell: str) -> dict[str, str]:
    return {column_key(key): value for key, value in re.findall(r"([^|=]+)=([^|]*)", cell)}


@dataclasses.dataclass(frozen=True)
class ConllColumns:
    count: int
    has_indices: bool
    """Whether the first column numbers the words."""
    has_entities: bool
    word: int
    tag: int | None
    attribute: str
    """If set, the tag is this attribute of its cell, as in CoNLL-U's `name=B-PER|SpaceAfter=No`."""
    has_languages: bool
    """Whether each word has a language before it, as in `en:Oslo`."""

    def cells(self, line: str) -> list[str]:
        return cells if len(cells := split_cells(line)) == self.count else _split_wide_cells(line)

    def is_comment(self, line: str) -> bool:
        """Judges a line above a sentence. `#` and `#tag` are words wherever they can be."""
        cells = self.cells(line)
        if line[0] != "#" or self.has_indices or len(cells) != self.count:
            return line[0] == "#"
        is_tag = re.fullmatch(r"[Oo0]|\w\W.+|\w_.+|.+[-_]\w", cells[self.tag or 0])
        return self.has_entities and cells[0] == "#" and not is_tag

    def word_in(self, cells: list[str]) -> str:
        return LANGUAGE.sub("", cells[self.word]) if self.has_languages else cells[self.word]

    def tag_in(self, cells: list[str]) -> str:
        cell = cells[self.tag or 0]
        if not self.attribute:
            return cell
        return _attributes(cell).get(self.attribute, "O" if self.has_entities else "_")


def _chosen_column(
    role: str, header: list[str], count: int, reader: AnyReader, where: str
) -> int | None:
    """Finds the column that the user has named, or that training read, by number or by name."""
    for name in reader.column_names(role):
        if name.isdecimal() and 1 <= int(name) <= count:
            return int(name) - 1
        if column_key(name) in header:
            return header.index(column_key(name))
        if reader.named_column(role) and (reader.labelled or (role == "text" and count > 1)):
            names = f", or as {header}" if header else ""
            raise InputError(
                f"{where}: CoNLL's columns go by number, here 1 to {count}{names}, not {name!r}."
            )
    return None


def _entity_attributes(cells: Iterable[str]) -> list[str]:
    values: dict[str, set[str]] = {}
    for key, value in (pair for cell in cells for pair in _attributes(cell).items()):
        values.setdefault(key, set()).add(value)
    return [key for key in values if usual_spellings(values[key])]


def _guess_tag_column(
    columns: list[set[str]], with_entities: list[int], has_indices: bool, reader: AnyReader
) -> int:
    """Takes the last, unless tags come first, or it has nested entities, lemmas or confidences."""
    last, has_names = columns[-1], reader.options.labels or reader.columns.labels
    if not with_entities:
        return len(columns) - 1
    if with_entities == [0]:
        return 0
    words = {word.casefold() for word in columns[0]}
    has_confidences = not (has_indices or has_names) and all(map(_NUMERIC.fullmatch, last))
    has_lemmas = 2 * sum(cell.casefold() in words for cell in last) > len(last) > 4
    if has_confidences or has_lemmas:
        return with_entities[-1]
    if not has_indices:
        return len(columns) - 1
    types = [{x[2:] for x in usual_spellings(columns[at]).values()} - {""} for at in with_entities]
    return with_entities[0] if types[0] & types[-1] else with_entities[-1]


def find_columns(
    lines: list[str], header: list[str], where: str, reader: AnyReader
) -> ConllColumns:
    """Works the columns out from a file's first lines, and from its header if it has one."""
    lines = [line for line in lines if line[0] != "#"] or lines
    rows = list(map(split_cells, lines))
    if len(set(map(len, rows))) > 1:
        rows = [_split_wide_cells(x if "\t" in x.strip() else x.rstrip()) for x in lines]
    count = len(rows[0])
    columns = list(map(set, zip(*(row for row in rows if len(row) == count), strict=True)))
    numbering = [at for at in range(count) if all(map(INDEX.fullmatch, columns[at]))]
    has_indices = 0 in numbering and any(map(str.isdecimal, columns[0]))
    has_indices &= count > (2 if reader.labelled else 1)
    if not header and has_indices and count == len(CONLLU):
        header = CONLLU
    with_entities = [at for at in range(count) if usual_spellings(columns[at])]
    with_attributes = [at for at, name in enumerate(header[:count]) if name in ("feats", "misc")]

    wanted, attribute = column_key("".join(reader.column_names("label"))), ""
    holders = [at for at in with_attributes if any(wanted in _attributes(x) for x in columns[at])]
    tag: int | None
    if holders and wanted not in header:
        tag, attribute = holders[-1], wanted
    else:
        tag = _chosen_column("label", header, count, reader, where)
    if tag is None and count > (2 if has_indices else 1):
        named = [header.index(name) for name in (*TAG_COLUMNS, "upos") if name in header]
        tag = named[0] if named else _guess_tag_column(columns, with_entities, has_indices, reader)
        says_nothing = len(columns[tag] - {"_"}) < 2
        if with_attributes and says_nothing and _entity_attributes(columns[with_attributes[-1]]):
            tag = with_attributes[-1]
    entity_attributes = _entity_attributes(columns[tag or 0]) if tag in with_attributes else []
    if entity_attributes and not attribute:
        attribute = entity_attributes[0]

    word = _chosen_column("text", header, count, reader, where)
    if word is None:
        named = [header.index(name) for name in (*WORD_COLUMNS, "text", "form") if name in header]
        free = [at for at in range(count) if at != tag and not (has_indices and at in numbering)]
        free.sort(key=lambda at: all(map(_NUMERIC.fullmatch, columns[at])))
        word = [*named, *free, 0][0]
    has_entities = attribute in entity_attributes if attribute else tag in with_entities
    has_languages = len(columns[word]) > 1 and all(map(LANGUAGE.match, columns[word]))
    return ConllColumns(count, has_indices, has_entities, word, tag, attribute, has_languages)

"""CoNLL's layouts: a line for each word, whose columns are told apart by what they hold."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from clozejax.errors import InputError
from clozejax.io.files import check_text, without_mark
from clozejax.io.records import Record
from clozejax.io.tables import plain
from clozejax.tasks.reader import Reading
from clozejax.tasks.tag.tags import chunk_spelling

WORDS = ("words", "tokens", "word", "token")
TAGS = ("tags", "ner_tags", "labels", "tag", "label", "ner_tag", "ner")
LANGUAGE = re.compile(r"^[A-Za-z]{2,6}([-_][A-Za-z]+)*:(?=.)")

Lines = list[tuple[int, str]]

_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_COMMENT = re.compile(r"# \S+( \S+)? = ")
_INDEX = re.compile(r"[0-9]+([-.][0-9]+)?")
_PLACE = re.compile(r"[0-9][-0-9._:]*")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_SPACED_TYPE = re.compile(r"(.*? )([BIESLUM][-_].*)")
_SENTENCES_WEIGHED = 500


def _cells(line: str) -> list[str]:
    """Only tabs and spaces part cells. Where there are tabs, the word may hold a space."""
    word, tab, rest = line.strip(" \n").partition("\t")
    if tab:
        return [word.strip(" "), *re.findall(r"[^ \t]+", rest)]
    return re.findall(r"[^ ]+", word)


def _wide_cells(line: str) -> list[str]:
    """Any cell between tabs may hold a space, and so may a last tag's type."""
    if "\t" in line:
        return [cell.strip(" \n") for cell in line.split("\t")]
    spaced = _SPACED_TYPE.fullmatch(line.strip(" \n"))
    return [*_cells(spaced[1]), spaced[2]] if spaced else _cells(line)


def _unquoted(line: str) -> str:
    """R quotes the tag too, and pandas only a word that holds a quote. Other quotes are text."""
    if '"' not in line or "\t" not in line:
        return line
    cells = line.removesuffix("\n").split("\t")
    quoted = [_QUOTED.fullmatch(cell.replace('\\"', '""')) for cell in cells]
    inner = (x and (quoted[-1] or '""' in x[1]) and x[1].replace('""', '"') for x in quoted)
    return "\t".join(own or cell for own, cell in zip(inner, cells, strict=True))


def _attributes(cell: str) -> dict[str, str]:
    return {plain(key): value for key, value in re.findall(r"([^|=]+)=([^|]*)", cell)}


@dataclasses.dataclass(frozen=True)
class _Layout:
    width: int
    indexed: bool
    chunks: bool
    word: int = 0
    tag: int | None = None
    key: str = ""
    """The tag is this attribute of its cell, as in CoNLL-U's `name=B-PER|SpaceAfter=No`."""
    languages: bool = False

    def cells(self, line: str) -> list[str]:
        return cells if len(cells := _cells(line)) == self.width else _wide_cells(line)

    def is_comment(self, line: str) -> bool:
        """Above a sentence. `#` and `#tag` are words wherever the line can be a word's."""
        cells = self.cells(line)
        if line[0] != "#" or self.indexed or len(cells) != self.width:
            return line[0] == "#"
        tag = cells[self.tag or 0]
        return (
            self.chunks
            and cells[0] == "#"
            and not re.fullmatch(r"[Oo0]|\w\W.+|\w_.+|.+[-_]\w", tag)
        )

    def by_id(self, group: Lines) -> list[Lines]:
        """Sentences need no blank lines if a first number counts them, or starts again in each."""
        ids = [line.split()[0] for _, line in group] if self.indexed else []
        if any(a == b and a.isdecimal() for a, b in itertools.pairwise(ids)):
            starts = [at for at in range(1, len(ids)) if ids[at] != ids[at - 1]]
        else:
            numbered = [at for at, name in enumerate(ids) if name.isdecimal()]
            starts = [at for at in numbered[1:] if ids[at] == ids[numbered[0]]]
        return [group[a:b] for a, b in itertools.pairwise([0, *starts, len(group)])]

    def tag_of(self, cells: list[str]) -> str:
        cell = cells[self.tag or 0]
        return _attributes(cell).get(self.key, "O" if self.chunks else "_") if self.key else cell


def _place(role: str, header: list[str], width: int, reading: Reading, where: str) -> int | None:
    """The column that the user has named, or that training read, by its number or its name."""
    for name in reading.names(role):
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        if plain(name) in header:
            return header.index(plain(name))
        if getattr(reading.named, role) and (reading.labelled or (role == "text" and width > 1)):
            raise InputError(
                f"{where}: CoNLL's columns go by number, here 1 to {width}"
                f"{f', or as {header}' * bool(header)}, not {name!r}."
            )
    return None


def _entity_keys(cells: Iterable[str]) -> list[str]:
    values: dict[str, set[str]] = {}
    for key, value in (pair for cell in cells for pair in _attributes(cell).items()):
        values.setdefault(key, set()).add(value)
    return [key for key in values if chunk_spelling(values[key])]


def _tag_column(
    columns: list[set[str]], chunked: list[int], indexed: bool, reading: Reading
) -> int:
    """The last, unless tags come first, or the last has nested entities, lemmas or confidences."""
    last, has_names = len(columns) - 1, reading.named.labels or reading.columns.labels
    if chunked == [0]:
        return 0
    if chunked and not (indexed or has_names) and all(map(_PLACE.fullmatch, columns[last])):
        return chunked[-1]
    words = {word.casefold() for word in columns[0]}
    if chunked and 2 * sum(x.casefold() in words for x in columns[last]) > len(columns[last]) > 4:
        return chunked[-1]
    if not (indexed and chunked):
        return last
    types = [{tag[2:] for tag in chunk_spelling(columns[at]).values()} - {""} for at in chunked]
    return chunked[0] if types[0] & types[-1] else chunked[-1]


def _layout(lines: list[str], header: list[str], where: str, reading: Reading) -> _Layout:
    lines = [line for line in lines if line[0] != "#"] or lines
    rows = list(map(_cells, lines))
    if len(set(map(len, rows))) > 1:
        rows = [_wide_cells(line.rstrip() if "\t" not in line.strip() else line) for line in lines]
    width = len(rows[0])
    columns = [
        set(cells) for cells in zip(*(row for row in rows if len(row) == width), strict=True)
    ]
    counters = [at for at in range(width) if all(map(_INDEX.fullmatch, columns[at]))]
    indexed = 0 in counters and any(map(str.isdecimal, columns[0])) and width > 1 + reading.labelled
    header = header or _CONLLU * (indexed and width == len(_CONLLU))
    chunked = [at for at in range(width) if chunk_spelling(columns[at])]

    key, wanted = "", plain("".join(reading.names("label")))
    listing = [at for at in range(width) if header[at : at + 1] in (["feats"], ["misc"])]
    holders = [at for at in listing if any(wanted in _attributes(cell) for cell in columns[at])]
    tag: int | None
    if holders and wanted not in header:
        tag, key = holders[-1], wanted
    else:
        tag = _place("label", header, width, reading, where)
    if tag is None and width > 1 + indexed:
        usual = [header.index(name) for name in (*TAGS, "upos") if name in header]
        tag = usual[0] if usual else _tag_column(columns, chunked, indexed, reading)
        if listing and len(columns[tag] - {"_"}) < 2 and _entity_keys(columns[listing[-1]]):
            tag = listing[-1]
    if tag in listing and not key:
        key = "".join(_entity_keys(columns[tag or 0])[:1])

    word = _place("text", header, width, reading, where)
    if word is None:
        usual = [header.index(name) for name in (*WORDS, "text", "form") if name in header]
        free = [at for at in range(width) if at != tag and not (indexed and at in counters)]
        free.sort(key=lambda at: all(map(_PLACE.fullmatch, columns[at])))
        word = [*usual, *free, 0][0]
    chunks = key in _entity_keys(columns[tag or 0]) if key else tag in chunked
    languages = len(columns[word]) > 1 and all(map(LANGUAGE.match, columns[word]))
    return _Layout(width, indexed, chunks, word, tag, key, languages)


def _tell(layout: _Layout, reading: Reading) -> None:
    if layout.languages:
        reading.notes.add("The language before each word, as in en:Oslo, is left out.")
    if reading.labelled and layout.tag is not None and (layout.width > 2 or layout.word):
        reading.notes.add(
            f"Of {layout.width} columns, the words are column {layout.word + 1} and the tags "
            f"{f'{layout.key}= in ' * bool(layout.key)}column {layout.tag + 1}. data.text_column "
            "and data.label_column choose others."
        )


def _is_header(cells: Iterable[str]) -> bool:
    names = set(map(plain, cells))
    return bool(names & {*WORDS, "text"} and names & set(TAGS))


def _groups(lines: Iterable[str], path: Path, header: list[str]) -> Iterator[Lines]:
    """Each sentence's lines. The columns' names, if the file begins with them, fill `header`."""

    def numbered() -> Iterator[tuple[int, str]]:
        for number, line in enumerate(lines, 1):
            line = _unquoted(without_mark(check_text(line, f"{path}, line {number}")))
            names = list(map(plain, _cells(line))) if number == 1 else []
            if names[:3] == ["#", "global.columns", "="]:
                header.extend(names[3:])
            elif _is_header(names):
                header.extend(names)
            elif header and list(map(plain, _cells(line))) == header:
                yield number, ""  # Files were joined here.
            elif not _COMMENT.match(line):
                yield number, line

    def ends(line: tuple[int, str]) -> bool:
        return not line[1].strip() or "-DOCSTART-" in line[1].split()[:2]

    return (list(group) for is_gap, group in itertools.groupby(numbered(), ends) if not is_gap)


def sentences(lines: Iterable[str], path: Path, reading: Reading) -> Iterator[Record]:
    header: list[str] = []
    groups = _groups(lines, path, header)
    top = list(itertools.islice(groups, _SENTENCES_WEIGHED if path.is_file() else 1))
    if not top:
        return
    layout = _layout([line for group in top for _, line in group], header, str(path), reading)
    _tell(layout, reading)
    for group in itertools.chain.from_iterable(map(layout.by_id, itertools.chain(top, groups))):
        words, tags = [], []
        for number, line in itertools.dropwhile(lambda line: layout.is_comment(line[1]), group):
            cells, where = layout.cells(line), f"{path}, line {number}"
            if len(cells) != layout.width:
                count = len(_cells(line))
                raise InputError(f"{where}: has {count} column(s), the lines above {layout.width}.")
            if reading.labelled and layout.tag is None:
                raise InputError(f"{where}: has no tag. Expected a word, a space or tab, a tag.")
            # CoNLL-U's `2-3` is what two words below it were written as, and `5.1` is unspoken.
            if not layout.indexed or cells[0].isdecimal() or not _INDEX.fullmatch(cells[0]):
                word = cells[layout.word]
                words.append(LANGUAGE.sub("", word) if layout.languages else word)
                tags += [] if layout.tag is None else [layout.tag_of(cells)]
        if words:
            fields = {"words": words} | ({"tags": tags} if tags else {})
            yield Record(fields, f"{path}, the sentence at line {group[0][0]}")


def look_like_columns(top: Sequence[str], known: Iterable[object]) -> bool:
    """A single line is never enough, so that a pipe of sentences is always read as those."""
    if any(line.startswith("-DOCSTART-") for line in top):
        return True
    rows = [_cells(_unquoted(line)) for line in top if line.strip() and line[0] != "#"]
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    if _is_header(rows[0]) or (len(rows) >= 5 and "".join(row[-1] for row in rows).isupper()):
        return True
    if len(rows[0]) == len(_CONLLU) and all(_INDEX.fullmatch(row[0]) for row in rows):
        return True
    if {row[-1] for row in rows} <= set(map(str, known)):
        return True
    ends = ({row[at] for row in rows} for at in (-1, 0))
    return any(tags & {"O", "o"} and tags <= {"O", *chunk_spelling(tags)} for tags in ends)

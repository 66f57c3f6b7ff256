"""CoNLL files: a line for each word, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from clozejax.errors import InputError
from clozejax.io.files import without_byte_order_mark
from clozejax.io.record import Record, check_text, column_key
from clozejax.io.source import Source
from clozejax.tasks.reader import AnyReader
from clozejax.tasks.tag.conll_columns import CONLLU, INDEX, ConllColumns, find_columns, split_cells
from clozejax.tasks.tag.example import TAG_COLUMNS, WORD_COLUMNS
from clozejax.tasks.tag.schemes import usual_spellings

_Lines = list[tuple[int, str]]
"""Each line after its number."""

_COMMENT = re.compile(r"# \S+( \S+)? = ")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_SENTENCES_EXAMINED = 500


def _unquoted(line: str) -> str:
    """Removes quoting. R quotes the tag too, and pandas only a word that holds a quote."""
    if '"' not in line or "\t" not in line:
        return line
    cells = line.removesuffix("\n").split("\t")
    matches = [_QUOTED.fullmatch(cell.replace('\\"', '""')) for cell in cells]
    for at, match in enumerate(matches):
        if match and (matches[-1] or '""' in match[1]):
            cells[at] = match[1].replace('""', '"')
    return "\t".join(cells)


def _is_header(cells: Iterable[str]) -> bool:
    names = set(map(column_key, cells))
    return bool(names & {*WORD_COLUMNS, "text"} and names & set(TAG_COLUMNS))


def _paragraphs(source: Source, encoding: str, header: list[str]) -> Iterator[_Lines]:
    """Yields the lines between blank ones. If the file names its columns, they fill `header`."""

    def numbered() -> Iterator[tuple[int, str]]:
        for number, line in enumerate(source.lines(encoding), 1):
            line = _unquoted(without_byte_order_mark(check_text(line, f"{source}, line {number}")))
            names = list(map(column_key, split_cells(line))) if number == 1 or header else []
            if number == 1 and names[:3] == ["#", "global.columns", "="]:
                header.extend(names[3:])
            elif number == 1 and _is_header(names):
                header.extend(names)
            elif header and names == header:
                yield number, ""  # Files were joined here.
            elif not _COMMENT.match(line):
                yield number, line

    def is_gap(line: tuple[int, str]) -> bool:
        return not line[1].strip() or "-DOCSTART-" in line[1].split()[:2]

    return (list(lines) for gap, lines in itertools.groupby(numbered(), is_gap) if not gap)


def _split_by_index(lines: _Lines) -> list[_Lines]:
    """Splits sentences where the first number, which counts them or their words, shows one ends."""
    ids = [line.split()[0] for _, line in lines]
    if any(a == b and a.isdecimal() for a, b in itertools.pairwise(ids)):
        starts = [at for at in range(1, len(ids)) if ids[at] != ids[at - 1]]
    else:
        numbered = [at for at, name in enumerate(ids) if name.isdecimal()]
        starts = [at for at in numbered[1:] if ids[at] == ids[numbered[0]]]
    return [lines[start:end] for start, end in itertools.pairwise([0, *starts, len(lines)])]


def _note_columns(columns: ConllColumns, reader: AnyReader) -> None:
    if columns.has_languages:
        reader.notes.add("The language before each word, as in en:Oslo, is left out.")
    if reader.labelled and columns.tag is not None and (columns.count > 2 or columns.word):
        attribute = f"{columns.attribute}= in " if columns.attribute else ""
        reader.notes.add(
            f"Of {columns.count} columns, the words are column {columns.word + 1} and the tags "
            f"{attribute}column {columns.tag + 1}. data.text_column and data.label_column choose "
            "others."
        )


def _sentence(lines: _Lines, columns: ConllColumns, source: Source, labelled: bool) -> Record:
    rows = []
    for number, line in itertools.dropwhile(lambda line: columns.is_comment(line[1]), lines):
        cells, where = columns.cells(line), f"{source}, line {number}"
        if len(cells) != columns.count:
            count = len(split_cells(line))
            raise InputError(f"{where}: has {count} column(s), the lines above {columns.count}.")
        if labelled and columns.tag is None:
            raise InputError(f"{where}: has no tag. Expected a word, a space or tab, a tag.")
        # CoNLL-U's `2-3` is what two words below it were written as, and `5.1` is unspoken.
        if not columns.has_indices or cells[0].isdecimal() or not INDEX.fullmatch(cells[0]):
            rows.append(cells)
    fields = {"words": list(map(columns.word_in, rows))}
    if columns.tag is not None:
        fields["tags"] = list(map(columns.tag_in, rows))
    return Record(fields, f"{source}, the sentence at line {lines[0][0]}")


def sentences(source: Source, reader: AnyReader) -> Iterator[Record]:
    """Yields each sentence's `words` and, if the file has them, its `tags`."""
    header: list[str] = []
    paragraphs = _paragraphs(source, reader.options.encoding, header)
    if not (
        top := list(itertools.islice(paragraphs, 1 if source.is_pipe else _SENTENCES_EXAMINED))
    ):
        return
    columns = find_columns(
        [line for lines in top for _, line in lines], header, source.name, reader
    )
    _note_columns(columns, reader)
    for paragraph in itertools.chain(top, paragraphs):
        for lines in _split_by_index(paragraph) if columns.has_indices else [paragraph]:
            if (record := _sentence(lines, columns, source, reader.labelled)).fields["words"]:
                yield record


def is_conll(top: Sequence[str], known_tags: Iterable[object]) -> bool:
    """Judges a file's first lines. One line is never enough, so a pipe of sentences stays that."""
    if any(line.startswith("-DOCSTART-") for line in top):
        return True
    rows = [split_cells(_unquoted(line)) for line in top if line.strip() and line[0] != "#"]
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    if _is_header(rows[0]) or (len(rows) >= 5 and "".join(row[-1] for row in rows).isupper()):
        return True
    if len(rows[0]) == len(CONLLU) and all(INDEX.fullmatch(row[0]) for row in rows):
        return True
    if {row[-1] for row in rows} <= set(map(str, known_tags)):
        return True
    ends = ({row[at] for row in rows} for at in (-1, 0))
    return any(tags & {"O", "o"} and tags <= {"O", *usual_spellings(tags)} for tags in ends)

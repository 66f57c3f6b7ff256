"""Tables of cells, from CSV, TSV or a spreadsheet: finding the header, and naming the cells."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.errors import InputError
from clozejax.io.files import LONGEST_LINE, STDIN, check_text, open_bytes, open_text
from clozejax.io.formulas import unguarded
from clozejax.io.notes import Notes

Rows = Iterator[tuple[int, list[str]]]
"""Each with the number of its first line."""
Named = Iterator[tuple[str, dict[str, Any]]]

# A header must be among a table's first rows; the rows above it are a title.
HEADER_ROWS = 10
_DELIMITERS = ",;|\t"
# The one GLUE table without a header.
_COLA_ROW = re.compile(r"[^\t]*\t *[01] *\t[*? ]*\t[^\t]*")
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')
_LINES_WEIGHED, _QUOTED_LINES_WEIGHED = 10**6, 5000


def plain(name: object) -> str:
    """A column's name, whatever its letter case or the spaces round it."""
    return "_".join(str(name).casefold().split())


def _parsed(lines: Iterable[str], delimiter: str, **options: Any) -> Rows:
    """The `csv` module's limit on a cell is the whole process's, so it is raised row by row."""
    reader, number = csv.reader(lines, delimiter=delimiter, **options), 1
    while True:
        before = csv.field_size_limit(LONGEST_LINE)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise csv.Error(number, error) from None
        finally:
            csv.field_size_limit(before)
        if cells is None:
            return
        yield number, cells
        number = reader.line_num + 1


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def header_at(top: Sequence[list[str]], names: Sequence[str]) -> int | None:
    """The first row that has one of the names."""
    wanted = set(map(plain, names))
    for index, cells in enumerate(top):
        found = [plain(cell.strip(' "')) for cell in cells]
        # Numbers are names only where a writer has numbered the columns itself.
        numbers = [name for name in found if name]
        counts = any(numbers == [str(n + x) for n in range(len(numbers))] for x in (0, 1))
        places = set() if counts and not index else {str(n + 1) for n in range(len(cells))}
        if wanted.intersection(found) - places:
            *above, own = map(_filled, top[: index + 1])
            # Right under a row as full as itself, this is data that happens to read "text".
            is_data = above and above[-1] >= own and (own > 1 or len(above) > 1)
            return None if is_data else index
    return None


def is_numbered(top: Sequence[list[str]], names: Sequence[str]) -> bool:
    width = max(map(len, top), default=0)
    return any(name.isdecimal() and 1 <= int(name) <= width for name in names)


def no_header(place: str, top: Sequence[list[str]], names: Sequence[str]) -> InputError:
    first = [cell.strip()[:30] for cell in max(top, key=_filled, default=[])[:30]]
    return InputError(
        f"{place}: no header names a column {names[0]!r}; its columns begin {first}. Name "
        "another with --text-column, or with --config.data.text_column and "
        "--config.data.label_column for training. If it has no header, give them by number from 1."
    )


def _named(rows: Rows, header: list[str], place: str, notes: Notes) -> Named:
    named = [plain(name) for name in header if name]
    can_repeat = len(named) > 1 and not named[0].isdecimal()
    for number, cells in rows:
        where = f"{place} {number}"
        # `""` alone is how a table of one column writes an empty text.
        if not _filled(cells) and (cells != [""] or len(named) > 1):
            continue
        spelt = (plain(cell.strip('\ufeff "')) for cell in cells if cell.strip())
        again = list(itertools.takewhile(named.__contains__, spelt)) if can_repeat else []
        if again and sorted(again) == sorted(named) and _filled(cells) == len(named):
            if again != named:
                raise InputError(
                    f"{where}: repeats the header with its columns in another order. Give the "
                    "files that were joined as a list: a.csv,b.csv."
                )
            notes.skip("repeat the header")
            notes.add("A row that repeats the header, as joining files leaves, is no example.")
            continue
        if len(cells) < len(named) or _filled(cells[len(header) :]):
            raise InputError(f"{where}: has {len(cells)} fields, but the header has {len(header)}.")
        pairs = enumerate(zip(header, cells, strict=False), 1)
        yield where, {name or f"column {at}": cell for at, (name, cell) in pairs if name or cell}


def table(rows: Rows, has_header: bool, place: str, notes: Notes, quoted: bool = False) -> Named:
    """`rows` start at the header. Without one, columns are named by their numbers."""
    rows = itertools.dropwhile(lambda row: not _filled(row[1]), rows)
    number, cells = next(rows, (1, []))
    header = [name.strip().strip('"') for name in cells]
    if not has_header:
        if header_at([cells], ["text", "label", "sentence"]) is not None:
            raise InputError(f"{place} {number}: is a header, so name the columns: {header}.")
        notes.add("Columns go by number, and the first row is an example, not a header.")
        header = [str(at) for at in range(1, len(cells) + 1)]
        rows = itertools.chain([(number, cells)], rows)
    named = [plain(name) for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{place} {number}: two columns have the same name: {header}.")
    for first in rows:
        # R quotes its header, and leaves the column of row numbers out of it.
        if quoted and _filled(first[1]) == len(header) + 1 and first[1][0].isdecimal():
            header = ["", *header]
        yield from _named(itertools.chain([first], rows), header, place, notes)


def without_guards(rows: Rows, path: Path, notes: Notes, has_mark: bool = False) -> Rows:
    """Removes the apostrophes before cells like formulas, if the table may be one that we wrote.

    Ours begin with a byte-order mark. Once saved again, they still have their probabilities.
    """
    if (header := next(rows, None)) is None:
        return
    rows = itertools.chain([header], rows)
    if not (has_mark or {"probability", "probabilities"} & set(map(plain, header[1]))):
        yield from rows
        return
    for number, cells in rows:
        texts = list(map(unguarded, cells))
        if texts != cells:
            notes.add(f"In {path}, a ' before =, +, - or @ guards a cell, and is not its text.")
        yield number, texts


def _has_mark(path: Path) -> bool:
    if path == STDIN or not path.is_file():
        return False
    with open_bytes(path) as file:
        return file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _tsv_quote(lines: Iterable[str]) -> str | None:
    """How a TSV spells a quote inside a quoted cell, or None if its quotes are text, as in GLUE.

    A writer that quotes leaves no quote outside a quoted cell, and has a reason for each cell
    that it quotes: a quote, a tab or a line break in it; for Excel, a comma; or it quotes all.
    """
    with_quotes: list[str] = []
    count, quotes, commas, widths = 0, 0, 0, set()
    for line in filter(str.strip, itertools.islice(lines, _LINES_WEIGHED)):
        count, quotes, commas = count + 1, quotes + line.count('"'), commas + line.count(",")
        widths.add(line.count("\t"))
        with_quotes += [line] * ('"' in line)
        if len(with_quotes) >= _QUOTED_LINES_WEIGHED and quotes % 2 == 0:
            break
    for spelling in ('""', '\\"') if with_quotes else ():
        text = "".join(with_quotes).replace(spelling, '""')
        if '"' not in _QUOTED_CELL.sub("", text):
            inside, is_ragged = "".join(_QUOTED_CELL.findall(text)), len(widths) > 1
            if "\n" in inside and not is_ragged:
                return None
            every_row = len(with_quotes) >= max(count - 1, 2)
            is_needed = '"' in inside or (is_ragged and re.search("[\t\n]", inside))
            if is_needed or every_row or 0 < inside.count(",") == commas:
                return spelling
    return None


def _by_header(top: list[str], kind: str, names: Sequence[str]) -> tuple[int, str] | None:
    """The header's line and the table's delimiter."""
    order = "\t" * (kind == "tsv") + _DELIMITERS
    splits = {key: [next(_parsed([line], key))[1] for line in top] for key in order}
    found = [(at, key) for key in splits if (at := header_at(splits[key], names)) is not None]
    return min(found, key=lambda own: (own[0], -len(splits[own[1]][own[0]])), default=None)


def _by_shape(top: list[str]) -> tuple[str, list[list[str]]]:
    """The delimiter that gives rows of one width, and those. Prose has commas by chance."""
    for key in reversed(_DELIMITERS):
        quoting = csv.QUOTE_NONE if key == "\t" else csv.QUOTE_MINIMAL
        rows = [cells for _, cells in _parsed(top, key, quoting=quoting) if _filled(cells)]
        # The last row may go on below the top.
        widths = set(map(len, rows[:-1] if len(top) >= HEADER_ROWS and rows[1:] else rows))
        if len(widths) == 1 and widths != {1}:
            break
    return key, rows


def _is_spaced(top: list[str], delimiter: str) -> bool:
    """Whether a space follows each delimiter, as the header shows, or a quote after one."""
    later, mark = next(_parsed(top, delimiter))[1][1:], re.escape(delimiter)
    unquoted = re.sub(rf'(?<![^{mark}\n])"(?:[^"]|"")*+"?', "", "".join(top))
    quotes_late = re.search(rf'{mark} "(?:[^"]|"")*+"({mark}|$)', unquoted, re.MULTILINE)
    return bool(quotes_late or (later and all(cell.startswith(" ") for cell in later)))


def _check_unquoted(top: list[str], where: str) -> None:
    """Refuses a TSV whose quotes are taken as text, if its first two rows quote their cells."""
    rows = [line.strip().split("\t") for line in top if line.strip()][:2]
    quoted = [[bool(re.fullmatch('".+"', cell)) for cell in row] for row in rows]
    if len(rows) == 2 and all(quoted[0]) and any(quoted[1]):
        raise InputError(
            f"{where}: is quoted, but below it a quote is out of place. Inside a quoted cell, "
            'write a quote as "".'
        )


def delimited(
    path: Path, kind: str, names: Sequence[str], encoding: str, notes: Notes, legacy: bool
) -> Named:
    """A `csv` follows CSV's quoting. A `tsv` has any delimiter, but with tabs it may not quote."""
    place = f"{path}, line"
    with open_text(path, encoding) as file:
        top: list[str] = []
        for line in file:
            top.append(check_text(line, str(path)))
            if len(top) >= HEADER_ROWS and line.strip():
                break
        if not "".join(top).strip():
            return
        if not (found := _by_header(top, kind, names)):
            delimiter, rows = _by_shape(top)
            is_cola = all(_COLA_ROW.fullmatch(line) for line in top if line.strip())
            if is_cola and not is_numbered([[""] * 4], names):
                cola = _parsed(itertools.chain(top, file), "\t", quoting=csv.QUOTE_NONE)
                yield from _named(cola, ["source", "label", "notation", names[0]], place, notes)
                return
            if not is_numbered(rows, names):
                raise no_header(str(path), rows, names)
        before, delimiter = found or (0, delimiter)
        lines: Iterable[str] = itertools.chain(top[before:], file)
        options: dict[str, Any] = {"strict": True}
        if delimiter != "\t":
            options["skipinitialspace"] = _is_spaced(top[before:], delimiter)
        elif kind == "tsv" and (quote := _quote_of(path, encoding, top, before)):
            notes.add(f"{path} quotes its cells, so the quotes round them are not text.")
            lines = (line.replace(quote, '""') for line in lines)
        elif kind == "tsv":
            if not legacy:
                _check_unquoted(top[before:], f"{place} {before + 1}")
            options["quoting"] = csv.QUOTE_NONE
        try:
            cells: Rows = ((before + n, row) for n, row in _parsed(lines, delimiter, **options))
            if kind == "csv" and not legacy:
                cells = without_guards(cells, path, notes, _has_mark(path))
            yield from table(cells, bool(found), place, notes, top[before][0] == '"')
        except csv.Error as error:
            number, cause = before + error.args[0], error.args[1]
            raise InputError(f"{place} {number}: a quote is out of place ({cause}).") from None


def _quote_of(path: Path, encoding: str, top: list[str], before: int) -> str | None:
    if path == STDIN or not path.is_file():
        return _tsv_quote(top[before:])
    with open_text(path, encoding) as file:
        return _tsv_quote(itertools.islice(file, before, None))

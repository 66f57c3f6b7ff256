"""CSV and TSV files: working out the separator, the quoting and the header, and reading rows."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clozejax.errors import InputError
from clozejax.io import tables
from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.limits import LONGEST_LINE
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.tables import HEADER_ROWS, Rows

_SEPARATORS = ",;|\t"
# CoLA is the one GLUE table without a header.
_COLA_ROW = re.compile(r"[^\t]*\t *[01] *\t[*? ]*\t[^\t]*")
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')
# How many lines, and how many with a quote, are examined to tell whether a TSV quotes its cells.
_LINES_EXAMINED, _QUOTED_LINES_EXAMINED = 10**6, 5000


def parse_rows(
    lines: Iterable[str], separator: str, place: str = "", first: int = 1, **dialect: Any
) -> Rows:
    """Yields each row's cells. The lines are numbered from `first`."""
    reader, number = csv.reader(lines, delimiter=separator, **dialect), first
    while True:
        # The limit on a cell belongs to the whole process, so it is raised for one row at a time.
        before = csv.field_size_limit(LONGEST_LINE)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(f"{place} {number}: a quote is out of place ({error}).") from None
        finally:
            csv.field_size_limit(before)
        if cells is None:
            return
        yield number, cells
        number = first + reader.line_num


def _detect_quote_escape(lines: Iterable[str]) -> str | None:
    """Returns how a TSV writes a quote in a quoted cell, or None if quotes are text, as in GLUE.

    A writer that quotes leaves no quote outside a quoted cell, and has a reason for each cell
    that it quotes: a quote, a tab or a line break in it; for Excel, a comma; or it quotes all.
    """
    with_quotes: list[str] = []
    count, quotes, commas, widths = 0, 0, 0, set()
    for line in filter(str.strip, itertools.islice(lines, _LINES_EXAMINED)):
        count, quotes, commas = count + 1, quotes + line.count('"'), commas + line.count(",")
        widths.add(line.count("\t"))
        if '"' in line:
            with_quotes.append(line)
        if len(with_quotes) >= _QUOTED_LINES_EXAMINED and quotes % 2 == 0:
            break
    if not with_quotes:
        return None
    for spelling in ('""', '\\"'):
        text = "".join(with_quotes).replace(spelling, '""')
        if '"' in _QUOTED_CELL.sub("", text):
            continue
        inside, is_ragged = "".join(_QUOTED_CELL.findall(text)), len(widths) > 1
        if "\n" in inside and not is_ragged:
            return None
        quotes_every_row = len(with_quotes) >= max(count - 1, 2)
        needs_quotes = '"' in inside or (is_ragged and re.search("[\t\n]", inside))
        if needs_quotes or quotes_every_row or 0 < inside.count(",") == commas:
            return spelling
    return None


def tsv_rows(
    file: File, lines: Iterable[str], top: list[str], first: int, options: ReadOptions
) -> Rows:
    """Splits a TSV's `lines`, which begin with `top` at line `first`, with or without quoting."""
    examined = (
        top if file.is_pipe else itertools.islice(file.lines(options.encoding), first - 1, None)
    )
    place = f"{file}, line"
    if quote := _detect_quote_escape(examined):
        options.notes.add(f"{file} quotes its cells, so the quotes round them are not text.")
        lines = (line.replace(quote, '""') for line in lines)
        return parse_rows(lines, "\t", place, first, strict=True)
    rows = [line.strip().split("\t") for line in top if line.strip()][:2]
    quoted = [[bool(re.fullmatch('".+"', cell)) for cell in row] for row in rows]
    if len(rows) == 2 and all(quoted[0]) and any(quoted[1]) and not options.legacy:
        raise InputError(
            f"{place} {first}: is quoted, but below it a quote is out of place. Inside a quoted "
            'cell, write a quote as "".'
        )
    return parse_rows(lines, "\t", place, first, strict=True, quoting=csv.QUOTE_NONE)


def _find_header(top: list[str], format: Format, columns: Sequence[str]) -> tuple[int, str] | None:
    """Returns the header's index and the separator: the earliest header, with the most cells."""
    candidates = []
    for separator in "\t" + _SEPARATORS if format == Format.TSV else _SEPARATORS:
        rows = [next(parse_rows([line], separator))[1] for line in top]
        index = tables.find_header(rows, columns)
        if index is not None and not _is_several_names(top[index:], rows[index]):
            candidates.append(((index, -len(rows[index])), separator))
    if not candidates:
        return None
    (index, _), separator = min(candidates, key=lambda candidate: candidate[0])
    return index, separator


def _split_evenly(top: list[str]) -> tuple[str, list[list[str]]]:
    """Returns the separator that gives rows of one width, and those. Prose has commas by chance."""
    for separator in reversed(_SEPARATORS):
        quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        parsed = parse_rows(top, separator, quoting=quoting)
        rows = [cells for _, cells in parsed if tables.count_filled(cells)]
        # The last row may go on below the top.
        widths = set(map(len, rows[:-1] if len(top) >= HEADER_ROWS and rows[1:] else rows))
        if len(widths) == 1 and widths != {1}:
            break
    return separator, rows


def _is_several_names(top: list[str], header: list[str]) -> bool:
    """Tells whether a header of one cell, such as `question,answer`, is really several."""
    if len(header) > 1:
        return False
    widths = set(map(len, _split_evenly(top)[1][: HEADER_ROWS - 1]))
    return len(widths) == 1 and widths != {1}


def _has_spaces_after(separator: str, top: list[str]) -> bool:
    """Tells whether a space follows each separator, as the header or a quote after one shows."""
    later_cells, mark = next(parse_rows(top, separator))[1][1:], re.escape(separator)
    unquoted = re.sub(rf'(?<![^{mark}\n])"(?:[^"]|"")*+"?', "", "".join(top))
    if re.search(rf'{mark} "(?:[^"]|"")*+"({mark}|$)', unquoted, re.MULTILINE):
        return True
    return bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def _has_byte_order_mark(file: File) -> bool:
    with file.open_bytes(peek=True) as contents:
        return contents.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def delimited_records(
    file: File, format: Format, columns: Sequence[str], options: ReadOptions
) -> Iterator[Record]:
    """Yields a table's records. Either format may have any separator.

    A CSV always follows CSV's quoting. In a TSV with tabs, quotes may be text.
    """
    may_be_escaped = format == Format.CSV and not options.legacy
    has_mark = may_be_escaped and _has_byte_order_mark(file)
    place, rest, top = f"{file}, line", file.lines(options.encoding), list[str]()
    for line in rest:
        top.append(check_text(line, str(file)))
        if len(top) >= HEADER_ROWS and line.strip():
            break
    if not "".join(top).strip():
        return
    if not (header := _find_header(top, format, columns)):
        separator, first_rows = _split_evenly(top)
        is_cola = all(_COLA_ROW.fullmatch(line) for line in top if line.strip())
        if is_cola and not tables.has_numbered_column([[""] * 4], columns):
            rows = parse_rows(itertools.chain(top, rest), "\t", place, quoting=csv.QUOTE_NONE)
            names = ["source", "label", "notation", columns[0]]
            yield from tables.name_cells(rows, names, place, options.notes)
            return
        if not tables.has_numbered_column(first_rows, columns):
            raise tables.no_header(str(file), first_rows, columns)
    title_lines, separator = header or (0, separator)
    top = top[title_lines:]
    lines, first = itertools.chain(top, rest), title_lines + 1
    if format == Format.TSV and separator == "\t":
        rows = tsv_rows(file, lines, top, first, options)
    else:
        spaced = separator != "\t" and _has_spaces_after(separator, top)
        rows = parse_rows(lines, separator, place, first, strict=True, skipinitialspace=spaced)
    if may_be_escaped:
        rows = tables.unescape_formulas(rows, str(file), options.notes, has_mark)
    yield from tables.table_records(rows, bool(header), place, options.notes, top[0][0] == '"')

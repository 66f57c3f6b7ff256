"""What CSV, TSV and spreadsheets share: finding a table's header, and naming its cells."""

import itertools
from collections.abc import Iterator, Sequence

from clozejax.errors import InputError, config_key, flag
from clozejax.io.formulas import unguarded
from clozejax.io.notes import Notes
from clozejax.io.record import Record, column_key

Rows = Iterator[tuple[int, list[str]]]
"""Each row's cells, after the number of its first line."""

HEADER_ROWS = 10
"""A header must be among this many first rows. The rows above it are a title."""


def count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(top: Sequence[list[str]], columns: Sequence[str]) -> int | None:
    """Returns the index of the first row that names one of the columns."""
    wanted = set(map(column_key, columns))
    for index, cells in enumerate(top):
        names = [column_key(cell.strip(' "')) for cell in cells]
        # A number is a column's position, unless the file's writer has numbered the columns.
        filled = [name for name in names if name]
        counts_up = any(filled == [str(n + x) for n in range(len(filled))] for x in (0, 1))
        positions = set() if counts_up and not index else {str(n + 1) for n in range(len(cells))}
        if wanted.intersection(names) - positions:
            *above, width = map(count_filled, top[: index + 1])
            # Right under a row as full as itself, this is data that happens to read "text".
            is_data = above and above[-1] >= width and (width > 1 or len(above) > 1)
            return None if is_data else index
    return None


def has_numbered_column(top: Sequence[list[str]], columns: Sequence[str]) -> bool:
    """Tells whether one of the columns is given by its position in this table."""
    width = max(map(len, top), default=0)
    return any(name.isdecimal() and 1 <= int(name) <= width for name in columns)


class MissingColumn(InputError):
    """A file has records, but none of the columns that were looked for."""


def no_header(name: str, top: Sequence[list[str]], columns: Sequence[str]) -> InputError:
    first = [cell.strip()[:30] for cell in max(top, key=count_filled, default=[])[:30]]
    return MissingColumn(
        f"{name}: no header names a column {columns[0]!r}; its columns begin {first}. Name "
        f"another with an option such as {flag('text_column')}, by number from 1 if there is no "
        f"header. In training and preview, use {config_key('data.text_column')} and "
        f"{config_key('data.label_column')}."
    )


def _repeats_header(cells: list[str], names: list[str], where: str) -> bool:
    if len(names) < 2 or names[0].isdecimal():
        return False
    keys = (column_key(cell.strip('\ufeff "')) for cell in cells if cell.strip())
    repeated = list(itertools.takewhile(names.__contains__, keys))
    if not repeated or sorted(repeated) != sorted(names) or count_filled(cells) != len(names):
        return False
    if repeated != names:
        raise InputError(
            f"{where}: repeats the header with its columns in another order. Give the files that "
            "were joined as a list: a.csv,b.csv."
        )
    return True


def name_cells(rows: Rows, header: list[str], place: str, notes: Notes) -> Iterator[Record]:
    """Yields a record for each row. `place` goes before a row's number in messages."""
    names = [column_key(name) for name in header if name]
    for number, cells in rows:
        where = f"{place} {number}"
        # `""` alone is how a table of one column writes an empty text.
        if not count_filled(cells) and (cells != [""] or len(names) > 1):
            continue
        if _repeats_header(cells, names, where):
            notes.skip("repeat the header")
            notes.add("A row that repeats the header, as joining files leaves, is no example.")
            continue
        if len(cells) < len(names) or count_filled(cells[len(header) :]):
            raise InputError(f"{where}: has {len(cells)} fields, but the header has {len(header)}.")
        pairs = enumerate(zip(header, cells, strict=False), 1)
        fields = {name or f"column {at}": cell for at, (name, cell) in pairs if name or cell}
        yield Record(fields, where)


def table_records(
    rows: Rows, has_header: bool, place: str, notes: Notes, is_quoted: bool = False
) -> Iterator[Record]:
    """Yields the records of rows that start at the header. Without one, columns are numbered."""
    rows = itertools.dropwhile(lambda row: not count_filled(row[1]), rows)
    number, cells = next(rows, (1, []))
    header = [name.strip().strip('"') for name in cells]
    if not has_header:
        if find_header([cells], ["text", "label", "sentence"]) is not None:
            raise InputError(f"{place} {number}: is a header, so name the columns: {header}.")
        notes.add("Columns go by number, and the first row is an example, not a header.")
        header = [str(at) for at in range(1, len(cells) + 1)]
        rows = itertools.chain([(number, cells)], rows)
    names = [column_key(name) for name in header if name]
    if len(set(names)) < len(names):
        raise InputError(f"{place} {number}: two columns have the same name: {header}.")
    if (first := next(rows, None)) is None:
        return
    # R quotes its header, and leaves the column of row numbers out of it.
    if is_quoted and count_filled(first[1]) == len(header) + 1 and first[1][0].isdecimal():
        header = ["", *header]
    yield from name_cells(itertools.chain([first], rows), header, place, notes)


def unescape_formulas(
    rows: Rows, name: str, notes: Notes, has_byte_order_mark: bool = False
) -> Rows:
    """Removes the apostrophes before cells like formulas, if the table may be one that we wrote.

    Ours begin with a byte-order mark. Once saved again, they still have their probabilities.
    """
    if (header := next(rows, None)) is None:
        return
    rows, names = itertools.chain([header], rows), set(map(column_key, header[1]))
    if not (has_byte_order_mark or names & {"probability", "probabilities"}):
        yield from rows
        return
    for number, cells in rows:
        texts = list(map(unguarded, cells))
        if texts != cells:
            notes.add(f"In {name}, a ' before =, +, - or @ guards a cell, and is not its text.")
        yield number, texts

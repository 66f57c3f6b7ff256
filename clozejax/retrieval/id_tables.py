"""Tables with an id, a tab and a text on each line and no header, as MS MARCO has them."""

import itertools
import re
from collections.abc import Iterator

from clozejax.io.delimited import tsv_rows
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.source import Source
from clozejax.io.tables import Rows

ID_HEADER = re.compile(r'\s*"?(doc|query|[pq])?[-_ ]?id"?\s*', re.IGNORECASE)


def id_and_text_records(source: Source, options: ReadOptions) -> Iterator[Record]:
    """Yields each row's `id` and `text`. A first row whose id is a word like `id` is a header."""
    assert source.file
    lines = (check_text(line, source.name) for line in source.lines(options.encoding))
    top = list(itertools.islice(lines, 2))
    every_line = itertools.chain(top, lines)
    rows: Rows
    if options.legacy:
        rows = enumerate((line.removesuffix("\n").split("\t") for line in every_line), 1)
    else:
        rows = tsv_rows(source.file, every_line, top, 1, options)
    for number, cells in rows:
        if "".join(cells).strip() and not (number == 1 and ID_HEADER.fullmatch(cells[0])):
            fields = {"id": cells[0] if cells[1:] else "", "text": "\t".join(cells[1:])}
            yield Record(fields, f"{source}, line {number}")

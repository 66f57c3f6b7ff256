"""What the commands print, and the files that they write."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from clozejax.disk import atomic
from clozejax.disk.json_text import json_text
from clozejax.disk.ownership import check_not_input, check_outside_runs, check_replaceable, is_page
from clozejax.disk.paths import as_path
from clozejax.disk.privacy import make_private, must_be_private
from clozejax.errors import printable
from clozejax.io.find import find_sources

# JSON allows these raw, but a terminal obeys some, and many readers end a line at the others.
_ESCAPED_IN_JSON = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def print_json(value: object, file: TextIO | None = None) -> None:
    print(json_text(value, ensure_ascii=False).translate(_ESCAPED_IN_JSON), file=file, flush=True)


def print_line(line: str) -> None:
    """Prints a line of data as it is or, on a terminal, with its control characters written out."""
    print(printable(line) if sys.stdout.isatty() else line, flush=True)


@contextlib.contextmanager
def writing(
    out: Path, is_ours: Callable[[Path], bool], *data: str, read: Iterable[Path] = ()
) -> Iterator[Path]:
    """Gives a local file to write, which becomes `out` once it is whole.

    It is made from `data`, as the user named that, and from the files that were `read`.
    """
    sources = [source for name in data for source in find_sources(name)]
    check_not_input(out, [*read, *(x.path for x in sources if x.path and not x.is_pipe)])
    check_outside_runs(out)
    check_replaceable(out, is_ours)
    with atomic.replacing_file(out) as partial:
        if must_be_private(out, [*read, *(source.path for source in sources)]):
            partial.touch(mode=0o600)
            make_private(partial)
        yield partial


@contextlib.contextmanager
def page_or_stdout(html: str | None, *data: str) -> Iterator[TextIO]:
    if not html or html == "-":
        yield sys.stdout
        return
    with (
        writing(as_path(html), is_page, *data) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        yield file

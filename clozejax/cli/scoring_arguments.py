"""The arguments that `score`, `evaluate`, `rescore` and `proof` share."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from clozejax.cli.arguments import positive, writing
from clozejax.disk.ownership import is_page
from clozejax.disk.paths import as_path


def add_passes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--passes",
        type=positive,
        metavar="K",
        help="a masked model hides every K-th token at once (default: one token at a time)",
    )


def add_reading(parser: Any) -> None:
    parser.add_argument(
        "--paragraphs", action="store_true", help="read paragraphs, as training does, not lines"
    )
    parser.add_argument(
        "--context-column", metavar="NAME", help="a field that comes before the text, unscored"
    )


def add_html(parser: Any) -> None:
    parser.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="OUT.html",
        help="in place of JSON, a page coloured by surprise (default: to stdout)",
    )


@contextlib.contextmanager
def page_or_stdout(html: str | None, source: str) -> Iterator[TextIO]:
    if html in (None, "", "-"):
        yield sys.stdout
        return
    with (
        writing(as_path(str(html)), is_page, source) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        yield file

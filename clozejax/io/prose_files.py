"""Files of prose, which are known by their extensions and are read whole."""

from clozejax.errors import require
from clozejax.io.detect import Guess
from clozejax.io.files import File
from clozejax.io.formats import Format
from clozejax.io.limits import LONGEST_TEXT
from clozejax.io.record import check_text

EXTENSIONS = {
    Format.MARKDOWN: ("md", "markdown", "mdown", "mkd", "mkdn", "mdx", "qmd", "rmd"),
    Format.HTML: ("html", "htm", "xhtml"),
    Format.TEXT: ("rst", "adoc", "asciidoc", "org", "tex"),
}
"""A `.txt` is not among them, since it may as well hold a text on each line."""


def by_extension(format: Format) -> Guess:
    return Guess(format, lambda start: start.file.extension in EXTENSIONS[format])


def read_whole(file: File, encoding: str) -> str:
    """Returns a file's characters, with its own line ends."""
    with file.open_text(encoding, newline="") as opened:
        text = check_text(opened.read(LONGEST_TEXT + 1), str(file))
    require(
        len(text) <= LONGEST_TEXT,
        f"{file} has over {LONGEST_TEXT:,} characters. Split it into several files.",
    )
    return text

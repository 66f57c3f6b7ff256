"""Builds HTML elements with their text escaped, and the head that every page shares."""

import html
from collections.abc import Iterable, Sequence

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; background: #fff;
       max-width: 1120px; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin: 1.6em 0 .4em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .25em 1.2em .25em 0; text-align: left; border-bottom: 1px solid #e1e5ea;
         font-variant-numeric: tabular-nums }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: .8em }
figure { margin: 0 } figcaption { font-weight: 600 } svg { width: 100%; height: auto }
.note { color: #5a6572 }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .4em; border-radius: 2px }
.text { font: 18px/2.1 Georgia, serif; white-space: pre-wrap; overflow-wrap: anywhere;
        margin: .4em 0; min-height: 1em }
.text span { border-radius: 3px }
.unknown { text-decoration: underline wavy #c23b4b }
.text ruby { white-space: nowrap; }
.text ruby::after { display: ruby-text; content: attr(data-preferred); color: #0b6b3a;
                    font: 600 13px system-ui, sans-serif; text-align: center }
"""


class Markup(str):
    """HTML, which is put into an element as it is. Any other value is escaped."""


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(str(value))


def element(name: str, *children: object, **attributes: object) -> Markup:
    """Builds an HTML element. Write `class_` for `class`, and `data_x` for `data-x`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{''.join(map(_escaped, children))}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    def row(cells: Sequence[object], name: str) -> Markup:
        return element("tr", *(element(name, cell) for cell in cells))

    return element("table", row(header, "th"), *(row(cells, "td") for cells in rows))


def opening(title: str) -> str:
    """Returns all that comes before a page's contents. HTML needs nothing after them."""
    return (
        '<!doctype html>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"{element('title', title)}\n<style>{_STYLE}</style>\n{element('h1', title)}\n"
    )

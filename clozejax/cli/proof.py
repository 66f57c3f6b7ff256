"""Proofreads prose: each word that the model finds unlikely, and what it would write."""

import argparse
import dataclasses
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from clozejax.cli import arguments as shared
from clozejax.cli import scoring_arguments as scoring
from clozejax.io.files import find_files
from clozejax.model.texts import read_prose, syntax_of

if TYPE_CHECKING:
    from clozejax.model.proofreading import Finding

_AROUND = 36


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "file",
        metavar="FILE",
        help="plain text, or Markdown (.md); a folder or a glob; - for stdin",
    )
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="the least log-odds to report (default: 5)"
    )
    scoring.add_passes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--format", choices=["text", "json"], help="default: text on a terminal, otherwise json"
    )
    scoring.add_html(form)


def _show(path: Path, prose: str, finding: "Finding") -> None:
    """The place as compilers write it, so that an editor can go there, and the words round it."""
    from rich.console import Console
    from rich.text import Text

    def plain(text: str) -> str:
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ufeff]+", " ", text)

    before = prose[max(finding.start - _AROUND, 0) : finding.start]
    after = prose[finding.end : finding.end + _AROUND]
    before = re.sub(r"^\S*\s", "", before) if finding.start > _AROUND else before
    after = re.sub(r"\s\S*$", "", after) if len(after) == _AROUND else after
    word = plain(finding.word)
    shown = Text.assemble(
        (plain(f"{path}:{finding.line}:{finding.column}: "), "bold"),
        *((word, "red"), " → ", (plain(finding.suggestion), "green")),
        (f"  (log-odds {finding.log_odds:.1f})\n", "dim"),
        *("    ", plain(before).lstrip(), (word, "red underline"), plain(after).rstrip()),
    )
    Console(soft_wrap=True).print(shown)


def run(arguments: argparse.Namespace) -> None:
    paths = find_files(arguments.file)
    for path in (path for path in paths if path.is_file()):
        read_prose(path, arguments.encoding)
    as_text = arguments.format == "text" or (not arguments.format and sys.stdout.isatty())
    with scoring.page_or_stdout(arguments.html, arguments.file) as out:
        from clozejax.model.proofreading import proofread
        from clozejax.report.proof import proofread_opening, proofread_text

        scorer = shared.load_model(arguments)._scorer(passes=arguments.passes)
        opening = proofread_opening()
        for path in paths:
            prose = read_prose(path, arguments.encoding)
            words = proofread(scorer, prose, arguments.threshold, syntax_of(path))
            named = {"file": str(path)} if len(paths) > 1 else {}
            if arguments.html:
                print(opening + proofread_text(prose, words, named.get("file")), file=out)
                opening = ""
                continue
            for finding in (finding for _, finding in words if finding):
                if as_text:
                    _show(path, prose, finding)
                else:
                    shared.print_json(named | dataclasses.asdict(finding))

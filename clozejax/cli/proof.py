"""Proofreads prose: each word that the model finds unlikely, and what it would write."""

import argparse
import re
import sys
from typing import TYPE_CHECKING

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import page_or_stdout, print_json

if TYPE_CHECKING:
    from clozejax import Finding

_AROUND = 36


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "file",
        metavar="FILE",
        help="plain text, or Markdown (.md); a folder or a glob; - for stdin",
    )
    shared.add_read_options(parser, "encoding")
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="the least log-odds to report (default: 5)"
    )
    shared.add_within_word(parser)
    shared.add_passes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--format", choices=["text", "json"], help="default: text on a terminal, otherwise json"
    )
    shared.add_html(form)


def _show(name: str, prose: str, finding: "Finding") -> None:
    """Prints its place as compilers do, so that an editor can go there, and the words round it."""
    from rich.console import Console
    from rich.text import Text

    def one_line(text: str) -> str:
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ufeff]+", " ", text)

    before = prose[max(finding.start - _AROUND, 0) : finding.start]
    after = prose[finding.end : finding.end + _AROUND]
    before = re.sub(r"^\S*\s", "", before) if finding.start > _AROUND else before
    after = re.sub(r"\s\S*$", "", after) if len(after) == _AROUND else after
    word = one_line(finding.word)
    shown = Text.assemble(
        (one_line(f"{name}:{finding.line}:{finding.column}: "), "bold"),
        *((word, "red"), " → ", (one_line(finding.suggestion), "green")),
        (f"  (log-odds {finding.log_odds:.1f})\n", "dim"),
        *("    ", one_line(before).lstrip(), (word, "red underline"), one_line(after).rstrip()),
    )
    Console(soft_wrap=True).print(shown)


def run(arguments: argparse.Namespace) -> None:
    inputs = shared.existing(arguments.file), ReadOptions.of(vars(arguments))
    as_text = arguments.format == "text" or (not arguments.format and sys.stdout.isatty())
    with page_or_stdout(arguments.html, arguments.file) as out:
        from clozejax.report.proof import proofread_opening, proofread_text

        model, opening = shared.load_model(arguments), proofread_opening()
        options = shared.pick(arguments, "threshold", "within_word", "passes")
        for proof in model.iter_proofs(*inputs, **options):
            if arguments.html:
                heading = proof.name if proof.is_one_of_several else None
                print(opening + proofread_text(proof.text, proof.words, heading), file=out)
                opening = ""
                continue
            for finding in (finding for _, finding in proof.words if finding):
                if as_text:
                    _show(proof.name, proof.text, finding)
                else:
                    print_json(finding.to_dict())

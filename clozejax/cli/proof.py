"""Proofreads prose: each word that the model finds unlikely, and what it would write."""

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import page_or_stdout, print_json
from clozejax.errors import RunError

if TYPE_CHECKING:
    from clozejax import Finding

_AROUND = 36
_BLANK_LINE = re.compile(r"\n\s*\n")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="+",
        help="plain text, or Markdown (.md); a folder or a glob; - for stdin",
    )
    shared.add_read_options(parser, "encoding")
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="the least log-odds to report (default: 5)"
    )
    parser.add_argument("--known-words", metavar="FILE", help="a list of words never to report")
    parser.add_argument("--check", action="store_true", help="exit with 1 if anything is found")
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

    from clozejax.report.proof import DOUBLED

    def one_line(text: str) -> str:
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ufeff]+", " ", text)

    before = prose[max(finding.start - _AROUND, 0) : finding.start]
    after = prose[finding.end : finding.end + _AROUND]
    before = re.sub(r"^\S*\s", "", before) if finding.start > _AROUND else before
    after = re.sub(r"\s\S*$", "", after) if len(after) == _AROUND else after
    before, after = _BLANK_LINE.split(before)[-1], _BLANK_LINE.split(after)[0]
    word = one_line(finding.word)
    shown = Text.assemble(
        (one_line(f"{name}:{finding.line}:{finding.column}: "), "bold"),
        *((word, "red"), " → ", (one_line(finding.suggestion or DOUBLED), "green")),
        (f"  (log-odds {finding.log_odds:.1f})\n", "dim"),
        *("    ", one_line(before).lstrip(), (word, "red underline"), one_line(after).rstrip()),
    )
    Console(soft_wrap=True).print(shown)


def run(arguments: argparse.Namespace) -> None:
    files: list[os.PathLike[str]] = list(map(shared.existing, arguments.file))
    as_text = arguments.format == "text" or (not arguments.format and sys.stdout.isatty())
    how, found = shared.pick(arguments, "threshold", "within_word", "passes"), 0
    if arguments.known_words:
        how["known_words"] = shared.existing(arguments.known_words)
    with page_or_stdout(arguments.html, *arguments.file) as out:
        from clozejax.report.proof import proofread_opening, proofread_text

        model, opening = shared.load_model(arguments), proofread_opening()
        for proof in model.iter_proofs(files, ReadOptions.of(vars(arguments)), **how):
            if arguments.html:
                words = list(proof.words)
                found += sum(finding is not None for _, finding in words)
                heading = proof.name if proof.is_one_of_several else None
                print(opening + proofread_text(proof.text, words, heading), file=out)
                opening = ""
                continue
            for finding in (finding for _, finding in proof.words if finding):
                found += 1
                if as_text:
                    _show(proof.name, proof.text, finding)
                else:
                    print_json(finding.to_dict())
    if arguments.check and found:
        raise RunError(f"{found:,} word(s) may be mistakes.")

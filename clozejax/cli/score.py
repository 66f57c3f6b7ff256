"""Prints a JSON line for each input: its tokens, their log-probabilities, and their sum.

With --format csv, it prints a table with a row for each word.
"""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import page_or_stdout, print_json, print_line
from clozejax.cli.processes import add_share, share_of
from clozejax.errors import require
from clozejax.io.csv_output import csv_lines

if TYPE_CHECKING:
    from clozejax import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    shared.add_read_options(parser.add_mutually_exclusive_group(), "paragraphs", "context_column")
    shared.add_within_word(parser)
    shared.add_passes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--words", action="store_true", help="add each word's surprisal in bits")
    shared.add_html(form)
    parser.add_argument(
        "--split-punctuation", action="store_true", help="--words, with each mark a word of its own"
    )
    parser.add_argument(
        "--format", choices=["json", "csv"], default="json", help="csv: a row for each word"
    )
    add_share(parser)


def _print_words(scores: Iterable["Score"], columns: Iterable[str], with_header: bool) -> None:
    rows = (
        (score.fields, {"position": position, "word": word.word, "surprisal": word.surprisal})
        for score in scores
        for position, word in enumerate(score.words, 1)
    )
    for line in csv_lines(rows, columns, with_header, ["position", "word", "surprisal"]):
        print_line(line)


def run(arguments: argparse.Namespace) -> None:
    share, html = share_of(arguments), arguments.html
    require(
        share.count == 1 or html in (None, "-"),
        "Each process has only part of the page. Give --html no file, and join what they print.",
    )
    as_csv = arguments.format == "csv"
    require(
        not as_csv or ((arguments.words or arguments.split_punctuation) and not html),
        "--format csv has a row for each word. Give --words with it, and not --html.",
    )
    files, options = shared.existing(arguments.file), ReadOptions.of(vars(arguments))
    method = shared.pick(arguments, "within_word", "passes")
    with page_or_stdout(html, arguments.file) as out:
        from clozejax.model.texts import read_texts
        from clozejax.report.proof import scored_line, surprise_opening

        model = shared.load_model(arguments)
        scores = (
            dataclasses.replace(score, split_punctuation=arguments.split_punctuation)
            for score in model.iter_scores(
                files, options, share, **method, alternatives=int(bool(html))
            )
        )
        if as_csv:
            # All processes need the same columns, also one that only another's records have.
            texts = read_texts(files.name, options) if share.count > 1 else ()
            _print_words(scores, (name for x in texts for name in x.fields), share.index == 0)
            return
        opening = surprise_opening() if share.index == 0 else ""
        for score in scores:
            if html:
                print(opening + scored_line(score), file=out, flush=True)
                opening = ""
            else:
                print_json(score.to_dict(arguments.words))

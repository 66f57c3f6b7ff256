"""Prints a JSON line for each input: its tokens, their log-probabilities, and their sum."""

import argparse
import dataclasses

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import page_or_stdout, print_json
from clozejax.cli.processes import add_share, share_of
from clozejax.errors import require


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
    add_share(parser)


def run(arguments: argparse.Namespace) -> None:
    share, html = share_of(arguments), arguments.html
    require(
        share.count == 1 or html in (None, "-"),
        "Each process has only part of the page. Give --html no file, and join what they print.",
    )
    inputs = shared.existing(arguments.file), ReadOptions.of(vars(arguments)), share
    method = shared.pick(arguments, "within_word", "passes")
    with page_or_stdout(html, arguments.file) as out:
        from clozejax.report.proof import scored_line, surprise_opening

        model = shared.load_model(arguments)
        opening = surprise_opening() if share.index == 0 else ""
        for score in model.iter_scores(*inputs, **method, alternatives=1 if html else 0):
            if html:
                print(opening + scored_line(score), file=out, flush=True)
                opening = ""
            else:
                score = dataclasses.replace(score, split_punctuation=arguments.split_punctuation)
                print_json(score.to_dict(arguments.words))

"""Prints a JSON line for each [MASK] in the text, with the likeliest pieces for it."""

import argparse
import dataclasses

from clozejax.cli import arguments as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="with [MASK], or the model's own mask token")
    parser.add_argument("--top", type=shared.positive, default=5, help="how many pieces to list")
    parser.add_argument(
        "--candidates", nargs="+", metavar="WORD", help="list these instead: is,are or is are"
    )


def run(arguments: argparse.Namespace) -> None:
    # A comma on its own is a candidate, not a separator.
    candidates = [
        word
        for given in arguments.candidates or []
        for word in [word.strip() for word in given.split(",") if word.strip()] or [given]
    ]
    model = shared.load_model(arguments)
    for blank in model.fill(arguments.text, top=arguments.top, candidates=candidates):
        shared.print_json(dataclasses.asdict(blank))

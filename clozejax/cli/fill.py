"""Prints a JSON line for each [MASK] in the text, with the likeliest tokens for it."""

import argparse

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="with [MASK], or the model's own mask token")
    parser.add_argument("--top", type=shared.positive, default=5, help="how many tokens to list")
    parser.add_argument(
        "--candidates", nargs="+", metavar="WORD", help="list these instead: is,are or is are"
    )


def run(arguments: argparse.Namespace) -> None:
    # A comma on its own is a candidate, not a separator.
    candidates = [
        word
        for listed in arguments.candidates or []
        for word in [word.strip() for word in listed.split(",") if word.strip()] or [listed]
    ]
    model = shared.load_model(arguments)
    for blank in model.fill(arguments.text, top=arguments.top, candidates=candidates):
        print_json(blank.to_dict())

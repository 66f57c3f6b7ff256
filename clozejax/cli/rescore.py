"""Prints a JSON line for each n-best list, with its best hypothesis."""

import argparse
import logging

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.disk.json_text import json_text

log = logging.getLogger(__name__)

_OPTIONS = (
    *("tune", "references", "tune_references", "weight", "length_bonus"),
    *("normalise", "costs", "within_word", "passes", "encoding"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("nbest", metavar="NBEST", help="an ESPnet folder, or records")
    parser.add_argument("--tune", metavar="DEV", help="lists with references, to tune weights on")
    parser.add_argument("--references", metavar="FILE", help="`id text` lines, or a .trn file")
    parser.add_argument("--tune-references", metavar="FILE", help="the same for DEV")
    parser.add_argument("--weight", type=float, help="of the model (default: 0.2)")
    parser.add_argument("--length-bonus", type=float, help="added for each word (default: 0)")
    parser.add_argument(
        "--normalise",
        choices=["auto", "sentence", "lower", "none"],
        default="auto",
        help="what the model sees; auto is `sentence` for hypotheses that are all in upper case",
    )
    parser.add_argument(
        "--costs",
        action=argparse.BooleanOptionalAction,
        help="whether the first pass's scores are costs, of which the lowest is best",
    )
    shared.add_within_word(parser)
    shared.add_passes(parser)
    parser.add_argument("--summary", action="store_true", help="print only weights and error rates")
    shared.add_read_options(parser, "encoding")


def run(arguments: argparse.Namespace) -> None:
    nbest, options = shared.existing(arguments.nbest), shared.pick(arguments, *_OPTIONS)
    rescored = shared.load_model(arguments).rescore(nbest, **options)
    if arguments.summary:
        return print_json(rescored.summary)
    for line in rescored.best:
        print_json(line)
    log.info("%s", json_text(rescored.summary))

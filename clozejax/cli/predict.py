"""Prints a JSON line for each example, a CSV row, or the task's customary format."""

import argparse

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json, print_line
from clozejax.cli.processes import add_share, share_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    parser.add_argument(
        "--format",
        default="json",
        help="json (default); csv, for a spreadsheet; or the task's own: glue, conll, brackets, "
        "squad or trec",
    )
    group = parser.add_argument_group("classifying with a model that was fine-tuned on entailment")
    group.add_argument("--labels", metavar="A,B,...", help="the labels to choose among")
    group.add_argument(
        "--template",
        metavar="TEXT",
        help="what each label says of a text (default: 'This example is {}.')",
    )
    shared.add_task(parser)
    add_share(parser)


def run(arguments: argparse.Namespace) -> None:
    inputs = shared.existing(arguments.file), ReadOptions.of(vars(arguments)), share_of(arguments)
    names = ("format", "labels", "template", "task", "max_length", "null_threshold")
    model = shared.load_model(arguments)
    for result in model.iter_predictions(*inputs, **shared.pick(arguments, *names)):
        if isinstance(result, str):
            print_line(result)
        else:
            print_json(result)

"""Trains a model. Run the same command again to resume."""

import argparse

from clozejax.commands import arguments as shared
from clozejax.commands.processes import add_cluster, company
from clozejax.commands.run_arguments import read_run
from clozejax.data import python_docs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    add_cluster(parser)


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = read_run(arguments)
    with company(arguments, workdir):
        from clozejax.runs.run import train

        train(spec, workdir)

    alone = not (arguments.coordinator or arguments.distributed)
    if alone and str(spec.data.train).startswith(python_docs.SOURCE):
        from clozejax.commands.tour import show_tour

        show_tour(spec, workdir)

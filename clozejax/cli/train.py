"""Trains a model. Run the same command again to resume."""

import argparse

from clozejax.cli import arguments as shared
from clozejax.cli.processes import add_cluster, distributed_context
from clozejax.corpus import python_docs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    add_cluster(parser)


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = shared.read_run(arguments)
    with distributed_context(arguments, workdir):
        from clozejax.runs.run import train

        train(spec, workdir)

    alone = not (arguments.coordinator or arguments.distributed)
    if alone and str(spec.data.train).startswith(python_docs.SOURCE):
        from clozejax.tools.demo import show_tour

        show_tour(spec, workdir)

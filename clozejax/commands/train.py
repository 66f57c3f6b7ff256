"""Trains a model. Run the same command again to resume."""

import argparse

from clozejax.commands.arguments import add_config, read_config
from clozejax.data import python_docs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(arguments: argparse.Namespace) -> None:
    config, workdir = read_config(arguments)

    from clozejax.training.run import train

    train(config, workdir)
    if config.data.train.startswith(python_docs.SOURCE):
        from clozejax.commands.tour import show_tour

        show_tour(config, workdir)

"""Trains the tokenizer, tokenises and packs, so that `train` finds it all in the cache."""

import argparse

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.cli.processes import share_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    shared.add_processes(parser.add_argument_group("sharing a corpus's files between processes"))


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = shared.read_run(arguments)
    share = share_of(arguments)

    from clozejax.runs.setup import set_up, tokenise_share

    if arguments.num_processes:
        ready, parts = tokenise_share(spec, workdir, share.index, share.count)
        if ready < parts:
            # The process that finishes last packs the sequences.
            print_json({"parts": parts, "parts_ready": ready})
            return
    setup = set_up(spec, workdir, on_devices=False)
    print_json(setup.summary())

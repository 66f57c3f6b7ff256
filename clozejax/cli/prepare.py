"""Trains the tokenizer, tokenises and packs, so that `train` finds it all in the cache."""

import argparse

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.cli.processes import share_of
from clozejax.cli.run_arguments import read_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    shared.add_processes(parser.add_argument_group("sharing a corpus's files between processes"))


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = read_run(arguments)
    share = share_of(arguments)

    from clozejax.runs.run import prepare, prepare_share

    if arguments.num_processes:
        ready, parts = prepare_share(spec, workdir, share.index, share.count)
        if ready < parts:
            # The process that finishes last packs the rows.
            print_json({"parts": parts, "parts_ready": ready})
            return
    model, job = prepare(spec, workdir)
    print_json(
        {
            "vocab_size": model.tokenizer.vocab_size,
            "rows": len(job.batches),
            "steps_per_epoch": job.batches.steps_per_epoch,
        }
    )

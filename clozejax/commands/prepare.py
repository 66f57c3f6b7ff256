"""Trains the tokenizer, tokenises and packs, so that `train` finds it all in the cache."""

import argparse

from clozejax.commands.arguments import add_config, print_json, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(arguments: argparse.Namespace) -> None:
    config, workdir = read_config(arguments)

    from clozejax.training.run import prepare

    job = prepare(config, workdir)
    print_json(
        {
            "vocab_size": job.tokenizer.vocab_size,
            "rows": len(job.batches),
            "steps_per_epoch": job.batches.steps_per_epoch,
        }
    )

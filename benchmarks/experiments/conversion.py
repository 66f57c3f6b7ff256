"""Converts a small BERT to one-pass scoring, with the preset's settings changed one at a time."""

import argparse
from collections.abc import Iterator
from typing import Any

import clozejax
from benchmarks import options
from benchmarks.data_sets import TEXT, held_out_prose, sample_sentences
from benchmarks.environment import SMALL_BERT, Environment
from benchmarks.reporting import print_table
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data}"
CHANGES: dict[str, dict[str, Any]] = {
    "the preset": {},
    "no teacher": {"objective.teacher": 0.0},
    "Muon": {"optimizer.name": "muon"},
    "a lower learning rate for lower blocks": {"optimizer.layer_decay": 0.7},
    "sequences of 256 tokens": {"data.max_length": 256, "train.batch_size": 2},
}


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--steps", type=int, default=100, help="of 512 tokens each")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    sets = {name: sample_sentences(texts) for name, texts in held_out_prose(arguments.data).items()}
    original = env.model(SMALL_BERT)
    keys = {"init_from": original, "data.train": arguments.data / TEXT.train}
    keys |= {"train.steps": arguments.steps, "train.eval_batches": 1}

    def losses(model: clozejax.Model, passes: int | None = None) -> list[str]:
        reports = (model.evaluate(x, passes=passes) for x in sets.values())
        return [f"{report['loss']:.3f}" for report in reports]

    def rows() -> Iterator[list[str]]:
        model = clozejax.load(original)
        yield ["exact", *losses(model)]
        yield ["3 passes", *losses(model, passes=3)]
        for name, changes in env.cases(CHANGES.items(), tiny=1):
            converted = clozejax.train("convert", overrides=env.overrides(keys | changes))
            yield [name, *losses(converted)]

    print_table(["held-out loss", *sets], rows())

"""Measures how full `cloze:tiny`'s sequences are on a corpus, and how long it waits for them."""

import argparse
import json
import statistics

import numpy as np

import clozejax
from benchmarks.environment import Environment, temporary_folder
from clozejax.cli.runtime import keep_freed_memory
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve

TINY = "{env.data}/text/train"


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    keys = {"data.train": arguments.corpus, "train.steps": 60, "train.eval_batches": 1}
    keys, workdir = env.overrides(keys), temporary_folder()
    setup = set_up(resolve("cloze:tiny", keys), workdir, on_devices=False)
    rows = range(setup.spec.train.batch_size)
    full = np.mean([setup.batches.at(step, rows)["segment_ids"] > 0 for step in range(200)])
    history = clozejax.train("cloze:tiny", workdir=workdir, overrides=keys).history
    wait = statistics.mean(line["data_wait"] for line in history[1:])
    print(json.dumps({"sequences_full": round(float(full), 4), "data_wait": round(wait, 4)}))

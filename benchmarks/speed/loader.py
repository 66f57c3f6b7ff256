"""Measures how soon a prepared run has its first batch, and how fast one thread builds batches.

The corpus is cut into 100 shards, and ten copies of it into 1,000. These shards are far smaller
than real ones, so opening them takes a larger share of the time.
"""

import argparse
import os
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.environment import Environment, temporary_folder
from benchmarks.many_shards import a_shard_for_each_file, passages_of, write_files
from benchmarks.reporting import print_table
from clozejax.cli.runtime import keep_freed_memory
from clozejax.corpus.batches import Batches
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve

TINY = "{env.data}/text/train --lengths 32"
BATCH_SIZE, ROUNDS = 256, 5


def configure_process() -> None:
    keep_freed_memory()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus")
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--out", type=Path, help="keeps the text and its tokens for the next time")


def start(keys: dict[str, Any], folder: Path) -> tuple[Batches, float]:
    """Returns a run's batches, and the seconds from its config to the first of them."""
    began = time.perf_counter()
    with a_shard_for_each_file():
        batches = set_up(resolve("cloze:tiny", keys), folder / "run", on_devices=False).batches
    batches.at(0, range(BATCH_SIZE))
    return batches, time.perf_counter() - began


def tokens_per_second(batches: Batches, steps: range) -> float:
    began = time.perf_counter()
    tokens = sum(int(batches.at(step, range(BATCH_SIZE))["real"].sum()) for step in steps)
    return tokens / (time.perf_counter() - began)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    out, rows, files = arguments.out or temporary_folder(), [], env.size(100, tiny=2)
    for copies in (1, 10):
        text = out / f"text-{copies}"
        if not text.exists():
            write_files(passages_of(arguments.corpus), text, files, copies)
        for length in arguments.lengths:
            keys = env.overrides({"data.train": text, "data.cache": out / "cache"})
            keys |= {"data.max_length": length, "train.batch_size": BATCH_SIZE}
            start(keys, out)  # This one tokenises and packs.
            seconds, rates, steps = [], [], env.size(2**23 // (BATCH_SIZE * length), tiny=1)
            for first in range(1, ROUNDS * steps + 1, steps):
                batches, took = start(keys, out)
                seconds.append(took)
                rates.append(tokens_per_second(batches, range(first, first + steps)))
            figures = statistics.median(seconds), statistics.median(rates) / 1e6
            rows.append([files * copies, length, *(f"{figure:.2f}" for figure in figures)])
    print_table(["shards", "sequence length", "seconds to start", "M tokens a second"], rows)

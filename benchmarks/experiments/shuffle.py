"""Trains `cloze:tiny` on a corpus that is shuffled whole, and a few shards at a time.

The corpus is cut into a thousand shards, with all the novels before all of Wikipedia. Such a shard
is one chapter or a few articles, where a real one has thousands of documents. With `--spread`, each
has paragraphs from all over its kind of text instead.
"""

import argparse
import random

import clozejax
from benchmarks import options
from benchmarks.environment import Environment
from benchmarks.many_shards import a_shard_for_each_file, passages_of, write_files
from benchmarks.reporting import print_table
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data} --out {env.out} --seeds 0 --shuffle-shards 0 2"
SOURCES = ("novels", "wikipedia")


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/shuffle")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--shuffle-shards", type=int, nargs="+", default=[0, 32])
    parser.add_argument("--spread", action="store_true", help="mix the paragraphs of each kind")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    text, rows = arguments.data / "text", []
    out, passages = arguments.out / ("spread" if arguments.spread else "in-order"), []
    for name in SOURCES:
        of_kind = passages_of(text / "train" / name)
        passages += random.Random(0).sample(of_kind, len(of_kind)) if arguments.spread else of_kind
    keys = {
        "data.train": write_files(passages, out / "text", env.size(1000, tiny=6)),
        "data.valid": ",".join(str(text / "valid" / name) for name in SOURCES),
        "train.eval_every": 10**9,
        "train.eval_batches": 0,
    }
    for seed in arguments.seeds:
        for shards in arguments.shuffle_shards:
            overrides = env.overrides(keys | {"seed": seed, "data.shuffle_shards": shards})
            workdir = out / f"{shards}-shards-seed-{seed}"
            with a_shard_for_each_file():
                last = clozejax.train("cloze:tiny", workdir=workdir, overrides=overrides).history[
                    -1
                ]
            losses = [last["valid_loss"], *(last[f"valid_loss/{name}"] for name in SOURCES)]
            rows.append([shards or "all", seed, *(f"{loss:.3f}" for loss in losses)])
    print_table(["shards shuffled together", "seed", "held-out loss", *SOURCES], rows)

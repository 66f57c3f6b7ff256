"""Fine-tunes the small BERT for each task, with and without packing, and with dropout on.

The runs are the short ones of `tasks`. They share this process, so only a first seed compiles.
"""

import argparse

import clozejax
from benchmarks import options
from benchmarks.data_sets import STSB
from benchmarks.environment import SMALL_BERT, Environment
from benchmarks.experiments import tasks
from benchmarks.reporting import mean_and_spread, print_table
from benchmarks.workdirs import best_score
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data} --out {env.out} --only sst2 --seeds 1"
CASES = tasks.CASES | {"stsb-cosines": tasks.Case("embed", "spearman", {"train.epochs": 2})}


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/packing")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3, help="how many")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    files = tasks.prepare_data(arguments.data, arguments.out)
    files["stsb-cosines"] = STSB.overrides(arguments.data)

    def score(name: str, pack: bool, seed: int) -> float:
        case, workdir = CASES[name], arguments.out / f"{name}-{pack}-{seed}"
        keys = {"init_from": env.model(SMALL_BERT), "train.pack": pack, "seed": seed}
        keys = env.overrides(keys | files[name] | case.overrides)
        clozejax.train(f"finetune:{case.task}", workdir=workdir, overrides=keys)
        return best_score(workdir, case.metric)

    def table_row(name: str) -> list[str]:
        scores = (
            [score(name, pack, seed) for seed in range(arguments.seeds)] for pack in (False, True)
        )
        return [name, CASES[name].task, CASES[name].metric, *map(mean_and_spread, scores)]

    print_table(["data", "task", "metric", "padded", "packed"], map(table_row, arguments.only))

"""Compares the objectives cloze, bilm and triplet, by what each is worth after fine-tuning.

Each pretrains `cloze:tiny` on the same batches. Their own losses cannot be compared.
"""

import argparse
from pathlib import Path

from benchmarks import options
from benchmarks.data_sets import TEXT
from benchmarks.environment import Environment
from benchmarks.experiments import downstream

TINY = "--data {env.data} --out {env.out} --tasks SST-2"
OBJECTIVES = ("triplet", "cloze", "bilm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/objectives")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--tasks", nargs="+", choices=downstream.TASKS, default=["WNUT-17"])


def run(arguments: argparse.Namespace, env: Environment) -> None:
    keys = TEXT.overrides(arguments.data)
    keys |= {"train.steps": arguments.steps, "train.eval_batches": 10}

    def pretrain(name: str) -> Path:
        return env.train("cloze:tiny", arguments.out / name, keys | {"objective.name": name})

    names = env.size(OBJECTIVES, tiny=("cloze",))
    models = {x: [run] for x, run in zip(names, env.map_on_cores(pretrain, names), strict=True)}
    downstream.compare(env, models, arguments.tasks, arguments.data, arguments.out)

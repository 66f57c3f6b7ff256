"""Fine-tunes with and without dropout on attention weights, which rules out a fused kernel.

All other dropout stays as the model has it. Runs are kept in --out, so the command resumes.
"""

import argparse
from typing import NamedTuple

from benchmarks import options
from benchmarks.data_sets import SST2, STSB, WNUT17
from benchmarks.environment import MINILM, SMALL_BERT, Environment
from benchmarks.reporting import mean_and_spread, print_table
from benchmarks.workdirs import best_score

TINY = "--data {env.data} --out {env.out}"
# The preset, the data and the metric.
TASKS = {
    "SST-2": ("glue:sst2", SST2, "accuracy"),
    "STS-B": ("glue:stsb", STSB, "spearman"),
    "STS-B cosines": ("finetune:embed", STSB, "spearman"),
    "WNUT-17": ("finetune:tag", WNUT17, "f1"),
}
DROPOUT_RATES = (0.1, 0.0)


class Case(NamedTuple):
    model: str
    task: str
    seeds: int
    duration: dict[str, int]


# Entity F1 varies most between seeds.
CASES = [
    Case(SMALL_BERT, "SST-2", 3, {"train.steps": 900, "train.eval_every": 300}),
    Case(SMALL_BERT, "STS-B", 3, {"train.epochs": 3}),
    Case(SMALL_BERT, "STS-B cosines", 3, {"train.epochs": 3}),
    Case(SMALL_BERT, "WNUT-17", 10, {"train.epochs": 6}),
    Case(MINILM, "WNUT-17", 3, {"train.epochs": 2}),
]


def table_row(case: Case, arguments: argparse.Namespace, env: Environment) -> list[str]:
    preset, splits, metric = TASKS[case.task]
    name, seeds = case.model.rpartition("/")[2], env.cases(range(case.seeds), tiny=1)

    def score(dropout: float, seed: int) -> float:
        keys = splits.overrides(arguments.data) | case.duration
        keys |= {
            "init_from": env.model(case.model),
            "model.attention_dropout": dropout,
            "seed": seed,
        }
        workdir = arguments.out / f"{name}-{case.task}-{dropout}-{seed}"
        return best_score(env.train(preset, workdir, keys), metric)

    cells = [mean_and_spread([score(rate, seed) for seed in seeds]) for rate in DROPOUT_RATES]
    return [name, case.task, metric, str(len(seeds)), *cells]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/attention-dropout")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    header = ["model", "task", "metric", "seeds"]
    header += [f"attention dropout {rate:g}" for rate in DROPOUT_RATES]
    print_table(header, (table_row(case, arguments, env) for case in env.cases(CASES, tiny=1)))

"""Compares the defaults with a tuned run, with many labels and with several labels to a text.

Runs are kept in --out, so the command resumes. Nothing here is timed.
"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks import options
from benchmarks.environment import SMALL_BERT, Environment
from benchmarks.reporting import print_table
from benchmarks.workdirs import best_score

TINY = "--data {env.data} --out {env.out}"
TUNED = {"optimizer.learning_rate": 1e-3, "optimizer.head_rate": 3e-3, "train.patience": 0}
# The epochs are about 4,000 updates for each.
SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {"banking77": {}, "nlupp": {}},
    "tuned": {
        "banking77": TUNED | {"train.epochs": 15},
        "nlupp": TUNED | {"train.epochs": 80, "train.eval_every": 400},
    },
}


def table_row(name: str, arguments: argparse.Namespace, env: Environment) -> list[str]:
    data = arguments.data / "classification"

    def fine_tune(data_set: str, file: str) -> Path:
        keys = {"init_from": env.model(SMALL_BERT), "data.train": data / data_set / file}
        workdir = arguments.out / f"{data_set}-{name}"
        return env.train("finetune:classify", workdir, keys | SETTINGS[name][data_set])

    accuracy = best_score(fine_tune("banking77", "train.csv"), "accuracy")
    nlupp = env.evaluate(fine_tune("nlupp", "train.jsonl"), data / "nlupp/test.jsonl")
    return [name, *(f"{score:.3f}" for score in (accuracy, nlupp["f1"], nlupp["micro_f1"]))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/labels")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    rows = (table_row(name, arguments, env) for name in env.cases(SETTINGS, tiny=1))
    print_table(["", "banking77 accuracy", "NLU++ `f1`", "NLU++ `micro_f1`"], rows)

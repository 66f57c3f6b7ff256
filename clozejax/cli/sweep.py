"""Fine-tunes once for each learning rate and seed, and prints a table. Run it again to resume."""

import argparse
from collections.abc import Callable
from typing import TypeVar

import clozejax
from clozejax.cli.arguments import add_config
from clozejax.errors import InputError

N = TypeVar("N", int, float)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--rates", nargs="+", default=[], help="default: the config's, with its half and double"
    )
    parser.add_argument("--seeds", nargs="+", default=["0,1,2"], help="default: 0,1,2")


def _numbers(words: list[str], parse: Callable[[str], N], expected: str) -> list[N]:
    try:
        return [parse(part) for word in words for part in word.split(",")]
    except ValueError:
        raise InputError(f"{expected}, not {words}.") from None


def run(arguments: argparse.Namespace) -> None:
    summary = clozejax.sweep(
        arguments.config,
        workdir=arguments.workdir,
        overrides=arguments.overrides,
        rates=_numbers(arguments.rates, float, "--rates takes numbers such as 3e-5,1e-4"),
        seeds=_numbers(arguments.seeds, int, "--seeds takes numbers such as 0,1,2"),
    )
    print(f"| rate | mean {summary['best']['metric']} | spread | by seed |\n|---|---|---|---|")
    for row in summary["rates"]:
        figures = ["-" if row.get(k) is None else f"{row[k]:.4f}" for k in ("mean", "spread")]
        runs = [f"{run['value']:.4f}" for run in row["runs"]] + ["diverged"] * row["diverged"]
        print("|", " | ".join([f"{row['rate']:g}", *figures, ", ".join(runs)]), "|")

"""Fine-tunes once for each rate and seed, and prints a table. Run it again to resume."""

import argparse
import logging
import math
from typing import Any

from clozejax.cli.arguments import add_config
from clozejax.cli.run_arguments import read_sweep
from clozejax.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--rates", nargs="+", default=[], help="default: the config's, with its half and double"
    )
    parser.add_argument("--seeds", nargs="+", default=["0,1,2"], help="default: 0,1,2")


def _numbers(given: list[str], kind: Any, option: str, least: float) -> list[Any]:
    try:
        numbers = [kind(part) for word in given for part in word.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(least <= number < 2**31 for number in numbers):
        raise InputError(f"{option} takes numbers such as {least or '0,1,2'}, not {given}.")
    return numbers


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = read_sweep(arguments)
    rates = _numbers(arguments.rates, float, "--rates", 1e-9)
    seeds = _numbers(arguments.seeds, int, "--seeds", 0)

    from clozejax.runs.sweep import sweep

    summary = sweep(spec, workdir, rates, seeds)
    print(f"| rate | mean {summary['best']['metric']} | spread | by seed |\n|---|---|---|---|")
    for row in summary["rates"]:
        figures = ["-" if row.get(k) is None else f"{row[k]:.4f}" for k in ("mean", "spread")]
        runs = [f"{run['value']:.4f}" for run in row["runs"]] + ["diverged"] * row["diverged"]
        print("|", " | ".join([f"{row['rate']:g}", *figures, ", ".join(runs)]), "|")
    log.info("The model of %s is in %s.", summary["best"]["workdir"], workdir / "model")

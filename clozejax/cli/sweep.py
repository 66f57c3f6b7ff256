"""Trains once for each learning rate and seed, and prints a table. Run it again to resume."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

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


def _print_glue(result: dict[str, Any]) -> None:
    figures = {name: x for name, x in result["dev"].items() if name != "WNLI"}
    figures["mean"] = result["mean"]
    cells = ["-" if x is None else f"{100 * x:.1f}" for x in figures.values()]
    print(f"| {' | '.join(figures)} |\n{'|---' * len(figures)}|\n| {' | '.join(cells)} |\n")
    print(
        "These are on the dev sets, at each task's best learning rate, averaged over the seeds: "
        "Matthews correlation\nfor CoLA, Spearman's for STS-B, F1 for MRPC and QQP, and otherwise "
        "accuracy. The papers report the test sets."
    )
    if "WNLI" in result["dev"]:
        print(f"WNLI has {100 * result['dev']['WNLI']:.1f}, and is left out as in the papers.")
    causes = []
    if result["missing_columns"]:
        causes.append(f"it lacks {', '.join(result['missing_columns'])}")
    if result["samples"]:
        causes.append(f"the folder has only a sample of {', '.join(result['samples'])}")
    if causes:
        print(f"This mean is not the paper's: {', and '.join(causes)}.")
    if missing := result["missing_test_files"]:
        print(f"The submission lacks {', '.join(missing)}, for which there is no test set.")


def run(arguments: argparse.Namespace) -> None:
    summary = clozejax.sweep(
        arguments.config,
        workdir=arguments.workdir,
        overrides=arguments.overrides,
        rates=_numbers(arguments.rates, float, "--rates takes numbers such as 3e-5,1e-4"),
        seeds=_numbers(arguments.seeds, int, "--seeds takes numbers such as 0,1,2"),
    )
    if "dev" in summary:
        _print_glue(summary)
        return
    print(f"| rate | mean {summary['best']['metric']} | spread | by seed |\n|---|---|---|---|")
    for row in summary["rates"]:
        figures = ["-" if row.get(k) is None else f"{row[k]:.4f}" for k in ("mean", "spread")]
        runs = [f"{run['value']:.4f}" for run in row["runs"]] + ["diverged"] * row["diverged"]
        print("|", " | ".join([f"{row['rate']:g}", *figures, ", ".join(runs)]), "|")

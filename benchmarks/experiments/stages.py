"""Trains the three-stage recipe, and beside it a single stage with as many tokens.

Both mix Wikipedia and novels. The recipe's second stage has longer sequences, and its decay also
has more of the novels. The single stage keeps the first stage's data, and has the same schedule.
The loss is that of one hidden token in held-out sentences, so it compares across the stages.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks import options
from benchmarks.data_sets import held_out_file
from benchmarks.environment import Environment
from benchmarks.reporting import print_table
from clozejax.config import load_config
from clozejax.store.runs import read_metrics

TINY = "--data {env.data} --out {env.out}"
SOURCES = ("wikipedia", "novels")
MEASURES = {"eval/held-out.txt": "loss on held-out sentences", "eval/blimp": "BLiMP"}

Lines = list[dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/stages")
    parser.add_argument("--preset", default="cloze:tiny", help="one that has stages")
    parser.add_argument("--seed", type=int, default=0)


def plot(curves: dict[str, Lines], stage_ends: list[int], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        for name, lines in curves.items():
            points = [(line["tokens"] / 1e6, line[field]) for line in lines if field in line]
            axes.plot(*zip(*points, strict=True), marker=".", label=name)
        for tokens in stage_ends:
            axes.axvline(tokens / 1e6, color="#999999", linestyle=":")
        axes.set(title=title, xlabel="million tokens")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    data, out, preset = arguments.data, arguments.out, arguments.preset
    shared = {
        "data.train": ",".join(str(data / "text/train" / name) for name in SOURCES),
        "data.valid": ",".join(str(data / "text/valid" / name) for name in SOURCES),
        "data.weights": "0.7,0.3",
        "train.evaluate": f"{held_out_file(data, out)},{data / 'blimp'}",
        "train.eval_every": 200,
        "train.eval_batches": 20,
        "seed": arguments.seed,
    }
    stages = [env.train(f"{preset}_stable", out / "stable", shared)]
    for stage, changes in (("long", {}), ("decay", {"data.weights": "0.3,0.7"})):
        keys = changes | {"resume_from": stages[-1]}
        stages.append(env.train(f"{preset}_{stage}", out / stage, keys))
    staged = [line for workdir in stages for line in read_metrics(workdir)]

    last = load_config(f"{preset}_decay", needs_data=False)
    warmup = json.loads((stages[0] / "run.json").read_text())["warmup_steps"]
    keys = {"train.tokens": staged[-1]["tokens"], "optimizer.warmup": warmup}
    keys["optimizer.decay"] = last.optimizer.decay / last.train.steps
    single = read_metrics(env.train(f"{preset}_stable", out / "single", shared | keys))

    curves = {"three stages": staged, "one stage": single}
    plot(curves, [read_metrics(x)[-1]["tokens"] for x in stages[:-1]], out / "stages.png")
    print_table(
        ["run", "steps", "tokens", *MEASURES.values()],
        (
            [name, end["step"], f"{end['tokens']:,}", *(f"{end[x]:.3f}" for x in MEASURES)]
            for name, (*_, end) in curves.items()
        ),
    )

"""Measures what each model learns in equal time: its held-out loss, and BLiMP.

A short run of each preset measures its speed and compiles its step. Its steps are then set so that
its schedule ends with the time. Runs are kept in --out, so the command resumes.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import options
from benchmarks.data_sets import TEXT, held_out_file
from benchmarks.environment import Environment
from benchmarks.reporting import new_axes, print_table, save_plot
from benchmarks.workdirs import steps_per_second
from clozejax.report.charts import colour
from clozejax.store.runs import checkpoint_steps, read_metrics

TINY = "--data {env.data} --out {env.out} --minutes 0"
PRESETS = CLOZE, BERT, PAPER = "cloze:tiny", "bert:tiny_tuned", "cloze_paper:bpe_tiny"
# Each run's preset, and its share of the time.
RUNS = [(CLOZE, 0.2), (BERT, 1), (CLOZE, 1), (PAPER, 1)]
TRIAL_STEPS, POINTS, LOG_EVERY = 200, 5, 10

Curve = dict[float, float]
"""The held-out loss, by seconds of training."""


class Run(NamedTuple):
    preset: str
    share: float
    workdir: Path
    metrics_by_step: dict[int, dict[str, Any]]

    @property
    def last(self) -> dict[str, Any]:
        return self.metrics_by_step[max(self.metrics_by_step)]


def pretrain(
    env: Environment, preset: str, share: float, minutes: float, data: Path, out: Path
) -> Run:
    """Trains for about that share of the minutes, and keeps a checkpoint for each point."""
    log_every = env.size(LOG_EVERY, tiny=1)

    def train(name: str, steps: int, keep_every: int = 0) -> Run:
        keys = TEXT.overrides(data) | {"train.steps": steps, "train.keep_every": keep_every}
        # The paper's model sees the rest of a token's word, so the losses compare only if all do.
        keys["objective.whole_words"] = False
        keys |= {"train.log_every": log_every, "train.eval_batches": 1}
        workdir = env.train(preset, out / f"{preset.replace(':', '-')}-{name}", keys)
        return Run(preset, share, workdir, {line["step"]: line for line in read_metrics(workdir)})

    steps = 60 * minutes * share * steps_per_second(train("trial", TRIAL_STEPS).workdir)
    steps_per_point = max(int(steps / POINTS / log_every), 1) * log_every
    return train(str(share), POINTS * steps_per_point, steps_per_point)


def loss_curve(env: Environment, run: Run, held_out: Path) -> Curve:
    curve = {}
    for step in checkpoint_steps(run.workdir):
        if step * POINTS % run.last["step"] == 0:
            seconds = run.metrics_by_step[step]["seconds"]
            report = env.evaluate(f"{run.workdir}@{step}", held_out, "--no-within-word")
            curve[seconds] = report["loss"]
    return curve


def plot(runs: list[Run], curves: list[Curve], path: Path) -> None:
    axes = new_axes()
    for run, curve in zip(runs, curves, strict=True):
        label, style = run.preset, "-"
        if run.share < 1:
            label, style = f"{run.preset}, on a short schedule", "--"
        tone = colour(PRESETS.index(run.preset))
        axes.plot(list(curve), list(curve.values()), style, marker=".", color=tone, label=label)
    axes.set(xlabel="seconds of training", ylabel="loss of one hidden token, nats", xlim=0)
    save_plot(axes, path)


def table_row(env: Environment, data: Path, run: Run, curve: Curve) -> list[str]:
    last = run.last
    blimp = env.evaluate(run.workdir, data / "blimp", "--pairs", "--no-within-word")["accuracy"]
    sizes = (f"{last['step']:,}", f"{last['tokens'] / 1e6:.1f}M", f"{last['seconds']:.0f}")
    return [run.preset, *sizes, f"{curve[last['seconds']]:.3f}", f"{blimp:.3f}"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/learning")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--no-paper", action="store_true", help="leave out the paper's recipe")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    data, out = arguments.data, arguments.out / f"{arguments.minutes:g}-minutes"
    held_out = held_out_file(data, out)
    runs = [
        pretrain(env, preset, share, arguments.minutes, data, out)
        for preset, share in env.size(RUNS, tiny=[(CLOZE, 1)])
        if not (arguments.no_paper and preset == PAPER)
    ]
    curves = env.map_on_cores(lambda run: loss_curve(env, run, held_out), runs)
    plot(runs, curves, out / "learning.png")
    rows = env.map_on_cores(
        lambda pair: table_row(env, data, *pair), zip(runs, curves, strict=True)
    )
    print_table(["preset", "steps", "tokens", "seconds", "loss", "BLiMP"], rows)

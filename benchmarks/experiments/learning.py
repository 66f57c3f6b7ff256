"""What each model learns in equal time: held-out loss, BLiMP, and three tasks after fine-tuning.

    python benchmarks/learning.py --data DATA [--minutes 10] [--out runs/learning] [--tasks ...]

A short run of each preset measures its speed and compiles its step. Its steps are then set so that
its schedule ends with the time. Started again, the command goes on where it was.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from downstream import TASKS, compare
from matplotlib.figure import Figure
from runs import (
    corpus_keys,
    evaluate,
    held_out_file,
    print_table,
    side_by_side,
    tokens_per_second,
    train,
)

from clozejax.report.charts import colour
from clozejax.store.runs import checkpoint_steps, read_metrics

PRESETS = CLOZE, BERT, PAPER = "cloze:tiny", "bert:tiny_tuned", "cloze_paper:bpe_tiny"
# Each run's preset, and its share of the time.
RUNS = [(CLOZE, 0.2), (BERT, 1), (CLOZE, 1), (PAPER, 1)]
TRIAL, POINTS, LOG_EVERY = 200, 5, 10


class Run(NamedTuple):
    preset: str
    share: float
    workdir: Path
    lines: dict[int, dict[str, Any]]


def pretrain(preset: str, share: float, arguments: Any) -> Run:
    def run(name: str, steps: int, keep_every: int = 0) -> Run:
        keys = {"steps": steps, "keep_every": keep_every, "log_every": LOG_EVERY, "eval_batches": 1}
        keys = {f"train.{key}": value for key, value in keys.items()}
        keys |= corpus_keys(arguments.data)
        workdir = train(preset, arguments.out / f"{preset.replace(':', '-')}-{name}", keys)
        return Run(preset, share, workdir, {line["step"]: line for line in read_metrics(workdir)})

    trial = run("trial", TRIAL)
    steps_per_second = tokens_per_second(trial.workdir) * TRIAL / trial.lines[TRIAL]["tokens"]
    steps = 60 * arguments.minutes * share * steps_per_second
    stretch = max(int(steps / POINTS / LOG_EVERY), 1) * LOG_EVERY
    return run(str(share), POINTS * stretch, stretch)


def plot(runs: list[Run], curves: list[dict[float, float]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for run, curve in zip(runs, curves, strict=True):
        label = run.preset + (", on a short schedule" if run.share < 1 else "")
        style, tone = "--" if run.share < 1 else "-", colour(PRESETS.index(run.preset))
        axes.plot(list(curve), list(curve.values()), style, marker=".", color=tone, label=label)
    axes.set(xlabel="seconds of training", ylabel="loss of one hidden token, nats", xlim=0)
    axes.grid(color="#e9ecf0")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--no-paper", action="store_true", help="leave out the paper's recipe")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    arguments.out /= f"{arguments.minutes:g}-minutes"
    held_out = held_out_file(arguments.data, arguments.out)
    wanted = [run for run in RUNS if not (arguments.no_paper and run[0] == PAPER)]
    runs = [pretrain(preset, share, arguments) for preset, share in wanted]

    def curve(run: Run) -> dict[float, float]:
        steps = [
            step for step in checkpoint_steps(run.workdir) if not step * POINTS % max(run.lines)
        ]
        return {
            run.lines[step]["seconds"]: evaluate(f"{run.workdir}@{step}", held_out)["loss"]
            for step in steps
        }

    def row(run: Run, curve: dict[float, float]) -> list[str]:
        last = run.lines[max(run.lines)]
        blimp = evaluate(run.workdir, arguments.data / "blimp", "--pairs")["accuracy"]
        sizes = (f"{last['step']:,}", f"{last['tokens'] / 1e6:.1f}M", f"{last['seconds']:.0f}")
        return [run.preset, *sizes, f"{curve[last['seconds']]:.3f}", f"{blimp:.3f}"]

    curves = side_by_side(curve, runs)
    plot(runs, curves, arguments.out / "learning.png")
    rows = side_by_side(lambda pair: row(*pair), list(zip(runs, curves, strict=True)))
    print_table(["preset", "steps", "tokens", "seconds", "loss", "BLiMP"], rows)
    if arguments.tasks:
        models = {run.preset.partition(":")[0]: run.workdir for run in runs[1:3]}
        compare(models, arguments.tasks, arguments.data, arguments.out, tune=True)


if __name__ == "__main__":
    main()

"""Pretrains the two-tower model and BERT for equal times, and fine-tunes both on four tasks.

Each seed has a pretraining run of its own. `cloze:tiny` runs as it ships, and BERT gets the steps
that it can take in that time, by a short trial of each. Runs are kept in --out, so the command
resumes. `--larger` has five times the parameters, twice the steps and one seed.
"""

import argparse
import itertools
import math
import statistics
from pathlib import Path
from typing import Any

from benchmarks import options
from benchmarks.data_sets import TEXT
from benchmarks.environment import Environment
from benchmarks.experiments import downstream
from benchmarks.reporting import mean_and_spread, print_table
from benchmarks.workdirs import steps_per_second
from clozejax.config import load_config
from clozejax.store.runs import read_metrics

TINY = "--data {env.data} --out {env.out} --tasks STS-B"
PRESETS = CLOZE, BERT = "cloze:tiny", "bert:tiny_tuned"
TRIAL_STEPS = 200
# Twice the width takes half of each learning rate, in fine-tuning too.
LARGER_RATE = 0.5
WIDER = {"model.width": 256, "model.heads": 4, "model.ffn_width": 768, "tokenizer.vocab_size": 8192}
LARGER: dict[str, dict[str, Any]] = {
    CLOZE: WIDER | {"model.layers": 3, "optimizer.learning_rate": 5e-3, "train.steps": 4000},
    BERT: WIDER | {"model.layers": 7, "optimizer.learning_rate": 2.5e-3},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/transfer")
    tasks = list(downstream.TASKS)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--larger", action="store_true", help="models of 6.8M parameters")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    data, out, seeds = arguments.data, arguments.out, env.cases(downstream.SEEDS, tiny=1)
    changes, rate_factor = {preset: dict[str, Any]() for preset in PRESETS}, 1.0
    if arguments.larger:
        out, seeds, changes, rate_factor = out / "larger", seeds[:1], LARGER, LARGER_RATE

    def pretrain(preset: str, name: str, steps: int, seed: int = 0) -> Path:
        keys = TEXT.overrides(data) | changes[preset]
        keys |= {"train.steps": steps, "train.eval_batches": 1, "seed": seed}
        return env.train(preset, out / f"{preset.replace(':', '-')}-{name}", keys)

    trials = env.map_on_cores(lambda preset: pretrain(preset, "trial", TRIAL_STEPS), PRESETS)
    cloze_speed, bert_speed = map(steps_per_second, trials)
    steps = {CLOZE: load_config(CLOZE, changes[CLOZE], needs_data=False).train.steps}
    steps[BERT] = 10 * math.ceil(steps[CLOZE] * bert_speed / cloze_speed / 10)

    def whole_run(case: tuple[int, str]) -> Path:
        seed, preset = case
        return pretrain(preset, str(seed), steps[preset], seed)

    cases = itertools.product(seeds, PRESETS)
    workdirs = env.map_on_cores(whole_run, cases)
    models = {preset: workdirs[at :: len(PRESETS)] for at, preset in enumerate(PRESETS)}
    rows = []
    for preset, runs in models.items():
        last = [read_metrics(run)[-1] for run in runs]
        tokens = statistics.mean(line["tokens"] for line in last)
        seconds = mean_and_spread([line["seconds"] for line in last], digits=0)
        rows.append([preset, f"{last[0]['step']:,}", f"{tokens / 1e6:.1f}M", seconds])
    print_table(["preset", "steps", "tokens", "seconds on one core"], rows)
    print()
    by_name = {preset.partition(":")[0]: runs for preset, runs in models.items()}
    downstream.compare(env, by_name, arguments.tasks, data, out, seeds, rate_factor)

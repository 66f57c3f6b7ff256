"""Fine-tunes pretrained models with three seeds, for the experiments that compare them.

These tasks have no test set with labels, so each dev set is halved. One half chooses the learning
rate and the step to keep, and the other gives the score.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data_sets import GUM, SST2, STSB, WNUT17, Splits
from benchmarks.environment import Environment
from benchmarks.reporting import mean_and_spread, print_table
from benchmarks.workdirs import best_score

SEEDS = (0, 1, 2)


class Downstream(NamedTuple):
    preset: str
    splits: Splits
    metric: str
    overrides: dict[str, Any]
    learning_rates: tuple[float, ...]
    """Those of 3e-4, 1e-3 and 3e-3 that have been best for a tiny model."""


# Every model gets the head that is the two-tower model's default, since BERT gains as much by it.
MEAN, SHORT = {"task.head": "mean"}, {"data.max_length": 64, "train.epochs": 4}
TASKS = {
    "SST-2": Downstream(
        "glue:sst2",
        SST2,
        "accuracy",
        MEAN | {"train.steps": 1000, "train.eval_every": 250},
        (1e-3,),
    ),
    "WNUT-17": Downstream("finetune:tag", WNUT17, "f1", SHORT, (3e-4, 1e-3)),
    "GUM": Downstream("finetune:parse", GUM, "f1", {"train.epochs": 1}, (3e-3,)),
    "STS-B": Downstream("glue:stsb", STSB, "spearman", MEAN | SHORT, (3e-4, 1e-3)),
}


class Case(NamedTuple):
    task: str
    model: str
    seed: int
    learning_rate: float


def write_halves(dev: Path, folder: Path) -> list[Path]:
    """Deals a dev set's rows, sentences or trees in turn into two files."""
    text, header = dev.read_text(encoding="utf-8"), ""
    if dev.suffix == ".tsv":
        header, *examples = (line + "\n" for line in text.rstrip("\n").split("\n"))
    else:
        examples = [block + "\n\n" for block in re.split(r"\n\s*\n", text.strip())]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}{dev.suffix}" for name in ("choose", "report")]
    for first, path in enumerate(paths):
        path.write_text(header + "".join(examples[first::2]), encoding="utf-8")
    return paths


def compare(
    env: Environment,
    models: Mapping[str, Sequence[Path]],
    tasks: Sequence[str],
    data: Path,
    out: Path,
    seeds: Sequence[int] = SEEDS,
    rate_factor: float = 1.0,
) -> None:
    """Prints each model's scores. A model has a run for each seed, or one for them all.

    The first seed picks the learning rate of each model and task, among the task's own times
    `rate_factor`.
    """
    first_seed, *_ = seeds = env.cases(seeds, tiny=1)
    halves = {task: write_halves(data / TASKS[task].splits.valid, out / task) for task in tasks}

    def fine_tune(case: Case) -> Path:
        task, runs = TASKS[case.task], models[case.model]
        keys = {"data.train": data / task.splits.train, "data.valid": halves[case.task][0]}
        keys |= {"init_from": runs[case.seed % len(runs)], "seed": case.seed}
        keys |= task.overrides | {"optimizer.learning_rate": case.learning_rate}
        return env.train(task.preset, out / case.task / "-".join(map(str, case[1:])), keys)

    def choose(pair: tuple[str, str]) -> Case:
        task = TASKS[pair[0]]
        trials = [Case(*pair, first_seed, rate * rate_factor) for rate in task.learning_rates]
        return max(trials, key=lambda case: best_score(fine_tune(case), task.metric))

    def score(case: Case) -> float:
        return env.evaluate(fine_tune(case), halves[case.task][1])[TASKS[case.task].metric]

    pairs = list(itertools.product(tasks, models))
    chosen = dict(zip(pairs, env.map_on_cores(choose, pairs), strict=True))
    cases = [case._replace(seed=seed) for seed in seeds for case in chosen.values()]
    scores = dict(zip(cases, env.map_on_cores(score, cases), strict=True))

    def cell(case: Case) -> str:
        spread = mean_and_spread([scores[case._replace(seed=seed)] for seed in seeds])
        return f"{spread} ({case.learning_rate:g})"

    rows = [[model, *(cell(chosen[task, model]) for task in tasks)] for model in models]
    print_table(["", *(f"{task}, {TASKS[task].metric}" for task in tasks)], rows)

"""Fine-tunes pretrained models with three seeds, for the experiments that compare them."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data_sets import GUM, SST2, WNUT17, Splits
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
    """Those of 3e-4, 1e-3 and 3e-3 that have been best for a tiny model on the dev set."""


TASKS = {
    "SST-2": Downstream(
        "glue:sst2", SST2, "accuracy", {"train.steps": 1000, "train.eval_every": 250}, (1e-3,)
    ),
    "WNUT-17": Downstream(
        "finetune:tag", WNUT17, "f1", {"train.epochs": 4, "data.max_length": 64}, (3e-4, 1e-3)
    ),
    "GUM": Downstream("finetune:parse", GUM, "f1", {"train.epochs": 1}, (3e-3,)),
}


class Case(NamedTuple):
    task: str
    model: str
    seed: int
    learning_rate: float | None
    """None leaves it to the preset."""


def compare(
    env: Environment,
    models: Mapping[str, Path],
    tasks: Sequence[str],
    data: Path,
    out: Path,
    tune: bool = False,
) -> None:
    """Prints each model's scores. With `tune`, the first seed picks each one's learning rate."""
    first_seed, *other_seeds = seeds = env.cases(SEEDS, tiny=1)
    scores: dict[Case, float] = {}

    def fine_tune(case: Case) -> float:
        task = TASKS[case.task]
        keys = task.splits.overrides(data) | task.overrides
        keys |= {"init_from": models[case.model], "seed": case.seed}
        if case.learning_rate:
            keys["optimizer.learning_rate"] = case.learning_rate
        workdir = out / "-".join(map(str, case))
        return best_score(env.train(task.preset, workdir, keys), task.metric)

    def measure(cases: list[Case]) -> None:
        scores.update(zip(cases, env.map_on_cores(fine_tune, cases), strict=True))

    def trials(task: str, model: str) -> list[Case]:
        learning_rates = TASKS[task].learning_rates if tune else (None,)
        return [Case(task, model, first_seed, rate) for rate in learning_rates]

    pairs = list(itertools.product(tasks, models))
    measure([case for pair in pairs for case in trials(*pair)])
    best = {pair: max(trials(*pair), key=scores.__getitem__) for pair in pairs}
    measure([case._replace(seed=seed) for seed in other_seeds for case in best.values()])

    def cell(case: Case) -> str:
        spread = mean_and_spread([scores[case._replace(seed=seed)] for seed in seeds])
        return f"{spread} ({case.learning_rate:g})" if tune else spread

    rows = [[model, *(cell(best[task, model]) for task in tasks)] for model in models]
    print_table(["", *(f"{task}, {TASKS[task].metric}" for task in tasks)], rows)

"""Fine-tuning pretrained models over three seeds, for the experiments that compare them."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runs import best, mean_and_spread, print_table, side_by_side, train

SEEDS = (0, 1, 2)


class Downstream(NamedTuple):
    preset: str
    train: str
    valid: str
    metric: str
    keys: dict[str, Any]
    rates: tuple[float, ...]
    """Those of 3e-4, 1e-3 and 3e-3 that have been best for a tiny model on the dev set."""


TASKS = {
    "SST-2": Downstream(
        "glue:sst2",
        "glue/SST-2/train.tsv",
        "glue/SST-2/dev.tsv",
        "accuracy",
        {"train.steps": 1000, "train.eval_every": 250},
        (1e-3,),
    ),
    "WNUT-17": Downstream(
        "finetune:tag",
        "ner/wnut17/wnut17train.conll",
        "ner/wnut17/emerging.dev.conll",
        "f1",
        {"train.epochs": 4, "data.max_length": 64},
        (3e-4, 1e-3),
    ),
    "GUM": Downstream(
        "finetune:parse",
        "trees/gum/train.ptb",
        "trees/gum/dev.ptb",
        "f1",
        {"train.epochs": 1},
        (3e-3,),
    ),
}


def compare(
    models: Mapping[str, Path], tasks: list[str], data: Path, out: Path, tune: bool = False
) -> None:
    """With `tune`, each model takes the one of the task's rates that is best for the first seed."""

    def fine_tune(case: tuple[str, str, int, float | None]) -> float:
        name, model, seed, rate = case
        task = TASKS[name]
        keys = {"data.train": data / task.train, "data.valid": data / task.valid} | task.keys
        keys |= {"init_from": models[model], "seed": seed}
        keys |= {"optimizer.learning_rate": rate} if rate else {}
        return best(train(task.preset, out / "-".join(map(str, case)), keys), task.metric)

    def scores(cases: list[Any]) -> dict[Any, float]:
        return dict(zip(cases, side_by_side(fine_tune, cases), strict=True))

    pairs = list(itertools.product(tasks, models))
    tried = {pair: TASKS[pair[0]].rates if tune else [None] for pair in pairs}
    found = scores([(*pair, SEEDS[0], rate) for pair in pairs for rate in tried[pair]])
    chosen = {
        pair: max(tried[pair], key=lambda rate: found[*pair, SEEDS[0], rate]) for pair in pairs
    }
    found |= scores([(*pair, seed, chosen[pair]) for seed in SEEDS[1:] for pair in pairs])

    def cell(*pair: str) -> str:
        spread = mean_and_spread([found[*pair, seed, chosen[pair]] for seed in SEEDS])
        return f"{spread} ({chosen[pair]:g})" if tune else spread

    rows = [[model, *(cell(task, model) for task in tasks)] for model in models]
    print_table(["", *(f"{task}, {TASKS[task].metric}" for task in tasks)], rows)

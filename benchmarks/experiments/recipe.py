"""Chooses settings with short runs of equal length, by the held-out loss of one hidden token.

`bert` gives BERT the tokenizer and the options of `cloze:tiny`, and varies its learning rate and
its masking. `width` varies the two-tower model's learning rate at two widths.
"""

import argparse
from typing import Any

from benchmarks import options
from benchmarks.data_sets import TEXT, held_out_file
from benchmarks.environment import Environment
from benchmarks.reporting import print_table
from benchmarks.workdirs import tokens_per_second

TINY = "--data {env.data} --out {env.out} --only width"
LEARNING_RATE, MASK_SHARE = "optimizer.learning_rate", "objective.mask_share"
BERT = {"train.steps": 1200, "tokenizer.kind": "bpe"}
LIKE_CLOZE = {"model.activation": "relu2", "model.bias": False, "model.pre_norm": True}
LIKE_CLOZE |= {"model.ffn_width": 384, "model.layers": 5}


def with_width(width: int) -> dict[str, Any]:
    keys = {"train.steps": 200, "train.batch_size": 16, "model.layers": 1}
    return keys | {"model.width": width, "model.heads": width // 32, "model.ffn_width": 3 * width}


# Each study's preset, and the keys of each of its runs.
STUDIES: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "bert": (
        "bert:tiny",
        [
            *(BERT | {LEARNING_RATE: rate} for rate in (5e-3, 1e-2)),
            *(BERT | LIKE_CLOZE | {LEARNING_RATE: rate} for rate in (5e-3, 1e-2, 2e-2)),
            *(
                BERT | LIKE_CLOZE | {LEARNING_RATE: 1e-2, MASK_SHARE: share}
                for share in (0.2, 0.45, 0.6)
            ),
        ],
    ),
    "width": (
        "cloze:tiny",
        [
            *(with_width(256) | {LEARNING_RATE: rate} for rate in (2.5e-3, 5e-3, 1e-2)),
            *(with_width(64) | {LEARNING_RATE: rate} for rate in (1e-2, 2e-2, 4e-2)),
        ],
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/recipe")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))


def run(arguments: argparse.Namespace, env: Environment) -> None:
    held_out = held_out_file(arguments.data, arguments.out)

    def table_row(case: tuple[str, dict[str, Any]]) -> list[str]:
        preset, keys = case
        name = ",".join(f"{key.partition('.')[2]}={value}" for key, value in keys.items())
        keys = keys | TEXT.overrides(arguments.data) | {"train.eval_batches": 1}
        workdir = env.train(preset, arguments.out / name, keys)
        loss, speed = env.evaluate(workdir, held_out)["loss"], tokens_per_second(workdir)
        return [preset, name, f"{speed:,.0f}", f"{loss:.3f}"]

    cases = []
    for study in arguments.only:
        preset, runs = STUDIES[study]
        cases += [(preset, keys) for keys in env.cases(runs, tiny=1)]
    header = ["preset", "changes", "tokens/s on one core", "loss"]
    print_table(header, env.map_on_cores(table_row, cases))

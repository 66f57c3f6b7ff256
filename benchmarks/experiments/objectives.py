"""Cloze against bilm against triplet, by what each is worth after fine-tuning.

    python benchmarks/objectives.py --data DATA [--out runs/objectives]

Each pretrains `cloze:tiny` on the same batches. Their own losses cannot be compared.
"""

import argparse
from pathlib import Path

from downstream import TASKS, compare
from runs import corpus_keys, side_by_side, train

OBJECTIVES = ("triplet", "cloze", "bilm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/objectives"))
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["WNUT-17"])
    arguments = parser.parse_args()
    keys = corpus_keys(arguments.data) | {"train.steps": arguments.steps, "train.eval_batches": 10}

    def pretrain(name: str) -> Path:
        return train("cloze:tiny", arguments.out / name, keys | {"objective.name": name})

    models = dict(zip(OBJECTIVES, side_by_side(pretrain, OBJECTIVES), strict=True))
    compare(models, arguments.tasks, arguments.data, arguments.out)


if __name__ == "__main__":
    main()

"""The defaults beside a tuned run, with many labels and with several labels to a text.

    python benchmarks/labels.py --data DATA --out runs/labels

DATA has the layout that docs/results.md gives. Runs are kept in --out, so the command resumes.
Nothing here is timed.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from runs import SMALL_BERT, best, evaluate, print_table, train

TUNED = {"optimizer.learning_rate": 1e-3, "optimizer.head_rate": 3e-3, "train.patience": 0}
# The epochs are about 4,000 updates for each.
RUNS = {
    "default": {"banking77": {}, "nlupp": {}},
    "tuned": {
        "banking77": TUNED | {"train.epochs": 15},
        "nlupp": TUNED | {"train.epochs": 80, "train.eval_every": 400},
    },
}


def figures(data: Path, out: Path, name: str) -> Iterator[float]:
    def run(folder: str, file: str) -> Path:
        keys = {"init_from": SMALL_BERT, "data.train": data / folder / file} | RUNS[name][folder]
        return train("finetune:classify", out / f"{folder}-{name}", keys)

    yield best(run("banking77", "train.csv"), "accuracy")
    measured = evaluate(run("nlupp", "train.jsonl"), data / "nlupp/test.jsonl")
    yield from (measured["f1"], measured["micro_f1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/labels"))
    arguments = parser.parse_args()
    data, out = arguments.data / "classification", arguments.out
    rows = ([name, *(f"{x:.3f}" for x in figures(data, out, name))] for name in RUNS)
    print_table(["", "banking77 accuracy", "NLU++ `f1`", "NLU++ `micro_f1`"], rows)


if __name__ == "__main__":
    main()

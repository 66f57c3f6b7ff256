"""Fine-tunes with and without dropout on attention weights, which rules out a fused kernel.

    python benchmarks/attention_dropout.py --data DATA --out runs/attention-dropout

All other dropout stays as the model has it. Runs are kept in --out, so the command resumes.
"""

import argparse
from pathlib import Path

from runs import SMALL_BERT, best, mean_and_spread, print_table, train

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
# The preset, the training and validation files, and the metric.
TASKS = {
    "SST-2": ("glue:sst2", "glue/SST-2/train.tsv", "glue/SST-2/dev.tsv", "accuracy"),
    "STS-B": ("glue:stsb", "glue/STS-B/train.tsv", "glue/STS-B/dev.tsv", "spearman"),
    "STS-B cosines": ("finetune:embed", "glue/STS-B/train.tsv", "glue/STS-B/dev.tsv", "spearman"),
    "WNUT-17": (
        "finetune:tag",
        "ner/wnut17/wnut17train.conll",
        "ner/wnut17/emerging.dev.conll",
        "f1",
    ),
}
# The model, the task, how many seeds, and the run's length. Entity F1 varies most between seeds.
ROWS = [
    (SMALL_BERT, "SST-2", 3, {"train.steps": 900, "train.eval_every": 300}),
    (SMALL_BERT, "STS-B", 3, {"train.epochs": 3}),
    (SMALL_BERT, "STS-B cosines", 3, {"train.epochs": 3}),
    (SMALL_BERT, "WNUT-17", 10, {"train.epochs": 6}),
    (MINILM, "WNUT-17", 3, {"train.epochs": 2}),
]
RATES = (0.1, 0.0)


def row(
    model: str, task: str, seeds: int, keys: dict[str, int], arguments: argparse.Namespace
) -> list[str]:
    preset, train_file, valid_file, metric = TASKS[task]
    name = model.rpartition("/")[2]
    data = {"data.train": arguments.data / train_file, "data.valid": arguments.data / valid_file}

    def score(rate: float, seed: int) -> float:
        run = {"init_from": model, "model.attention_dropout": rate, "seed": seed}
        workdir = arguments.out / f"{name}-{task}-{rate}-{seed}"
        return best(train(preset, workdir, data | keys | run), metric)

    cells = (mean_and_spread([score(rate, seed) for seed in range(seeds)]) for rate in RATES)
    return [name, task, metric, str(seeds), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/attention-dropout"))
    arguments = parser.parse_args()
    header = [
        "model",
        "task",
        "metric",
        "seeds",
        *(f"attention dropout {rate:g}" for rate in RATES),
    ]
    print_table(header, (row(*settings, arguments) for settings in ROWS))


if __name__ == "__main__":
    main()

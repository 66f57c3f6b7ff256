"""Trains the default classifier on a few examples of each of BANKING77's 77 classes.

Each draw is tested on up to 40 other questions of each class, beside scikit-learn's logistic
regression on the same model's vectors. Then 5% of a sheet's labels are flipped, to see how many of
them the report finds. Runs are kept in --out.
"""

import argparse
import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import clozejax
from benchmarks import options
from benchmarks.environment import MINILM, Environment, config_flags
from benchmarks.reporting import print_table

TINY = "--data {env.data} --out {env.out} --sizes 2 --draws 1"
TESTED_OF_A_CLASS, FLIPPED_SHARE, BINS = 40, 0.05, 15
# scikit-learn's default, and about the best value for these vectors.
INVERSE_PENALTIES = (1, 30)


def draw(labels: np.ndarray, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to train on, `size` of each class, and the rows to test on."""
    random = np.random.default_rng(seed)
    classes = [random.permutation(np.flatnonzero(labels == name)) for name in np.unique(labels)]
    train = random.permutation(np.concatenate([rows[:size] for rows in classes]))
    return train, np.concatenate([rows[size : size + TESTED_OF_A_CLASS] for rows in classes])


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the expected calibration error, with bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def train(
    env: Environment, workdir: Path, texts: np.ndarray, labels: np.ndarray, keys: dict[str, Any]
) -> dict[str, Any]:
    """Returns the run's record, with the CPU seconds of the whole command."""
    sheet, timing = workdir.with_suffix(".csv"), workdir.with_suffix(".seconds")
    if not timing.exists():
        with sheet.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
        flags = config_flags(keys | {"data.train": sheet})
        finished = env.command(
            "train", "--config", "finetune:classify", "--workdir", workdir, *flags
        )
        timing.write_text(str(finished.cpu_seconds))
    return json.loads((workdir / "run.json").read_bytes()) | {"seconds": float(timing.read_text())}


def figures_on_test(workdir: Path, texts: np.ndarray, labels: np.ndarray) -> list[float]:
    """Returns the accuracy, and the calibration error without the temperature and with it."""
    predictions = clozejax.load(workdir).predict(texts.tolist())
    is_right = np.array([prediction["label"] for prediction in predictions]) == labels
    calibrated = np.array([list(x["probabilities"].values()) for x in predictions])
    task = json.loads((workdir / "model" / "model.json").read_bytes())["task"]
    raw = calibrated ** task["temperature"]
    errors = (calibration_error(x.max(1) / x.sum(1), is_right) for x in (raw, calibrated))
    return [is_right.mean(), *errors]


def find_flipped(
    env: Environment, workdir: Path, texts: np.ndarray, labels: np.ndarray, keys: dict[str, Any]
) -> list[int]:
    random, noisy = np.random.default_rng(0), labels.copy()
    flipped = random.choice(len(labels), max(round(FLIPPED_SHARE * len(labels)), 1), replace=False)
    for row in flipped:
        noisy[row] = random.choice(np.setdiff1d(labels, labels[row]))
    listed = train(env, workdir, texts, noisy, keys)["review"]["doubtful_labels"]
    wrong = {(texts[row][:100], noisy[row]) for row in flipped}
    is_flipped = [(doubt["text"][:100], doubt["label"]) in wrong for doubt in listed]
    return [len(flipped), sum(is_flipped[: len(flipped)]), sum(is_flipped), len(listed)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/small-sheet")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 32], help="examples of a class")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--fine-tune", action="store_true", help="set task.frozen=false")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    path = arguments.data / "classification" / "banking77" / "train.csv"
    with path.open(newline="", encoding="utf-8") as file:
        texts, labels = np.array(list(csv.reader(file))[1:]).T
    keys: dict[str, Any] = {"init_from": env.model(arguments.model)}
    vectors = clozejax.load(keys["init_from"]).embed(texts.tolist(), normalize=True)
    out = arguments.out / Path(arguments.model).name
    if arguments.fine_tune:
        keys["task.frozen"], out = False, out / "fine-tuned"
    out.mkdir(parents=True, exist_ok=True)

    rows, flipped_rows = [], []
    for size in arguments.sizes:
        figures, covered = [], 0
        for seed in range(arguments.draws):
            (sheet, test), workdir = draw(labels, size, seed), out / f"{size}-{seed}"
            record = train(env, workdir, texts[sheet], labels[sheet], keys)
            accuracy, *errors = figures_on_test(workdir, texts[test], labels[test])
            low, high = record["review"]["intervals"]["accuracy"]
            covered += low <= accuracy <= high
            fits = (
                LogisticRegression(C=C, max_iter=1000).fit(vectors[sheet], labels[sheet])
                for C in INVERSE_PENALTIES
            )
            baselines = [fit.score(vectors[test], labels[test]) for fit in fits]
            figures.append(
                [accuracy, *baselines, record["best"]["accuracy"], *errors, record["seconds"]]
            )
        *means, seconds = np.mean(figures, axis=0)
        cells = [f"{mean:.3f}" for mean in means]
        rows.append(
            [size, *cells[:4], f"{covered} of {arguments.draws}", *cells[4:], f"{seconds:.0f}"]
        )
        if not arguments.fine_tune:
            sheet = draw(labels, size, 0)[0]
            flipped_rows.append(
                [
                    size,
                    *find_flipped(env, out / f"{size}-flipped", texts[sheet], labels[sheet], keys),
                ]
            )
    baseline_names = [f"logistic regression, C={C}" for C in INVERSE_PENALTIES]
    reported = ["reported", "its interval holds the accuracy"]
    print_table(
        [
            "of each class",
            "accuracy",
            *baseline_names,
            *reported,
            "calibration error before",
            "after",
            "CPU seconds",
        ],
        rows,
    )
    print()
    print_table(
        [
            "of each class",
            "labels flipped",
            "among as many at the top",
            "in the list",
            "its length",
        ],
        flipped_rows,
    )

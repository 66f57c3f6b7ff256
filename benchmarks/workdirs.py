"""Reads figures from the workdir of a finished run."""

import json
import statistics
from pathlib import Path

from clozejax.store.runs import read_metrics


def best_score(workdir: Path, metric: str) -> float:
    return json.loads((workdir / "run.json").read_text())["best"][metric]


def tokens_per_second(workdir: Path) -> float:
    """Returns the median speed, without the first logged line, which includes compilation."""
    return statistics.median(line["tokens_per_second"] for line in read_metrics(workdir)[1:])


def steps_per_second(workdir: Path) -> float:
    last = read_metrics(workdir)[-1]
    return tokens_per_second(workdir) * last["step"] / last["tokens"]

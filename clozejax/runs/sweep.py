"""Fine-tuning with several rates and seeds. Each is an ordinary run, so a sweep resumes."""

import copy
import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clozejax.disk.paths import write_atomically
from clozejax.errors import InputError, RunError
from clozejax.problems.tasks import TASKS
from clozejax.runs.job import suited_rate
from clozejax.runs.run import train
from clozejax.runs.workdir import claim
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import write_model
from clozejax.training.loop import Diverged

log = logging.getLogger(__name__)

SWEEP_VERSION = 1


def _rates_around_own(config: Any) -> list[float]:
    pace = TASKS[config.task.name].pace
    centre = config.optimizer.learning_rate or pace * suited_rate(open_model(config.init_from))
    return [float(f"{centre * factor:.2g}") for factor in (0.5, 1, 2)]


def _best_of(config: Any, path: Path, rate: float, seed: int) -> dict[str, Any] | None:
    config = copy.deepcopy(config)
    config.seed, config.optimizer.learning_rate = seed, rate
    workdir = path / f"rate-{rate:g}-seed-{seed}"
    log.info("Rate %g, seed %d, in %s.", rate, seed, workdir)
    try:
        train(config, workdir)
    except Diverged as error:
        log.warning("%s", error)
        return None
    best = RunRecord.read(workdir).best or {}
    # A task's first metric follows the step and the loss.
    metric = config.task.metric or list(best)[2]
    return {"seed": seed, "metric": metric, "value": best[metric], "workdir": workdir.name}


def sweep(config: Any, path: Path, rates: Sequence[float], seeds: Sequence[int]) -> dict[str, Any]:
    """Writes `sweep.json`, and `model/`: the best seed of the rate with the best mean."""
    if config.task.name == "none":
        raise InputError("sweep is for fine-tuning. Use a config such as finetune:classify.")
    with claim(path):
        if (path / "model").exists() and not list(path.glob("rate-*-seed-*")):
            raise InputError(f"{path} holds a model that a sweep would replace. Choose another.")
        rows: list[dict[str, Any]] = []
        for rate in dict.fromkeys(rates or _rates_around_own(config)):
            results = [_best_of(config, path, rate, seed) for seed in dict.fromkeys(seeds)]
            runs = list(filter(None, results))
            values = [run["value"] for run in runs]
            rows.append({"rate": rate, "runs": runs, "diverged": results.count(None)})
            if values:
                spread = statistics.stdev(values) if len(values) > 1 else None
                rows[-1] |= {"mean": statistics.mean(values), "spread": spread}
        if not (finished := [row for row in rows if row["runs"]]):
            raise RunError("Every run diverged. Try lower --rates.")
        best_rate = max(finished, key=lambda row: (-row["diverged"], row["mean"]))
        best = max(best_rate["runs"], key=lambda run: run["value"])
        write_model(path / "model", open_model(path / best["workdir"]))
        summary = {"format_version": SWEEP_VERSION, "best": best, "rates": rows}
        write_atomically(path / "sweep.json", json.dumps(summary, indent=2) + "\n")
        return summary

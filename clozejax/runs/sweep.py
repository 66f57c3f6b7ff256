"""Fine-tuning with several rates and seeds. Each is an ordinary run, so a sweep resumes."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clozejax.disk.atomic import write_json
from clozejax.disk.links import check_no_links
from clozejax.disk.ownership import (
    check_outside_runs,
    check_replaceable,
    is_run,
    is_sweep,
    json_object,
    read_our_json,
)
from clozejax.disk.privacy import derived_from
from clozejax.errors import Diverged, InputError, RunError, require
from clozejax.io.options import READER_VERSION
from clozejax.runs.run import train
from clozejax.runs.setup import starting_point
from clozejax.runs.workdir import Workdir, lock_workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.reading import PresetRate
from clozejax.store.locate import open_model
from clozejax.store.runs import RUN_FILE, RunRecord
from clozejax.store.saved import without_version, write_run_model

log = logging.getLogger(__name__)

SWEEP_VERSION = 1
_RATE_FILE = ".clozejax-rate.json"


def _check_ours(path: Path, runs: Sequence[Path]) -> None:
    """A sweep that was killed may have written its model, and not yet its record."""
    check_outside_runs(path)
    check_no_links(path, ["sweep.json", "model", ".lock", _RATE_FILE, *(run.name for run in runs)])
    check_replaceable(path / "sweep.json", lambda _: is_sweep(path))
    if is_run(path) or ((path / "model").exists() and not (is_sweep(path) or runs)):
        raise InputError(f"{path} holds a model that a sweep would replace. Choose another.")


def _runs_in(path: Path) -> list[Path]:
    return sorted(filter(is_run, path.glob("rate-*-seed-*")))


def stored_values(path: Path) -> dict[str, Any]:
    """Gives the keys that the runs of a sweep share, which those yet to start must also have."""
    for run in _runs_in(path):
        if values := Workdir(run).stored_values():
            del values["seed"], values["optimizer.learning_rate"]
            if values["task.frozen"]:
                # It became the learning rate.
                del values["optimizer.head_rate"]
            return values
    return {}


def _reader_version(runs: Sequence[Path]) -> int:
    """Gives that of the runs so far, since runs can only be compared on the same split."""
    records = filter(None, (Workdir(run).earlier_run() for run in runs))
    return min((record.reader_version for record in records), default=READER_VERSION)


def _default_rates(spec: RunSpec, path: Path, reader_version: int) -> list[float]:
    """Gives the config's rate, with its half and its double.

    Unless the user set that rate, another release may choose another, so the sweep remembers it.
    """
    centre = spec.optimizer.learning_rate
    if centre is None or isinstance(centre, PresetRate):
        remembered = json_object(path / _RATE_FILE) if stored_values(path) else {}
        centre = remembered.get("rate") or centre
        if not centre:
            start = starting_point(spec, Workdir(path / "rate"), reader_version=reader_version)
            centre = start.spec["optimizer.learning_rate"]
        write_json(path / _RATE_FILE, {"rate": centre})
    return [float(f"{centre * factor:.2g}") for factor in (0.5, 1, 2)]


def _best_of(
    spec: RunSpec, path: Path, rate: float, seed: int, reader_version: int
) -> dict[str, Any] | None:
    workdir = path / f"rate-{rate:g}-seed-{seed}"
    log.info("Rate %g, seed %d, in %s.", rate, seed, workdir)
    try:
        trial = spec.changed({"seed": seed, "optimizer.learning_rate": rate})
        job, record = train(trial, workdir, reader_version=reader_version)
    except Diverged as error:
        log.warning("%s", error)
        return None
    value = (record.best or {})[str(job.metric)]
    return {"seed": seed, "metric": job.metric, "value": value, "workdir": workdir.name}


def sweep(
    spec: RunSpec, path: Path, rates: Sequence[float], seeds: Sequence[int]
) -> dict[str, Any]:
    """Writes `sweep.json`, and `model/`: the best seed of the rate with the best mean.

    Runs that finished earlier stay in the comparison. They are restarted first, which refuses a
    sweep whose config or data is not theirs.
    """
    require(not spec.pretrains, "sweep is for fine-tuning. Use a config such as finetune:classify.")
    runs = _runs_in(path)
    _check_ours(path, runs)
    with lock_workdir(path):
        stored = read_our_json(path / "sweep.json")
        before = (
            without_version(stored, SWEEP_VERSION, path / "sweep.json")["rates"] if stored else []
        )
        diverged = {row["rate"]: row["diverged"] for row in before}
        finished = [Workdir(run).spec() for run in runs if RunRecord.read(run).finished]
        trials = [(own["optimizer.learning_rate"], own.seed) for own in finished]
        version = _reader_version(runs)
        trials += [
            (rate, seed) for rate in rates or _default_rates(spec, path, version) for seed in seeds
        ]
        results = {trial: _best_of(spec, path, *trial, version) for trial in dict.fromkeys(trials)}
        rows: list[dict[str, Any]] = []
        for rate in dict.fromkeys([*diverged, *rates, *(rate for rate, _ in trials)]):
            own = [results[trial] for trial in sorted(results) if trial[0] == rate]
            lost = max(own.count(None), diverged.get(rate, 0))
            rows.append({"rate": rate, "runs": list(filter(None, own)), "diverged": lost})
            if values := [run["value"] for run in rows[-1]["runs"]]:
                spread = statistics.stdev(values) if len(values) > 1 else None
                rows[-1] |= {"mean": statistics.mean(values), "spread": spread}
        if not (measured := [row for row in rows if row["runs"]]):
            raise RunError("Every run diverged. Try lower --rates.")
        best_rate = max(measured, key=lambda row: (-row["diverged"], row["mean"]))
        best = max(best_rate["runs"], key=lambda run: run["value"])
        with derived_from([path / best["workdir"] / RUN_FILE], path / "model"):
            write_run_model(path, open_model(path / best["workdir"]))
        summary = {"format_version": SWEEP_VERSION, "best": best, "rates": rows}
        write_json(path / "sweep.json", summary)
        return summary

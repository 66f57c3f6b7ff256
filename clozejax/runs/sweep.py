"""Trains with several learning rates and seeds. Each is an ordinary run, so a sweep resumes."""

import dataclasses
import logging
import numbers
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path

from clozejax.disk.atomic import write_json
from clozejax.disk.json_text import JsonObject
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
from clozejax.errors import Diverged, InputError, RunError, flag, require
from clozejax.io.options import READER_VERSION
from clozejax.migrations import SWEEP_VERSION, without_version
from clozejax.runs.run import train
from clozejax.runs.setup import set_up
from clozejax.runs.workdir import Workdir, lock_workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.learning_rate import sweep_around, user_chose_learning_rate
from clozejax.spec.resolve import family_recipe
from clozejax.store.locate import open_model
from clozejax.store.runs import RUN_FILE, RunRecord, read_validations
from clozejax.store.saved import SavedModel, write_run_model

log = logging.getLogger(__name__)

_RATE_FILE = ".clozejax-rate.json"

Trial = tuple[float, int]
"""A learning rate and a seed."""


def _check_ours(path: Path, runs: Sequence[Path]) -> None:
    check_outside_runs(path)
    check_no_links(path, ["sweep.json", "model", ".lock", _RATE_FILE, *(run.name for run in runs)])
    check_replaceable(path / "sweep.json", lambda _: is_sweep(path))
    # A sweep that was killed may have written its model, and not yet its record.
    if is_run(path) or ((path / "model").exists() and not (is_sweep(path) or runs)):
        raise InputError(f"{path} holds a model that a sweep would replace. Choose another.")


def _check_trials(rates: Sequence[float], seeds: Sequence[int]) -> None:
    def all_within(values: Sequence[float], kind: type, least: float) -> bool:
        is_list = isinstance(values, Collection)
        return is_list and all(isinstance(x, kind) and least <= x < 2**31 for x in values)

    if not all_within(rates, numbers.Real, 1e-9):
        raise InputError(f"{flag('rates')} takes a list of numbers such as 3e-5,1e-4, not {rates}.")
    if not (all_within(seeds, numbers.Integral, 0) and len(seeds)):
        raise InputError(f"{flag('seeds')} takes a list of numbers such as 0,1,2, not {seeds}.")


def _runs_in(path: Path) -> list[Path]:
    return sorted(filter(is_run, path.glob("rate-*-seed-*")))


def stored_values(path: Path) -> JsonObject:
    """Returns the keys that the runs of a sweep share, which those yet to start must also have."""
    for run in _runs_in(path):
        if values := Workdir(run).stored_values():
            del values["seed"], values["optimizer.learning_rate"]
            if values["task.frozen"]:
                # It became the learning rate.
                del values["optimizer.head_rate"]
            return values
    return {}


def _reader_version(runs: Sequence[Path]) -> int:
    """Returns the oldest reader version among the runs, which must all have the same split."""
    records = filter(None, (Workdir(run).run_to_resume() for run in runs))
    return min((record.reader_version for record in records), default=READER_VERSION)


def _default_rates(
    spec: RunSpec, path: Path, loaded: SavedModel | None, reader_version: int
) -> tuple[RunSpec, list[float]]:
    """Returns the config's learning rate with its half and its double, and the spec to try them on.

    A model's paper may name others. Unless the user set it, another release may
    choose otherwise, so the sweep remembers them.
    """
    centre = spec.optimizer.learning_rate
    if centre is not None and user_chose_learning_rate(spec):
        return spec, sweep_around(centre)
    remembered = json_object(path / _RATE_FILE) if stored_values(path) else {}
    if rates := remembered.get("rates"):
        return spec, rates
    if centre is None:
        # Its runs will have a learning rate, which rules out a linear fit.
        stepping = spec.changed({"task.frozen": bool(spec.task.frozen)})
        setup = set_up(
            stepping, path / "rate", loaded=loaded, reader_version=reader_version, on_devices=False
        )
        centre = setup.spec["optimizer.learning_rate"]
        rates = family_recipe(spec, setup.model.config.architecture).learning_rates
        spec = spec.changed({"optimizer.head_rate": setup.spec.optimizer.head_rate})
    rates = list(rates or sweep_around(centre))
    write_json(path / _RATE_FILE, {"rates": rates})
    return spec, rates


def _run_trial(
    spec: RunSpec, path: Path, trial: Trial, loaded: SavedModel | None, reader_version: int
) -> JsonObject | None:
    """Trains or resumes one run. Returns its model's validation metric, or None if it diverged."""
    rate, seed = trial
    workdir = path / f"rate-{rate:g}-seed-{seed}"
    log.info("Learning rate %g, seed %d, in %s.", rate, seed, workdir)
    try:
        spec = spec.changed({"seed": seed, "optimizer.learning_rate": rate})
        spec = dataclasses.replace(spec, set_by_user=spec.set_by_user | {"optimizer.learning_rate"})
        setup, record = train(spec, workdir, loaded=loaded, reader_version=reader_version)
    except Diverged as error:
        log.warning("%s", error)
        return None
    metric = setup.validator.metric or "loss"
    value = (record.best or read_validations(workdir)[-1])[metric]
    return {"seed": seed, "metric": metric, "value": value, "workdir": workdir.name}


def _row(rate: float, results: Sequence[JsonObject | None], diverged_before: int) -> JsonObject:
    """Sums up the runs of one learning rate."""
    runs = [run for run in results if run]
    diverged = max(len(results) - len(runs), diverged_before)
    row = {"rate": rate, "runs": runs, "diverged": diverged}
    if values := [run["value"] for run in runs]:
        spread = statistics.stdev(values) if len(values) > 1 else None
        row |= {"mean": statistics.mean(values), "spread": spread}
    return row


def sweep(
    spec: RunSpec,
    path: Path,
    rates: Sequence[float],
    seeds: Sequence[int],
    loaded: SavedModel | None = None,
) -> JsonObject:
    """Writes `sweep.json`, and `model/`: the best seed of the learning rate with the best mean.

    Runs that finished earlier stay in the comparison. They are restarted first, which refuses a
    sweep whose config or data is not theirs.
    """
    _check_trials(rates, seeds)
    require(spec.train.epochs != 0, "With train.epochs=0, there is no learning rate to sweep.")
    rates, seeds, runs = list(map(float, rates)), list(map(int, seeds)), _runs_in(path)
    _check_ours(path, runs)
    with lock_workdir(path):
        diverged = {}
        if stored := read_our_json(path / "sweep.json"):
            before = without_version(stored, SWEEP_VERSION, path / "sweep.json")["rates"]
            diverged = {row["rate"]: row["diverged"] for row in before}
        finished = [Workdir(run).spec() for run in runs if RunRecord.read(run).finished]
        trials = [(run["optimizer.learning_rate"], run.seed) for run in finished]
        version = _reader_version(runs)
        spec, tried = (spec, rates) if rates else _default_rates(spec, path, loaded, version)
        trials += [(rate, seed) for rate in tried for seed in seeds]
        results = {x: _run_trial(spec, path, x, loaded, version) for x in dict.fromkeys(trials)}
        rows = [
            _row(rate, [results[x] for x in sorted(results) if x[0] == rate], diverged.get(rate, 0))
            for rate in dict.fromkeys([*diverged, *rates, *(rate for rate, _ in trials)])
        ]
        if not (measured := [row for row in rows if row["runs"]]):
            raise RunError(f"Every run diverged. Try lower {flag('rates')}.")
        # Pretraining goes by its loss, of which less is better.
        sign = -1 if spec.pretrains else 1
        best_rate = max(measured, key=lambda row: (-row["diverged"], sign * row["mean"]))
        best = max(best_rate["runs"], key=lambda run: sign * run["value"])
        with derived_from([path / best["workdir"] / RUN_FILE], path / "model"):
            write_run_model(path, open_model(path / best["workdir"]))
        summary = {"format_version": SWEEP_VERSION, "best": best, "rates": rows}
        write_json(path / "sweep.json", summary)
    log.info("The model of %s is in %s.", best["workdir"], path / "model")
    return summary

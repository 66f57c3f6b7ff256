"""Builds the report on one or more runs: their curves, their metrics, and how they differ."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import is_run, read_our_json
from clozejax.errors import InputError
from clozejax.report.charts import Series, chart, colour
from clozejax.report.mistakes import doubtful_labels_section, mistakes_section, uncertainty_section
from clozejax.report.page import Markup, element, opening, table
from clozejax.spec.keys import KEYS, RunSpec
from clozejax.spec.reading import stored_spec
from clozejax.store.runs import RUN_FILE, RunRecord, read_metrics
from clozejax.training.tuning.bandit import GRID
from clozejax.training.tuning.masking import TUNED_HPARAMS, MaskingTuner

_CAPTIONS = {
    "loss": "Training loss",
    "mean_loss": "Mean training loss between lines",
    "max_loss": "Highest training loss between lines",
    "valid_loss": "Validation loss",
    "learning_rate": "Learning rate",
    "tokens_per_second": "Tokens per second",
    "grad_norm": "Gradient norm",
    "param_norm": "Parameter norm",
    "skipped_updates": "Updates skipped so far",
    "mfu": "Model FLOPs utilisation",
    "loss_scale": "Loss scale",
}


@dataclasses.dataclass(frozen=True)
class _Run:
    index: int
    name: str
    workdir: Path
    config: RunSpec
    record: RunRecord
    lines: list[JsonObject]

    @property
    def label(self) -> Markup:
        swatch = element("span", class_="swatch", style=f"background:{colour(self.index)}")
        return element("span", swatch, self.name)

    def series(self, name: str, x_name: str) -> Series:
        lines = [line for line in self.lines if None not in (line.get(name), line.get(x_name))]
        return Series(self.index, [line[x_name] for line in lines], [line[name] for line in lines])

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of a finished task's best model, or else those of the last validation."""
        if self.record.best:
            return {"at step" if k == "step" else k: x for k, x in self.record.best.items()}
        validated = [line for line in self.lines if "valid_loss" in line]
        if not validated:
            return {}
        last = validated[-1]
        metrics = {k.removeprefix("valid_"): x for k, x in last.items() if k.startswith("valid_")}
        evaluations = {k: x for k, x in last.items() if k.startswith("eval/")}
        return {"at step": last["step"]} | metrics | evaluations


def _workdirs(folders: Sequence[Path]) -> Iterator[Path]:
    """Yields each folder that is a run, and the runs of each that is a sweep."""
    for folder in folders:
        if is_run(folder):
            yield folder
            continue
        trials = (file.parent for file in folder.glob(f"rate-*/{RUN_FILE}"))
        if not (runs := sorted(filter(is_run, trials))):
            raise InputError(f"{folder} is not a workdir or a sweep: it has no {RUN_FILE} of ours.")
        yield from runs


def _read_runs(folders: Sequence[Path]) -> list[_Run]:
    workdirs = list(dict.fromkeys(_workdirs(folders)))
    names = [os.path.basename(os.path.abspath(workdir)) for workdir in workdirs]
    runs = []
    for index, (name, workdir) in enumerate(zip(names, workdirs, strict=True)):
        # The record comes first, since it can say that a plug-in is missing.
        record = RunRecord.read(workdir)
        shown = name if names.count(name) == 1 else str(workdir)
        runs.append(
            _Run(index, shown, workdir, stored_spec(workdir), record, read_metrics(workdir))
        )
    return runs


def _formatted(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _summary(runs: Sequence[_Run]) -> Markup:
    names = list(dict.fromkeys(name for run in runs for name in run.metrics))

    def rows(run: _Run) -> Iterator[list[object]]:
        last = run.lines[-1] if run.lines else {"step": 0}
        task, metrics = run.record.config.task, run.metrics
        yield [
            run.label,
            task.name if task else run.record.config.objective,
            f"{last['step']:,} of {run.record.steps:,}",
            *(_formatted(round(last.get(name) or 0)) for name in ("tokens", "seconds")),
            *(_formatted(metrics.get(name)) for name in names),
        ]
        if len(runs) == 1 and (start := run.record.start):
            figures = (_formatted((start | {"at step": 0}).get(name)) for name in names)
            yield ["before training", "", "", "", "", *figures]

    validated = [
        name if name.startswith(("at step", "eval/")) else f"valid {name}" for name in names
    ]
    header = ["run", "problem", "steps", "tokens", "seconds", *validated]
    return table(header, (row for run in runs for row in rows(run)))


def _mistakes(runs: Sequence[_Run], folders: Sequence[Path]) -> Iterator[Markup]:
    """Yields the mistakes of each run that was named, and of the best run of each sweep."""
    shown = set(folders)
    for folder in folders:
        if best := read_our_json(folder / "sweep.json").get("best"):
            shown.add(folder / best["workdir"])
    for run in runs:
        if (review := run.record.review) and run.workdir in shown:
            suffix = f": {run.name}" if len(runs) > 1 else ""
            if "intervals" in review:
                yield element("h2", f"How sure the figures are{suffix}")
                yield uncertainty_section(review, run.metrics)
            yield element("h2", f"Mistakes in validation{suffix}")
            yield mistakes_section(review)
            if doubts := review.get("doubtful_labels"):
                yield element("h2", f"Labels that may be wrong{suffix}")
                yield doubtful_labels_section(doubts)


def _overlay(
    runs: Sequence[_Run], name: str, caption: str, x_name: str, dots: bool = False
) -> Iterator[Markup]:
    """Yields one chart of a metric for all the runs that logged it, if any did."""
    curves = [run.series(name, x_name) for run in runs]
    if curves := [curve for curve in curves if len(curve.x)]:
        yield chart(caption, x_name, curves, dots, keeps_peaks=name in ("max_loss", "grad_norm"))


def _curves(runs: Sequence[_Run]) -> Iterator[Markup]:
    runs = [run for run in runs if run.record.steps]
    logged = dict.fromkeys(name for run in runs for line in run.lines for name in line)
    captions = dict(_CAPTIONS)
    for name in logged:
        if name.startswith("valid_"):
            captions[name] = f"Validation {name.removeprefix('valid_')}".replace(
                "loss/", "loss: ", 1
            )
        elif name.startswith("eval/"):
            captions[name] = f"Evaluation: {name.removeprefix('eval/')}"
    if not any(line.get("skipped_updates") for run in runs for line in run.lines):
        del captions["skipped_updates"]
    for name, caption in captions.items():
        yield from _overlay(runs, name, caption, "step")
        if name == "valid_loss":
            yield from _overlay(runs, name, "Validation loss by training time", "seconds")


def _posteriors(run: _Run) -> dict[str, Series]:
    """Returns the posterior reward along each hyperparameter, with the others at the best arm."""
    lines = [line for line in run.lines if line.get("reward") is not None]
    if not lines:
        return {}
    tuner = MaskingTuner.of(run.config.tuner, run.config.seed)
    arms, history = tuner.bandit.arms, ([x[name] for x in lines] for name in ("arm", "reward"))
    mean, covariance, unit = tuner.bandit.posterior(*history)
    curves = {}
    for axis, name in enumerate(tuner.names):
        along = np.delete(arms == arms[mean.argmax()], axis, axis=1).all(1)
        # What all of them share says nothing about which is best.
        centring = np.eye(len(GRID)) - 1 / len(GRID)
        variance = np.diag(centring @ covariance[np.ix_(along, along)] @ centring).clip(0)
        curves[name] = Series(
            run.index, GRID, unit * centring @ mean[along], 2 * unit * variance**0.5
        )
    return curves


def _bandit(runs: Sequence[_Run]) -> Iterator[Markup]:
    posteriors = list(map(_posteriors, runs))
    for name in TUNED_HPARAMS["all"]:
        if series := [curves[name] for curves in posteriors if name in curves]:
            yield from _overlay(runs, name, f"Arms played: {name}", "interaction", dots=True)
            yield chart("Posterior: reward above the mean, ± 2σ", name, series)
    yield from _overlay(runs, "reward", "Reward", "interaction", dots=True)


def _differences(runs: Sequence[_Run]) -> Iterator[Markup]:
    columns = [run.config.flat() for run in runs]
    header = [run.label for run in runs]
    if len(runs) == 1:
        columns.append({name: key.default for name, key in KEYS.items()})
        header.append(Markup("default"))
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name) for column in columns)] for name in names]
    differing = [row for row in rows if len(set(row[1:])) > 1]
    yield element("h2", "Config differences")
    if len(runs) == 1:
        note = "You, the preset or the starting model set these keys to other than their defaults."
        yield element("p", note, class_="note")
    yield table(["key", *header], differing) if differing else element("p", "There are none.")


def report_page(folders: Sequence[Path]) -> str:
    """Returns the HTML report on `folders`, which are workdirs or sweeps, finished or not."""
    runs = _read_runs(folders)
    parts = [_summary(runs)]
    loss_kinds = {(str(run.config.objective), run.record.data.get("data.valid")) for run in runs}
    if len(loss_kinds) > 1:
        note = "These runs differ in their objective or their data, so their losses do not compare."
        parts.append(element("p", note, class_="note"))
    parts += _mistakes(runs, folders)
    for title, charts in (("Curves", list(_curves(runs))), ("Masking bandit", list(_bandit(runs)))):
        if charts:
            parts += [element("h2", title), element("div", *charts, class_="charts")]
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    return opening(f"clozejax: {title}") + "\n".join([*parts, *_differences(runs)]) + "\n"

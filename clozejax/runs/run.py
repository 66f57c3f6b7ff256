"""From a config to a finished run."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clozejax.devices import hosts
from clozejax.devices.mesh import build_mesh, check_batch
from clozejax.disk.paths import write_atomically
from clozejax.errors import InputError
from clozejax.problems.problem import Problem
from clozejax.runs.corpora import part_bytes
from clozejax.runs.finetuning import set_up_finetuning
from clozejax.runs.job import Job
from clozejax.runs.pretraining import set_up_pretraining, starting_point
from clozejax.runs.workdir import Workdir, claim
from clozejax.store.runs import RunRecord
from clozejax.training.loop import Diverged, Loop
from clozejax.training.optimizer import OptimizerSettings
from clozejax.training.step import Trainer

log = logging.getLogger(__name__)


def _set_up(config: Any, workdir: Workdir, earlier: RunRecord | None) -> Job:
    set_up = set_up_pretraining if config.task.name == "none" else set_up_finetuning
    return set_up(config, workdir, earlier)


def prepare(config: Any, path: Path) -> Job:
    """Does a run's work on its data, which the cache keeps, and writes nothing to the workdir."""
    workdir = Workdir(path)
    return _set_up(config, workdir, workdir.earlier_run())


def prepare_share(config: Any, path: Path, process: int, processes: int) -> tuple[int, int]:
    """Tokenises one process's share. Gives how many parts are then ready, and of how many."""
    if config.task.name != "none":
        raise InputError("Only a corpus can be shared between processes, not a task's data.")
    workdir = Workdir(path)
    start = starting_point(config, workdir, workdir.earlier_run())
    return start.corpora.tokenise(start.tokenizer, process, processes)


def write_report(path: Path) -> None:
    from clozejax.report.runs import report_page

    write_atomically(path / "report.html", report_page([path]))


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    """A run that has diverged gets its report too. One that was told to stop has no time for it."""
    try:
        yield
    except Diverged:
        hosts.from_leader(lambda: write_report(path))
        raise
    hosts.from_leader(lambda: write_report(path))


def optimizer_settings(config: Any) -> OptimizerSettings:
    fields = dataclasses.fields(OptimizerSettings)
    return OptimizerSettings(**{field.name: config.optimizer[field.name] for field in fields})


def trainer_of(config: Any, problem: Problem, mesh: Any, steps: int) -> Trainer:
    train = config.train
    return Trainer.of(
        problem,
        optimizer_settings(config),
        steps,
        mesh,
        train.batch_size,
        train.accumulate,
        config.seed,
    )


def train(config: Any, path: Path) -> None:
    """Starts the run, or resumes it."""
    settings = config.train
    mesh = build_mesh(**config.mesh)
    check_batch(mesh, settings.batch_size, settings.accumulate)
    with claim(path) as workdir:
        earlier = workdir.earlier_run()
        job = _set_up(config, workdir, earlier)
        epochs = settings.epochs or job.epochs
        steps = settings.steps or math.ceil(epochs * job.batches.steps_per_epoch)
        if job.tuner and job.tuner.every >= steps:
            raise InputError(f"tuner.every={job.tuner.every} leaves no decision in {steps} steps.")
        record = RunRecord(job.description, job.data, steps, part_bytes=part_bytes(earlier))
        if earlier and earlier.finished and earlier.steps == steps and (path / "model").exists():
            patience = " and train.patience" * bool(settings.patience)
            log.info("%s has finished. Raise train.steps%s to go on.", path, patience)
            if hosts.is_leader() and not (path / "report.html").exists():
                write_report(path)
            return
        workdir.begin(config, record, job.tokenizer, earlier)

        trainer = trainer_of(config, job.problem, mesh, steps)
        with _reporting(path):
            progress = Loop(job, trainer, settings, steps, path).run()
            workdir.record(dataclasses.replace(record, finished=True, best=progress.best))
        if progress.step < steps:
            log.info("Stopped early, after %d validations with no gain.", progress.stale)
        if best := progress.best:
            name = str(job.metric)
            log.info("The best %s is %.4f, at step %d.", name, best[name], best["step"])
        log.info("The model is in %s, and the report in %s.", path / "model", path / "report.html")

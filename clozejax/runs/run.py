"""From a spec to a finished run. The commands, a sweep and `clozejax.train` all come here."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from clozejax.devices import hosts
from clozejax.devices.execution import execution_for
from clozejax.devices.mesh import build_mesh, check_batch
from clozejax.devices.signals import stop_requests
from clozejax.devices.unused import unused_accelerator
from clozejax.disk.atomic import write_atomically
from clozejax.disk.checksums import checksum
from clozejax.disk.ownership import check_replaceable, is_page
from clozejax.disk.paths import is_remote
from clozejax.errors import Diverged, require
from clozejax.io.options import READER_VERSION
from clozejax.layers.architecture import Architecture, Execution
from clozejax.problem import Problem
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.corpora import part_bytes
from clozejax.runs.job import Job
from clozejax.runs.journal import RunJournal, validations
from clozejax.runs.pretraining import Text
from clozejax.runs.setup import Start, match_pretrained, starting_point
from clozejax.runs.workdir import Workdir, lock_workdir
from clozejax.spec.keys import RunSpec
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord, lost_best_error
from clozejax.store.saved import SavedModel, has_model, read_model
from clozejax.training.loop import LoopConfig, Progress, fit
from clozejax.training.optimizer import OptimizerSettings
from clozejax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)

# A metric that gained this much in a run's last quarter, as the rate ran out, had more to gain.
_STILL_RISING = 0.01


def _start(
    spec: RunSpec,
    path: Path,
    loaded: SavedModel | None = None,
    reader_version: int = READER_VERSION,
) -> Start:
    if is_remote(path) and not spec.data.cache:
        # Or every machine, and every one that replaces it, would tokenise the whole corpus.
        spec = spec.changed({"data.cache": str(path / "cache")})
    return starting_point(spec, Workdir(path), loaded, reader_version)


def prepare(spec: RunSpec, path: Path) -> tuple[SavedModel, Job]:
    """Does a run's work on its data, which the cache keeps. It needs no mesh, and no workdir."""
    start = _start(spec, path)
    return start.model, start.job()


def prepare_share(spec: RunSpec, path: Path, process: int, processes: int) -> tuple[int, int]:
    """Tokenises one process's share. Gives how many parts are then ready, and of how many."""
    require(spec.pretrains, "Only a corpus can be shared between processes, not a task's data.")
    start = _start(spec, path)
    assert isinstance(start.material, Text)
    return start.material.corpora.tokenise(start.model.tokenizer, process, processes)


def execution_of(
    spec: RunSpec, shape: Architecture, precision: str = "", devices: int = 0
) -> Execution:
    """For the devices here or, in a plan, for so many that are not."""
    train = spec.train
    return execution_for(
        precision=precision or train.precision,
        mesh_sizes=list(vars(spec.mesh).values()),
        remat=train.remat,
        unroll=shape.layers <= 2 if train.unroll is None else train.unroll,
        loss_chunks=train.loss_chunks,
        fused=train.fused_attention,
        architecture=shape,
        length=spec.length,
        devices=devices,
    )


def _precision(spec: RunSpec, earlier: RunRecord | None) -> str:
    """Gives the precision to ask for. A run that started in float32 stays in it."""
    if earlier and earlier.precision == "float32" and spec.train.precision == "auto":
        return "float32"
    return spec.train.precision


def optimizer_settings(spec: RunSpec) -> OptimizerSettings:
    values: Any = vars(spec.optimizer) | {"learning_rate": float(spec["optimizer.learning_rate"])}
    return OptimizerSettings(
        **{x.name: values[x.name] for x in dataclasses.fields(OptimizerSettings)}
    )


def trainer_of(spec: RunSpec, problem: Problem, mesh: Any, steps: int) -> Trainer:
    batch = (spec.train.batch_size, spec.train.accumulate)
    return Trainer.of(problem, optimizer_settings(spec), steps, mesh, *batch, spec.seed)


def _schedule(spec: RunSpec, job: Job, earlier: RunRecord | None) -> LoopConfig:
    train, epoch = spec.train, job.batches.steps_per_epoch
    steps = train.steps or math.ceil((train.epochs or job.epochs) * epoch)
    if earlier and not (train.steps or train.epochs):
        # Another release may choose another length.
        steps = earlier.steps
    require(steps < 2**31, f"train.epochs={train.epochs} makes more than {2**31:,} steps.")
    require(
        not job.tuner or job.tuner.every < steps,
        f"tuner.every={spec.tuner.every} leaves no decision in {steps} steps.",
    )
    return LoopConfig(
        steps,
        train.log_every,
        math.ceil(epoch) if train.eval_every is None else train.eval_every,
        (train.checkpoint_every, train.keep_every),
        job.metric,
        train.patience,
        validate_first=bool(spec.init_from),
    )


def _first_state(
    trainer: Trainer, checkpoints: Checkpoints, model: SavedModel, steps: int
) -> tuple[TrainState, Progress]:
    abstract, problem = trainer.abstract_state, trainer.problem
    if restored := checkpoints.restore(abstract):
        state, fields = restored
        fields.pop("weights", None)
        log.info("Resuming from the checkpoint at step %d.", fields["step"])
        return state.replace(loss_scale=state.loss_scale.resumed()), Progress(**fields)
    count = sum(array.size for array in jax.tree.leaves(problem.trainable(abstract.params)))
    log.info("Training %s parameters for %s steps.", f"{count:,}", f"{steps:,}")
    given = model.params and match_pretrained(abstract.params, problem.initial_params(model.params))
    return trainer.init(given or None), Progress(problem.hparams)


def write_report(path: Path) -> None:
    from clozejax.report.runs import report_page

    check_replaceable(path / "report.html", is_page)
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


def _sum_up(spec: RunSpec, job: Job, record: RunRecord, path: Path) -> None:
    lines, name, before = validations(path), job.metric or "loss", record.start
    if lines and lines[-1]["step"] < record.steps:
        log.info("Stopped early, after %d validations with no gain.", spec.train.patience)
    was = f" It was {before[name]:.4f} before training." if before and name in before else ""
    if not (best := record.best):
        if lines and was and not job.compare:
            log.info("The validation loss is %.4f.%s", lines[-1]["loss"], was)
        return
    if not best["step"]:
        log.warning(
            "Training never beat the %s of %.4f that it started with, so the model is that of step "
            "0. Check the labels, or try another optimizer.learning_rate in a new workdir.",
            *(name, best[name]),
        )
        return
    log.info("The best %s is %.4f, at step %d.%s", name, best[name], best["step"], was)
    for earlier in [line for line in lines if line["step"] <= 0.75 * record.steps][-1:]:
        if best["step"] == record.steps and best[name] - earlier[name] > _STILL_RISING:
            log.warning(
                "The last validation was the best, and %s was still rising: it was %.3f at step "
                "%d. Train longer in a new workdir, with train.steps=%d, or raise "
                "optimizer.learning_rate from %g.",
                *(
                    name,
                    earlier[name],
                    earlier["step"],
                    2 * record.steps,
                    spec.optimizer.learning_rate,
                ),
            )


def train(
    spec: RunSpec,
    path: Path,
    loaded: SavedModel | None = None,
    lasting: bool = True,
    reader_version: int = READER_VERSION,
) -> tuple[Job, RunRecord]:
    """Starts the run, or resumes it. `loaded` is the model of `init_from`, if that is in memory.

    A workdir that is not `lasting` gets no report. `reader_version` is for a new run.
    """
    if notice := unused_accelerator():
        log.warning("%s", notice)
    mesh, workdir = build_mesh(**vars(spec.mesh)), Workdir(path)
    check_batch(mesh, spec.train.batch_size, spec.train.accumulate)
    workdir.check_ours()
    with lock_workdir(path), contextlib.ExitStack() as stack:
        start = _start(spec, path, loaded, reader_version)
        spec, material, model, earlier = start.spec, start.material, start.model, start.earlier
        stack.enter_context(workdir.as_private_as(start.files))
        execution = execution_of(spec, model.config.architecture, _precision(spec, earlier))
        job = start.job(execution)
        schedule = _schedule(spec, job, earlier)
        ended = bool(earlier and earlier.finished and earlier.steps == schedule.steps)
        if earlier and ended and has_model(path / "model"):
            patience = " and train.patience" * bool(schedule.patience)
            log.info("%s has finished. Raise train.steps%s to go on.", path, patience)
            if hosts.is_leader() and not (path / "report.html").exists():
                write_report(path)
            return job, earlier

        # Opened now, so that a conversion whose original is gone is refused before it trains.
        original = job.compare and (loaded or open_model(spec.init_from))
        trainer = trainer_of(spec, job.problem, mesh, schedule.steps)
        new_head = "head" in trainer.abstract_state.params and "head" not in model.params
        record = RunRecord(
            model.config,
            material.fingerprints,
            schedule.steps,
            part_bytes=part_bytes(earlier),
            precision=(earlier and earlier.precision) or str(execution.dtype),
            tokenizer_checksum=checksum([model.tokenizer.definition.encode()]),
            reader_version=material.reader_version,
            new_head=earlier.new_head if earlier else new_head,
            start_checksum=start.start_checksum,
        )
        checkpoints = Checkpoints(path, spec.train.keep_every)
        journal = RunJournal(path, job, model, checkpoints, record.new_head)
        if earlier:
            record = dataclasses.replace(record, tokenizer_checksum=earlier.tokenizer_checksum)
            journal.recall_best(trainer, ended, earlier.best)
        workdir.begin(spec, record, model.tokenizer, earlier)
        with _reporting(path) if lasting else contextlib.nullcontext(), stop_requests(mesh) as stop:
            with contextlib.closing(checkpoints), journal:
                state, progress = _first_state(trainer, checkpoints, model, schedule.steps)
                journal.begin(progress.step, schedule.steps, spec.train.profile_at)
                course = (trainer, job.batches, job.validate, schedule, journal)
                state = fit(*course, state, progress, tuner=job.tuner, stop=stop)
                if not job.metric:
                    journal.keep(state.params)
                elif not journal.best:
                    raise lost_best_error(path, int((progress.best or {})["step"]))
            record = dataclasses.replace(
                record,
                finished=True,
                best=journal.best,
                start=progress.start,
                review=journal.review(trainer),
            )
            workdir.record(record)
        _sum_up(spec, job, record, path)
        if (compare := job.compare) and original:
            hosts.from_leader(lambda: compare(original, read_model(path / "model")))
        if lasting:
            log.info(
                "The model is in %s, and the report in %s.", path / "model", path / "report.html"
            )
        return job, record

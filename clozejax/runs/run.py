"""Trains a run to its end. The command, a sweep and `clozejax.train` all come here."""

import contextlib
import dataclasses
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
from jax.sharding import Mesh

from clozejax.corpus.mixture import MixedBatches
from clozejax.devices import hosts
from clozejax.devices.mesh import build_mesh, check_batch
from clozejax.devices.signals import stop_requests
from clozejax.devices.unused import unused_accelerator
from clozejax.disk.atomic import write_atomically
from clozejax.disk.checksums import checksum
from clozejax.disk.ownership import check_replaceable, is_page
from clozejax.errors import Diverged
from clozejax.io.options import READER_VERSION
from clozejax.runs.best_model import BestModel
from clozejax.runs.branch import state_from_parent
from clozejax.runs.callbacks import Callback, RunCallbacks
from clozejax.runs.checkpoint import Checkpoints
from clozejax.runs.conversion import report_conversion
from clozejax.runs.duration import log_duration
from clozejax.runs.linear_head import fit_linear_head, with_doubtful_labels
from clozejax.runs.setup import TrainSetup, optimizer_settings, set_up
from clozejax.runs.starting_model import log_new_weights, match_pretrained
from clozejax.runs.summary import log_summary
from clozejax.runs.wandb_run import check_wandb, wandb_callback
from clozejax.runs.workdir import Workdir, lock_workdir
from clozejax.spec.keys import RunSpec
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord, read_metrics
from clozejax.store.saved import SavedModel, has_model, read_model
from clozejax.training.loop import Progress, Validation, fit
from clozejax.training.optimizer import build_schedule
from clozejax.training.step import Trainer, TrainState
from clozejax.training.tuning.masking import MaskingTuner

log = logging.getLogger(__name__)


def write_report(path: Path) -> None:
    from clozejax.report.runs import report_page

    check_replaceable(path / "report.html", is_page)
    write_atomically(path / "report.html", report_page([path]))


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    """Writes the report afterwards, also after a divergence. A signal leaves no time for it."""
    try:
        yield
    except Diverged:
        hosts.from_leader(lambda: write_report(path))
        raise
    hosts.from_leader(lambda: write_report(path))


def _first_record(setup: TrainSetup, trainer: Trainer) -> RunRecord:
    """Returns `run.json` as it is while the run goes on."""
    model, resumed = setup.model, setup.resumed
    dtype = str(setup.problem.encoder.execution.dtype)
    record = RunRecord(
        model.config,
        setup.fingerprints,
        setup.steps,
        part_bytes=setup.data.part_bytes,
        precision=(resumed and resumed.precision) or dtype,
        tokenizer_checksum=checksum([model.tokenizer.definition.encode()]),
        reader_version=setup.data.reader_version,
        new_head="head" in trainer.abstract_state.params and "head" not in model.params,
        start_checksum=setup.start_checksum,
        data_order=setup.batches.order if isinstance(setup.batches, MixedBatches) else None,
        warmup_steps=setup.warmup_steps,
        decay_from=setup.decay_from,
        packing=setup.packing,
        wandb_id=(resumed and resumed.wandb_id)
        or (uuid.uuid4().hex if setup.spec.train.wandb else ""),
    )
    if not resumed:
        return record
    return dataclasses.replace(
        record, tokenizer_checksum=resumed.tokenizer_checksum, new_head=resumed.new_head
    )


def _going_on(
    state: TrainState, progress: Progress, path: Path, spec: RunSpec, record: RunRecord
) -> tuple[TrainState, Progress]:
    """Readies a stored state for more steps. The last three are of the run that stored it."""
    if progress.next_learning_rate is None:
        # Up to version 3, a checkpoint did not hold it. The log is the witness if the record has
        # since been given another length.
        schedule = build_schedule(optimizer_settings(spec), record.steps)
        progress.next_learning_rate = float(schedule(progress.step))
        for line in read_metrics(path):
            if line["step"] == progress.step and 2 * line["learning_rate"] < schedule(
                progress.step - 1
            ):
                progress.next_learning_rate = line["learning_rate"]
    return state.replace(loss_scale=state.loss_scale.resumed()), progress


def _first_state(
    setup: TrainSetup, path: Path, trainer: Trainer, checkpoints: Checkpoints
) -> tuple[TrainState, Progress]:
    abstract, problem = trainer.abstract_state, trainer.problem
    if setup.parent:
        state, progress = state_from_parent(setup.parent, setup.spec, trainer)
        return _going_on(state, progress, setup.parent.path, setup.parent.spec, setup.parent.record)
    if setup.resumed and (restored := checkpoints.restore(abstract)):
        state, fields = restored
        log.info("Resuming from the checkpoint at step %d.", fields["step"])
        return _going_on(state, Progress(**fields), path, setup.spec, setup.resumed)
    count = sum(array.size for array in jax.tree.leaves(problem.trainable(abstract.params)))
    log.info("Training %s parameters for %s steps.", f"{count:,}", f"{setup.steps:,}")
    pretrained = None
    if setup.model.params:
        pretrained = match_pretrained(abstract.params, problem.initial_params(setup.model.params))
        log_new_weights(pretrained)
    if setup.spec.converts:
        log_duration(trainer, setup.batches, setup.steps, pretrained)
    return trainer.init(pretrained), Progress(problem.hparams)


def _cross_validation(
    setup: TrainSetup, trainer: Trainer, stop: Callable[[], bool]
) -> Validation | None:
    """Measures a run that holds nothing out. It comes first, so that one state is in memory."""
    if not (setup.steps and setup.data.cross_validates(setup.spec)):
        return None
    assert setup.sheet
    return setup.sheet.cross_validate(trainer, stop)


def _run(
    setup: TrainSetup,
    workdir: Workdir,
    mesh: Mesh,
    with_report: bool,
    listeners: Sequence[Callback],
) -> RunRecord:
    spec, resumed, config, path = setup.spec, setup.resumed, setup.loop_config(), workdir.path
    trainer = setup.trainer(mesh)
    tuner = None if spec.tuner.name == "none" else MaskingTuner.of(spec.tuner, spec.seed)
    record = _first_record(setup, trainer)
    checkpoints = Checkpoints(path, spec.train.keep_every)
    best = BestModel(path, setup, trainer, record.new_head)
    # A run that is measured only once keeps its last model.
    if resumed and setup.steps and not setup.data.cross_validates(spec):
        best.restore(resumed.best, setup.has_finished)
    workdir.begin(spec, record, setup.model.tokenizer, resumed)

    def begin_logs(callbacks: RunCallbacks, after_step: int) -> None:
        callbacks.begin(after_step, config.steps, spec.train.profile_at)
        if spec.train.wandb:
            listener = callbacks.enter_context(wandb_callback(spec, path, record.wandb_id))
            callbacks.listeners.append(listener)

    def take_steps(callbacks: RunCallbacks, stop: Callable[[], bool]) -> Progress:
        measured = _cross_validation(setup, trainer, stop)
        validate = (lambda *_: measured) if measured else setup.validator
        state, progress = _first_state(setup, path, trainer, checkpoints)
        begin_logs(callbacks, progress.step)
        inputs = (trainer, setup.batches, validate, config, callbacks)
        state = fit(*inputs, state, progress, tuner=tuner, stop=stop)
        if measured and not best.scores:
            # It resumed from its last step.
            best.on_validation(state.model_params, progress, measured)
        best.finish(state.model_params, progress)
        return progress

    with _reporting(path) if with_report else contextlib.nullcontext(), stop_requests(mesh) as stop:
        with (
            contextlib.closing(checkpoints),
            RunCallbacks(path, checkpoints, best, listeners) as callbacks,
        ):
            start = None
            if config.steps:
                start = take_steps(callbacks, stop).start
            else:
                begin_logs(callbacks, after_step=-1)
                fit_linear_head(setup, trainer, callbacks)
                best.save_step_zero()
        review = with_doubtful_labels(best.error_analysis(), setup, trainer)
        record = dataclasses.replace(
            record, finished=True, best=best.scores, start=start, review=review
        )
        workdir.write_record(record)
    return record


def train(
    spec: RunSpec,
    path: Path,
    *,
    loaded: SavedModel | None = None,
    is_temporary: bool = False,
    reader_version: int = READER_VERSION,
    callbacks: Sequence[Callback] = (),
) -> tuple[TrainSetup, RunRecord]:
    """Starts the run, or resumes it. A workdir that `is_temporary` gets no report.

    `loaded` is the model of `init_from`, if that is in memory. `reader_version` is for a new run.
    """
    if notice := unused_accelerator():
        log.warning("%s", notice)
    mesh, workdir = build_mesh(**vars(spec.mesh)), Workdir(path)
    check_batch(mesh, spec.train.batch_size, spec.train.accumulate)
    workdir.check_ours()
    if spec.train.wandb:
        check_wandb(path)
    with lock_workdir(path):
        setup = set_up(spec, path, loaded=loaded, reader_version=reader_version)
        check_batch(mesh, setup.spec.train.batch_size, setup.spec.train.accumulate)
        with workdir.private_if_inputs_are(setup.input_files()):
            if setup.resumed and setup.has_finished and has_model(path / "model"):
                keys = "train.steps and train.patience" if spec.train.patience else "train.steps"
                if setup.steps:
                    log.info("%s has finished. Raise %s to go on.", path, keys)
                else:
                    log.info("%s has finished.", path)
                if hosts.is_leader() and not (path / "report.html").exists():
                    write_report(path)
                return setup, setup.resumed
            # Opened now, so that a conversion whose original is gone is refused before it trains.
            compares = setup.spec.converts and spec.init_from
            original = (loaded or open_model(spec.init_from)) if compares else None
            record = _run(setup, workdir, mesh, not is_temporary, callbacks)
        log_summary(setup.spec, record, path, setup.validator.metric, setup.epochs)
        if original:
            hosts.from_leader(
                lambda: report_conversion(setup, original, read_model(path / "model"))
            )
    if not is_temporary:
        log.info("The model is in %s, and the report in %s.", path / "model", path / "report.html")
    return setup, record

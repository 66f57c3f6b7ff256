"""Turns a spec into all that a run needs, for a new run or a restart, on a corpus or for a task."""

import dataclasses
import math
import re
from pathlib import Path

from jax.sharding import Mesh

from clozejax.corpus.balanced_batches import BalancedBatches, Packing
from clozejax.corpus.batches import Batches
from clozejax.corpus.mixture import MixedBatches
from clozejax.devices.execution import execution_for
from clozejax.disk.json_text import JsonObject
from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError, flag, require
from clozejax.families import build_encoder
from clozejax.io.find import entries_of, names_of
from clozejax.io.options import READER_VERSION
from clozejax.layers.architecture import Architecture, Execution
from clozejax.problem import Problem
from clozejax.runs import starting_model
from clozejax.runs.branch import Parent, find_parent
from clozejax.runs.cross_validation import Sheet
from clozejax.runs.finetuning import FineTuningData, FineTuningValidator
from clozejax.runs.new_words import WantedWords, wanted_words
from clozejax.runs.pretraining import PretrainingData
from clozejax.runs.starting_model import StartingModel
from clozejax.runs.task_batches import batch_layout
from clozejax.runs.training_data import TrainingData, Validator
from clozejax.runs.unrolling import unrolled_if_it_pays
from clozejax.runs.workdir import Workdir
from clozejax.spec.keys import RunSpec
from clozejax.store.runs import RunRecord
from clozejax.store.saved import SavedModel
from clozejax.training.loop import LoopConfig
from clozejax.training.optimizer import OptimizerSettings, in_steps
from clozejax.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class TrainSetup:
    """What a run is built from. Making one fills the cache, and writes nothing in the workdir."""

    spec: RunSpec
    """The spec, with what the model of `init_from` decides."""
    model: SavedModel
    """Its `params` are those of `init_from`. A restart that does not need them has none."""
    start_checksum: str
    resumed: RunRecord | None
    """The run that is being restarted, if there is one."""
    parent: Parent | None
    """The run that a branch is about to go on from. A branch that is being restarted has none."""
    data: TrainingData
    problem: Problem
    batches: Batches
    validator: Validator
    fingerprints: dict[str, str]
    """By config key, the contents that a restart must find unchanged."""

    @property
    def steps(self) -> int:
        train, epoch = self.spec.train, self.batches.steps_per_epoch
        if train.steps or train.epochs == 0:
            return train.steps or 0
        if self.resumed and not (train.epochs or train.tokens):
            # Another release may choose another length.
            return self.resumed.steps
        epochs = train.epochs or self.data.default_epochs(self.model, epoch)
        if not isinstance(self.batches, MixedBatches):
            return math.ceil(epochs * epoch)
        if train.tokens:
            return self.batches.steps_for_tokens(train.tokens)
        return self.batches.steps_for_epochs(epochs)

    @property
    def sheet(self) -> Sheet | None:
        """A classifier's examples, for cross-validation."""
        return self.validator.sheet if isinstance(self.validator, FineTuningValidator) else None

    @property
    def packing(self) -> Packing | None:
        """The shapes of a task's batches, if they are packed."""
        return self.batches.packing if isinstance(self.batches, BalancedBatches) else None

    @property
    def warmup_steps(self) -> int:
        """A run that is made longer keeps its warm-up, and so does a branch that sets no other."""
        warmup, parent = self.spec.optimizer.warmup, self.parent
        if self.resumed and self.resumed.warmup_steps is not None:
            return self.resumed.warmup_steps
        is_set = "optimizer.warmup" in self.spec.set_by_user
        if not parent or (is_set and warmup != parent.spec.optimizer.warmup):
            return in_steps(warmup, self.steps)
        if parent.record.warmup_steps is None:
            return in_steps(parent.spec.optimizer.warmup, parent.record.steps)
        return parent.record.warmup_steps

    @property
    def decay_from(self) -> int:
        """A decay that would have begun before the branch begins there, and not with a drop."""
        if not (parent := self.parent):
            return self.resumed.decay_from if self.resumed else 0
        optimizer, steps = parent.spec.optimizer, parent.record.steps
        held_until = max(steps - in_steps(optimizer.decay, steps), parent.record.decay_from)
        is_holding = optimizer.schedule == "wsd" and parent.step <= held_until
        return parent.step if is_holding else parent.record.decay_from

    def trainer(self, mesh: Mesh) -> Trainer:
        steps = self.steps
        decay = min(in_steps(self.spec.optimizer.decay, steps), max(steps - self.decay_from, 0))
        spec = self.spec.changed({"optimizer.warmup": self.warmup_steps, "optimizer.decay": decay})
        problem = unrolled_if_it_pays(self.problem, spec, self.batches, steps)
        return trainer_of(spec, problem, mesh, steps, self.packing)

    @property
    def has_finished(self) -> bool:
        """Whether this restarts a run that has finished, without making it longer."""
        return bool(self.resumed and self.resumed.finished and self.resumed.steps == self.steps)

    @property
    def epochs(self) -> float:
        """How often the run reads its data. A branch counts what its parent read of the same."""
        batches = self.batches
        first_step = batches.steps_for_epochs(0) if isinstance(batches, MixedBatches) else 0
        return (self.steps - first_step) / batches.steps_per_epoch

    def loop_config(self) -> LoopConfig:
        spec, train, steps = self.spec, self.spec.train, self.steps
        epoch = math.ceil(self.batches.steps_per_epoch)
        length = f"train.tokens={train.tokens}" if train.tokens else f"train.epochs={train.epochs}"
        require(steps < 2**31, f"{length} makes more than {2**31:,} steps.")
        if self.parent and steps <= self.parent.step:
            raise InputError(
                f"The branch starts at step {self.parent.step:,}, and would end at step {steps:,}. "
                "Its length includes its parent's, so raise train.steps or train.tokens."
            )
        require(
            spec.tuner.name == "none" or spec.tuner.every < steps,
            f"tuner.every={spec.tuner.every} leaves no decision in {steps} steps.",
        )
        eval_every = epoch if train.eval_every is None else train.eval_every
        cross_validates = self.data.cross_validates(spec)
        return LoopConfig(
            steps,
            train.log_every,
            0 if cross_validates else eval_every,
            (train.checkpoint_every, train.keep_every),
            train.patience,
            validate_first=bool(spec.init_from) and not cross_validates,
            warmup_steps=self.warmup_steps,
        )

    def summary(self) -> JsonObject:
        """Returns what `prepare` prints."""
        batches = self.batches
        summary = {
            "vocab_size": self.model.tokenizer.vocab_size,
            "rows": len(batches),
            "steps_per_epoch": batches.steps_per_epoch,
        }
        if not isinstance(batches, MixedBatches) or len(batches.sources) == 1:
            return summary
        names = names_of(entries_of(self.spec.data.train))
        sources = zip(names, batches.describe(self.steps), strict=True)
        return summary | {"sources": [{"name": name} | figures for name, figures in sources]}

    def input_files(self) -> list[Path | None]:
        """Lists the data's files, and one that stands for each other local input of the run."""
        spec, others = self.spec, list[Path]()
        for source in (spec.starts_from, spec.tokenizer.path, spec.tokenizer.add_words):
            if source and "://" not in source:
                path = as_path(re.sub(r"@\d+$", "", source))
                inside = ("model/tokenizer.json", "tokenizer.json", "config.json")
                others += filter(Path.is_file, [path, *(path / name for name in inside)])
        return [*self.data.files, *others]


def _earlier_runs(spec: RunSpec, workdir: Workdir) -> tuple[RunRecord | None, Parent | None]:
    """Returns the run to resume or, if there is none, the parent of a branch."""
    resumed = workdir.run_to_resume()
    return resumed, find_parent(spec) if spec.resume_from and not resumed else None


def _read_data(
    spec: RunSpec,
    workdir: Workdir,
    resumed: RunRecord | None,
    parent: Parent | None,
    reader_version: int,
) -> TrainingData:
    try:
        if spec.pretrains:
            return PretrainingData(spec, resumed, parent, reader_version)
        return FineTuningData(spec, reader_version, resumed)
    except InputError as error:
        if not resumed or workdir.spec().data.train == spec.data.train:
            raise
        # New data may fail only because a stored run's keys were applied to it.
        raise InputError(
            f"{workdir.path} holds a run on {workdir.spec().data.train}, and a restart keeps its "
            f"keys. For other data, choose a new {flag('workdir')}. With those keys: {error}"
        ) from None


def _data_and_model(
    spec: RunSpec,
    workdir: Workdir,
    resumed: RunRecord | None,
    parent: Parent | None,
    words: WantedWords,
    loaded: SavedModel | None = None,
    reader_version: int = READER_VERSION,
) -> tuple[TrainingData, StartingModel]:
    if is_remote(workdir.path) and not spec.data.cache:
        # Or every machine, and every one that replaces it, would tokenise the whole corpus.
        spec = spec.changed({"data.cache": str(workdir.path / "cache")})
    data = _read_data(
        spec, workdir, resumed, parent, resumed.reader_version if resumed else reader_version
    )
    if resumed:
        return data, starting_model.for_restart(spec, data, words, loaded, workdir, resumed)
    return data, starting_model.for_new_run(spec, data, words, loaded, parent)


def set_up(
    spec: RunSpec,
    path: Path,
    *,
    loaded: SavedModel | None = None,
    reader_version: int = READER_VERSION,
    on_devices: bool = True,
) -> TrainSetup:
    """Reads and tokenises the data, and finds the model to train.

    `loaded` is the model of `init_from`, if that is in memory. `reader_version` is for a new run.
    Unless it is `on_devices`, the encoder computes in float32 and the mesh need not exist.
    """
    workdir = Workdir(path)
    resumed, parent = _earlier_runs(spec, workdir)
    words = wanted_words(spec)
    data, (spec, model, checksum) = _data_and_model(
        spec, workdir, resumed, parent, words, loaded, reader_version
    )
    architecture, precision = model.config.architecture, spec.train.precision
    before = parent.record if parent else resumed
    if precision == "auto" and before and before.precision == "float32":
        precision = "float32"
    execution = execution_of(spec, architecture, precision) if on_devices else None
    problem, batches, validator = data.build(spec, model, build_encoder(architecture, execution))
    fingerprints = starting_model.fingerprints(data, words)
    return TrainSetup(
        spec, model, checksum, resumed, parent, data, problem, batches, validator, fingerprints
    )


def tokenise_share(spec: RunSpec, path: Path, process: int, processes: int) -> tuple[int, int]:
    """Tokenises one process's share of a corpus. Returns how many parts are ready, of how many."""
    require(spec.pretrains, "Only a corpus can be shared between processes, not a task's data.")
    workdir = Workdir(path)
    data, start = _data_and_model(spec, workdir, *_earlier_runs(spec, workdir), wanted_words(spec))
    assert isinstance(data, PretrainingData)
    data.corpora.tokenise(start.model.tokenizer, process, processes)
    return data.corpora.parts_ready(start.model.tokenizer)


def execution_of(
    spec: RunSpec, architecture: Architecture, precision: str = "", devices: int = 0
) -> Execution:
    """Decides how to compute on the devices here or, in a plan, on so many that are not."""
    train = spec.train
    return execution_for(
        precision=precision or train.precision,
        mesh_sizes=list(vars(spec.mesh).values()),
        remat=train.remat,
        unroll=architecture.layers <= 2 if train.unroll is None else train.unroll,
        loss_chunks=train.loss_chunks,
        fused=train.fused_attention,
        architecture=architecture,
        length=spec.length,
        devices=devices,
    )


def optimizer_settings(spec: RunSpec) -> OptimizerSettings:
    names = (field.name for field in dataclasses.fields(OptimizerSettings))
    return OptimizerSettings(**{name: spec[f"optimizer.{name}"] for name in names})


def trainer_of(
    spec: RunSpec, problem: Problem, mesh: Mesh, steps: int, packing: Packing | None = None
) -> Trainer:
    sequences, accumulate = batch_layout(spec, mesh, packing)
    settings, average = optimizer_settings(spec), spec.train.average
    return Trainer.of(problem, settings, steps, mesh, sequences, accumulate, spec.seed, average)
